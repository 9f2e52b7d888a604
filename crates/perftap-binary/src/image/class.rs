//! The ELF class, which sets the sizes in a file's headers and tables.

use std::ops::Range;

use object::elf;

/// `EI_CLASS`. The processor is a separate question, which [`Arch`](crate::arch::Arch) answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ElfClass {
    /// `ELFCLASS32`.
    Elf32,
    /// `ELFCLASS64`.
    #[default]
    Elf64,
}

impl ElfClass {
    /// The class of the file that begins with these bytes.
    pub fn of(header: &[u8]) -> Option<Self> {
        const EI_CLASS: usize = 4;
        match *header.get(EI_CLASS)? {
            elf::ELFCLASS32 => Some(Self::Elf32),
            elf::ELFCLASS64 => Some(Self::Elf64),
            _ => None,
        }
    }

    /// The size of an address or a file offset, in bytes.
    pub fn word_size(self) -> u64 {
        match self {
            Self::Elf32 => 4,
            Self::Elf64 => 8,
        }
    }

    /// Where the file header has `e_shoff`.
    pub fn e_shoff(self) -> Range<usize> {
        match self {
            Self::Elf32 => 32..36,
            Self::Elf64 => 40..48,
        }
    }

    /// Where the file header has `e_shnum` and `e_shstrndx`.
    pub fn e_shnum_and_shstrndx(self) -> Range<usize> {
        match self {
            Self::Elf32 => 48..52,
            Self::Elf64 => 60..64,
        }
    }

    /// The size of a section header, in bytes.
    pub fn section_header_size(self) -> u64 {
        match self {
            Self::Elf32 => 40,
            Self::Elf64 => 64,
        }
    }
}
