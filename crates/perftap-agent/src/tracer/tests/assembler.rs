//! Builds a static x86-64 program from functions that are given as bytes.

use object::elf;

/// Where the program is loaded. It is high, so that stubs have room on both sides.
const BASE: u64 = 0x2000_0000_0000;
const TEXT_OFFSET: u64 = 0x1000;
/// The address of the code, which is also the entry point.
pub const TEXT: u64 = BASE + TEXT_OFFSET;

pub const INT3: u8 = 0xcc;
pub const RET: &[u8] = &[0xc3];
pub const PUSH_RBX: &[u8] = &[0x53];
pub const POP_RBX: &[u8] = &[0x5b];
pub const SYSCALL: &[u8] = &[0x0f, 0x05];
/// `mov eax, 7`, which is as long as a jump.
pub const MOV_EAX_7: &[u8] = &[0xb8, 7, 0, 0, 0];
pub const ADD_EAX_EDI: &[u8] = &[0x01, 0xf8];

/// Offsets and targets count from [`TEXT`].
pub struct Function {
    name: &'static str,
    offset: u64,
    code: Vec<u8>,
}

pub fn function(name: &'static str, offset: u64) -> Function {
    Function { name, offset, code: Vec::new() }
}

impl Function {
    pub fn code(mut self, instructions: &[&[u8]]) -> Self {
        self.code.extend(instructions.concat());
        self
    }

    pub fn call(self, target: u64) -> Self {
        self.relative(&[0xe8], target)
    }

    pub fn jump(self, target: u64) -> Self {
        self.relative(&[0xe9], target)
    }

    /// Adds an instruction that ends with the 32-bit distance to `target`.
    pub fn relative(self, opcode: &[u8], target: u64) -> Self {
        let end = self.offset + (self.code.len() + opcode.len() + 4) as u64;
        self.code(&[opcode, &(target.wrapping_sub(end) as u32).to_le_bytes()])
    }
}

/// The ELF file. `int3` fills the gaps between the functions, and 32 bytes after the last.
pub fn link(functions: &[Function]) -> Vec<u8> {
    let end = functions.iter().map(|it| it.offset as usize + it.code.len()).max().unwrap();
    let mut text = vec![INT3; (end + 32).next_multiple_of(8)];
    // One string table holds the names of both the sections and the symbols.
    let (mut symbols, mut strings) = (vec![0; 24], b"\0.text\0.symtab\0.strtab\0".to_vec());
    for Function { name, offset, code } in functions {
        text[*offset as usize..][..code.len()].copy_from_slice(code);
        let info = u64::from(elf::STB_GLOBAL << 4 | elf::STT_FUNC);
        symbols.extend(fields(&[(4, strings.len() as u64), (1, info), (1, 0), (2, 1)]));
        symbols.extend(fields(&[(8, TEXT + offset), (8, code.len() as u64)]));
        strings.extend(name.bytes().chain([0]));
    }
    strings.resize(strings.len().next_multiple_of(8), 0);

    let (mut file, mut sections) = (vec![0; TEXT_OFFSET as usize], vec![0; 64]);
    let executable = u64::from(elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    for (name, kind, flags, address, link, entry_size, bytes) in [
        (1, elf::SHT_PROGBITS, executable, TEXT, 0, 0, &text),
        (7, elf::SHT_SYMTAB, 0, 0, 3, 24, &symbols),
        (15, elf::SHT_STRTAB, 0, 0, 0, 0, &strings),
    ] {
        sections.extend(fields(&[(4, name), (4, kind.into()), (8, flags), (8, address)]));
        sections.extend(fields(&[(8, file.len() as u64), (8, bytes.len() as u64)]));
        sections.extend(fields(&[(4, link), (4, 0), (8, 8), (8, entry_size)]));
        file.extend(bytes);
    }
    let headers = headers(TEXT_OFFSET + text.len() as u64, file.len() as u64);
    file[..headers.len()].copy_from_slice(&headers);
    [file, sections].concat()
}

/// The ELF header, and the program header of the only segment.
fn headers(segment_size: u64, e_shoff: u64) -> Vec<u8> {
    let flags = u64::from(elf::PF_R | elf::PF_X);
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        fields(&[(2, elf::ET_EXEC.into()), (2, elf::EM_X86_64.into()), (4, 1), (8, TEXT)]),
        // e_phoff to e_ehsize, then e_phentsize to e_shstrndx.
        fields(&[(8, 64), (8, e_shoff), (4, 0), (2, 64)]),
        fields(&[(2, 56), (2, 1), (2, 64), (2, 4), (2, 3)]),
        fields(&[(4, elf::PT_LOAD.into()), (4, flags), (8, 0), (8, BASE), (8, BASE)]),
        fields(&[(8, segment_size), (8, segment_size), (8, 0x1000)]),
    ]
    .concat()
}

/// Little-endian numbers, each given with its size in bytes.
fn fields(fields: &[(usize, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(size, value)| value.to_le_bytes().into_iter().take(size)).collect()
}
