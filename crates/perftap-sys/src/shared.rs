//! Memory that is shared with another process.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

/// A file, mapped for reading and writing. Its other users may change any word at any time.
pub struct SharedWords(MmapRaw);

impl SharedWords {
    /// Maps the first `words` words of a file.
    pub fn new(file: &File, words: usize) -> io::Result<Self> {
        crate::mapped::install_sigbus_handler();
        MmapOptions::new().len(words * size_of::<u32>()).map_raw(file).map(Self)
    }

    /// The same memory as 64-bit words. Use one width only.
    pub fn wide(&self) -> &[AtomicU64] {
        // SAFETY: as for the narrow words.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>())
        }
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU32];

    fn deref(&self) -> &[AtomicU32] {
        // SAFETY: the mapping is aligned to a page and lives as long as `self`, any bits are a
        // valid atomic, and `install_sigbus_handler` keeps every page of it accessible.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u32>())
        }
    }
}
