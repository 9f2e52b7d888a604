//! Marks a program so that it joins a trace session when it starts.
//!
//! One segment is added, with a new entry point and a new table of program headers. No code moves
//! and no path is stored, so the build id and debug data stay valid, and the file can be moved.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, U32, U64, pod};
use perftap_binary::Image;
use perftap_sys::mapped::MappedFile;

use crate::arch::PAGE;
use crate::join::MAX_TEXT_LENGTH;
use crate::layout::{ENTRY_DISPLACEMENT, ENTRY_START, ENTRY_TEXT_LENGTH};

const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/entry.bin"));

/// Whether [`instrument`] has made this program.
pub fn is_instrumented(program: &File) -> bool {
    let check = || {
        let (bytes, image) = (MappedFile::new(program).ok()?, Image::map(program).ok()?);
        let entry = FileHeader64::<LE>::parse(&bytes[..]).ok()?.e_entry.get(LE);
        Some(
            image.bytes_at(entry.checked_sub(ENTRY_START)?, ENTRY_DISPLACEMENT)?
                == &CODE[..ENTRY_DISPLACEMENT as usize],
        )
    };
    check().unwrap_or(false)
}

/// Writes a marked copy of a program to an empty file. The copy sends `text` to the session.
pub fn instrument(mut program: &File, text: &[u8], mut output: &File) -> Result<()> {
    let image = Image::map(program)?;
    crate::inject::check_program(&image)?;
    ensure!(
        text.len() <= MAX_TEXT_LENGTH,
        "its patterns may have {MAX_TEXT_LENGTH} bytes in all; use wildcards"
    );
    let bytes = MappedFile::new(program)?;
    let mut header = *FileHeader64::<LE>::parse(&bytes[..])?;
    ensure!(header.e_machine.get(LE) == elf::EM_X86_64, "it is not for x86-64");
    ensure!(
        image.is_program(),
        "it is a library, which has no entry point; instrument the program that loads it, or \
         name the library with `perftap start --mode trace --include`"
    );
    let mut segments = header.program_headers(LE, &bytes[..])?.to_vec();
    let is_load = |it: &ProgramHeader64<LE>| it.p_type.get(LE) == elf::PT_LOAD;
    let first = segments.iter().find(|it| is_load(it)).context("it has nothing to load")?;

    // Before Linux 5.18, `AT_PHDR` was computed as the first segment's load address plus `e_phoff`.
    let shift = first.p_vaddr.get(LE).wrapping_sub(first.p_offset.get(LE));
    let offset = image.extent().end.wrapping_sub(shift).max(bytes.len() as u64);
    ensure!(offset < 1 << 40, "its segments are damaged");
    let offset = offset.next_multiple_of(PAGE);
    let (address, table_size) =
        (offset.wrapping_add(shift), size_of_val(&segments[..]) + size_of_val(first));
    let code_start = table_size.next_multiple_of(64);
    let segment = |kind, flags, size: usize, alignment| ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, address),
        p_paddr: U64::new(LE, address),
        p_filesz: U64::new(LE, size as u64),
        p_memsz: U64::new(LE, size as u64),
        p_align: U64::new(LE, alignment),
    };
    for table in segments.iter_mut().filter(|it| it.p_type.get(LE) == elf::PT_PHDR) {
        *table = segment(elf::PT_PHDR, elf::PF_R, table_size, 8);
    }
    let added =
        segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, code_start + CODE.len() + text.len(), PAGE);
    segments.insert(segments.iter().rposition(is_load).map_or(0, |last| last + 1), added);

    let code_address = address.wrapping_add(code_start as u64);
    let mut code = [CODE, text].concat();
    let fields = [
        (ENTRY_DISPLACEMENT, header.e_entry.get(LE).wrapping_sub(code_address)),
        (ENTRY_TEXT_LENGTH, text.len() as u64),
    ];
    for (place, value) in fields {
        code[place as usize..][..8].copy_from_slice(&value.to_le_bytes());
    }
    header.e_entry.set(LE, code_address.wrapping_add(ENTRY_START));
    header.e_phoff.set(LE, offset);
    header.e_phnum.set(LE, segments.len() as u16);

    program.rewind()?;
    io::copy(&mut program, &mut output)?;
    output.write_all_at(pod::bytes_of(&header), 0)?;
    output.write_all_at(pod::bytes_of_slice(&segments), offset)?;
    Ok(output.write_all_at(&code, offset + code_start as u64)?)
}
