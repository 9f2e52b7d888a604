//! Images read from a process's memory, where there is no file to open.

use std::os::unix::fs::FileExt;
use std::path::Path;

use perftap_binary::{ElfClass, Image};

use crate::MapsEntry;

/// Larger files are left unread rather than copied.
const MAX_SIZE: u64 = 512 << 20;

/// The running kernel's vdso for native programs.
pub fn own_vdso() -> Option<Image> {
    let pid = std::process::id();
    image(pid, crate::maps(pid).ok()?.iter().find(|entry| entry.path == Path::new("[vdso]"))?)
}

/// An image that is mapped whole, in one piece.
pub(super) fn image(tid: u32, entry: &MapsEntry) -> Option<Image> {
    Image::from_bytes(read(tid, std::slice::from_ref(entry))?).ok()
}

/// Rebuilds a deleted library, which only root can still open, from its loaded segments. They hold
/// its CFI (`.eh_frame`) and its build id.
pub(super) fn rebuild(tid: u32, entry: &MapsEntry) -> Option<Image> {
    let mut parts = crate::maps(tid).ok()?;
    parts.retain(|part| (part.device, part.inode) == (entry.device, entry.inode));
    // Segments can share a page of the file. The first one has not relocated it, so it takes
    // priority.
    parts.reverse();
    let mut bytes = read(tid, &parts)?;
    // The section headers were not loaded: zero e_shoff, e_shnum and e_shstrndx.
    let class = ElfClass::of(&bytes)?;
    for field in [class.e_shoff(), class.e_shnum_and_shstrndx()] {
        bytes.get_mut(field)?.fill(0);
    }
    Image::from_bytes(bytes).ok()
}

fn read(tid: u32, parts: &[MapsEntry]) -> Option<Vec<u8>> {
    let memory = crate::open_memory(tid).ok()?;
    let end = |part: &MapsEntry| part.offset.saturating_add(part.end - part.start);
    let size = parts.iter().map(end).max().filter(|&size| size <= MAX_SIZE)?;
    let mut bytes = vec![0; size as usize];
    for part in parts {
        // The gaps between segments are mapped too, and may lie past the file's end.
        memory.read_exact_at(&mut bytes[part.offset as usize..end(part) as usize], part.start).ok();
    }
    Some(bytes)
}
