//! A minimal BTF parser, enough to find a type by name.

use anyhow::{Context, Result};

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";

pub(super) const BTF_KIND_TYPEDEF: u32 = 8;
pub(super) const BTF_KIND_FUNC: u32 = 12;

pub(super) fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_ne_bytes)
}

/// A part of `.BTF` or `.BTF.ext`, whose header gives an offset and a length for each.
pub(super) fn part(bytes: &[u8], index: usize) -> Option<&[u8]> {
    let (offset, length) = (word(bytes, 2 + 2 * index)?, word(bytes, 3 + 2 * index)?);
    bytes.get(word(bytes, 1)? as usize + offset as usize..)?.get(..length as usize)
}

/// Whether the string at an offset is this one.
pub(super) fn is_string(strings: &[u8], offset: u32, wanted: &str) -> bool {
    let rest = strings.get(offset as usize..).and_then(|it| it.strip_prefix(wanted.as_bytes()));
    rest.is_some_and(|rest| rest.starts_with(&[0]))
}

/// The running kernel's types.
pub(super) struct KernelTypes(Vec<u8>);

impl KernelTypes {
    pub(super) fn read() -> Result<Self> {
        std::fs::read(KERNEL_TYPES).map(Self).with_context(|| {
            format!("it needs a kernel with CONFIG_DEBUG_INFO_BTF, and its {KERNEL_TYPES}")
        })
    }

    pub(super) fn find(&self, wanted_kind: u32, name: &str) -> Option<u32> {
        let (mut types, strings) = (part(&self.0, 0)?, part(&self.0, 1)?);
        for id in 1.. {
            let info = word(types, 1)?;
            let (kind, members) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            if kind == wanted_kind && is_string(strings, word(types, 0)?, name) {
                return Some(id);
            }
            let more = match kind {
                1 | 14 | 17 => 4,                // integer, variable, tag
                3 => 12,                         // array
                4 | 5 | 15 | 19 => 12 * members, // struct, union, section, 64-bit enum
                6 | 13 => 8 * members,           // enum, prototype
                2 | 7..=12 | 16 | 18 => 0,
                _ => break,
            };
            types = types.get(12 + more..)?;
        }
        None
    }
}
