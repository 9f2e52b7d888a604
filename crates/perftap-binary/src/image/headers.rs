//! The ELF headers, in one form for both classes.

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};
use perftap_sys::arch::Arch;

use super::ElfClass;
use crate::bytes::Bytes;

const MAX_BUILD_ID_LEN: usize = 64;
/// Real files have a handful, and every read by address searches them.
const MAX_SEGMENTS: usize = 256;

/// The file-backed part of a `PT_LOAD` segment.
pub(crate) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    /// `p_memsz`: includes the zero-filled part.
    pub memory_size: u64,
    pub executable: bool,
    pub writable: bool,
}

pub(crate) struct Section {
    pub(super) name: u32,
    pub(super) kind: u32,
    pub(super) link: u32,
    pub(super) offset: u64,
    pub(super) in_file: bool,
    pub(super) compressed: bool,
    pub(super) loaded: bool,
    pub(super) executable: bool,
    pub address: u64,
    pub size: u64,
    pub entry_size: u64,
}

#[derive(Default)]
pub(super) struct Headers {
    pub arch: Option<Arch>,
    pub class: ElfClass,
    pub is_program: bool,
    pub lacks_code: bool,
    pub has_go_note: bool,
    pub entry: u64,
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    pub section_names: Bytes,
    pub eh_frame_hdr: Option<u64>,
    pub dynamic: Option<u64>,
}

impl Headers {
    pub fn parse(bytes: &Bytes) -> object::Result<Headers> {
        match ElfClass::of(bytes) {
            Some(ElfClass::Elf64) => Self::parse_as::<elf::FileHeader64<LE>>(bytes),
            Some(ElfClass::Elf32) | None => Self::parse_as::<elf::FileHeader32<LE>>(bytes),
        }
    }

    fn parse_as<Elf: FileHeader<Endian = LE>>(bytes: &Bytes) -> object::Result<Headers> {
        let data: &[u8] = bytes;
        let file = Elf::parse(data)?;
        file.endian()?;
        let mut headers = Headers {
            arch: Arch::from_elf_machine(file.e_machine(LE)),
            class: if file.is_class_64() { ElfClass::Elf64 } else { ElfClass::Elf32 },
            is_program: file.e_type(LE) == elf::ET_EXEC,
            entry: file.e_entry(LE).into(),
            ..Headers::default()
        };
        // An image copied from memory points at section headers that it does not hold.
        for section in file.section_headers(LE, data).unwrap_or_default() {
            let flags: u64 = section.sh_flags(LE).into();
            headers.read_notes(section.notes(LE, data));
            headers.sections.push(Section {
                name: section.sh_name(LE),
                kind: section.sh_type(LE),
                link: section.sh_link(LE),
                offset: section.sh_offset(LE).into(),
                in_file: section.sh_type(LE) != elf::SHT_NOBITS,
                compressed: flags & u64::from(elf::SHF_COMPRESSED) != 0,
                loaded: flags & u64::from(elf::SHF_ALLOC) != 0,
                executable: flags & u64::from(elf::SHF_EXECINSTR) != 0,
                address: section.sh_addr(LE).into(),
                size: section.sh_size(LE).into(),
                entry_size: section.sh_entsize(LE).into(),
            });
        }
        let names = file.shstrndx(LE, data).ok().and_then(|at| headers.sections.get(at as usize));
        match names.filter(|names| names.kind == elf::SHT_STRTAB) {
            Some(names) => {
                headers.section_names = bytes.slice(names.offset, names.size).unwrap_or_default();
            }
            None => headers.sections.clear(),
        }
        let mut code = headers.sections.iter().filter(|section| section.executable).peekable();
        headers.lacks_code = code.peek().is_some() && code.all(|section| !section.in_file);

        for segment in file.program_headers(LE, data)?.iter().take(MAX_SEGMENTS) {
            let address = segment.p_vaddr(LE).into();
            match segment.p_type(LE) {
                elf::PT_LOAD => headers.segments.push(Segment {
                    address,
                    offset: segment.p_offset(LE).into(),
                    size: segment.p_filesz(LE).into(),
                    memory_size: segment.p_memsz(LE).into(),
                    executable: segment.p_flags(LE) & elf::PF_X != 0,
                    writable: segment.p_flags(LE) & elf::PF_W != 0,
                }),
                elf::PT_NOTE => headers.read_notes(segment.notes(LE, data)),
                elf::PT_INTERP => headers.is_program = true,
                elf::PT_GNU_EH_FRAME => headers.eh_frame_hdr = Some(address),
                elf::PT_DYNAMIC => headers.dynamic = Some(address),
                _ => {}
            }
        }
        Ok(headers)
    }

    fn read_notes<Elf: FileHeader<Endian = LE>>(
        &mut self,
        notes: object::Result<Option<NoteIterator<'_, Elf>>>,
    ) {
        let Ok(Some(notes)) = notes else { return };
        for note in notes.map_while(Result::ok).take(64) {
            self.has_go_note |= note.name() == elf::ELF_NOTE_GO;
            if note.name() == elf::ELF_NOTE_GNU
                && note.n_type(LE) == elf::NT_GNU_BUILD_ID
                && note.desc().len() <= MAX_BUILD_ID_LEN
                && self.build_id.is_empty()
            {
                self.build_id = note.desc().to_vec();
            }
        }
    }
}
