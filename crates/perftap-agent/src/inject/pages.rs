//! Changes code a page at a time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::Memory;
use crate::arch::{PAGE, page_of};

/// Changes to code, batched so that each page is written once.
#[derive(Default)]
pub(super) struct Pages {
    /// By address: the contents, and whether they have changed.
    pages: BTreeMap<u64, (Vec<u8>, bool)>,
}

impl Pages {
    /// Reads `length` bytes at an address, or as many as are mapped.
    pub fn read(&mut self, memory: &Memory, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length
            && let next = address.wrapping_add(bytes.len() as u64)
            && let Some((page, _)) = self.page(memory, next)
        {
            bytes.extend(page[(next % PAGE) as usize..].iter().take(length - bytes.len()));
        }
        bytes
    }

    /// Changes bytes within one page.
    pub fn set(&mut self, memory: &Memory, address: u64, bytes: &[u8]) {
        if let Some((page, is_changed)) = self.page(memory, address)
            && let Some(old) = page[(address % PAGE) as usize..].get_mut(..bytes.len())
        {
            old.copy_from_slice(bytes);
            *is_changed = true;
        }
    }

    /// The address and the new contents of each page that has changed.
    pub fn changed(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.pages.iter().filter(|(_, it)| it.1).map(|(&address, (page, _))| (address, &page[..]))
    }

    fn page(&mut self, memory: &Memory, address: u64) -> Option<&mut (Vec<u8>, bool)> {
        let start = page_of(address);
        Some(match self.pages.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((memory.read(start, PAGE as usize).ok()?, false)),
        })
    }
}
