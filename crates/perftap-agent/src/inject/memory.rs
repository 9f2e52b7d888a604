//! Another process's memory, read-only code included.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use crate::arch::PAGE;

pub(crate) struct Memory(File);

impl Memory {
    /// The memory that a thread has now. After an exec it reads as empty.
    pub fn open(tid: u32) -> Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"));
        file.map(Self).context(super::stop::NO_RIGHTS)
    }

    pub fn read(&self, address: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.0.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    /// As much as is mapped from an address on, up to a size.
    pub fn read_some(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let length = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address).map(|()| u64::from_le_bytes(bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}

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
