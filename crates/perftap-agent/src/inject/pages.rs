//! Changes code a page at a time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use super::Memory;
use crate::arch::PAGE;

/// Changes to code, gathered so that each page is written in one piece.
pub(super) struct Pages<'a> {
    memory: &'a Memory,
    /// By address: the contents, and whether they have changed.
    pages: BTreeMap<u64, (Vec<u8>, bool)>,
}

impl<'a> Pages<'a> {
    pub fn new(memory: &'a Memory) -> Self {
        Self { memory, pages: BTreeMap::new() }
    }

    /// Whether these bytes are at an address.
    pub fn holds(&mut self, mut address: u64, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            let Some((page, _)) = self.page(address) else { return false };
            let rest = &page[(address % PAGE) as usize..];
            let length = rest.len().min(bytes.len());
            if rest[..length] != bytes[..length] {
                return false;
            }
            (address, bytes) = (address + length as u64, &bytes[length..]);
        }
        true
    }

    /// Changes bytes within one page.
    pub fn set(&mut self, address: u64, bytes: &[u8]) {
        if let Some((page, is_changed)) = self.page(address) {
            page[(address % PAGE) as usize..][..bytes.len()].copy_from_slice(bytes);
            *is_changed = true;
        }
    }

    pub fn write(self) -> io::Result<()> {
        let mut changed = self.pages.iter().filter(|(_, (_, is_changed))| *is_changed);
        changed.try_for_each(|(&address, (page, _))| self.memory.write(address, page))
    }

    fn page(&mut self, address: u64) -> Option<&mut (Vec<u8>, bool)> {
        let start = address - address % PAGE;
        Some(match self.pages.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((self.memory.read(start, PAGE as usize).ok()?, false)),
        })
    }
}
