//! Finds an ELF image inside a file. A library may be mapped directly from an archive, in which it
//! is page-aligned.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::MapsEntry;

const ELF_MAGIC: &[u8] = b"\x7fELF";

/// How far before its code an image may begin.
const MAX_DISTANCE_TO_HEADER: u64 = 64 << 20;

/// 0 if the file is an ELF image. Otherwise the offset of the embedded image that `entry` maps.
pub(super) fn start_of_image(file: &File, entry: &MapsEntry) -> Option<u64> {
    match () {
        () if has(file, ELF_MAGIC, 0) => Some(0),
        // .NET maps hundreds of its assemblies, and thousands of pieces of shared memory.
        () if has(file, b"MZ", 0) || super::is_shared_memory(&entry.path) => None,
        () if entry.executable => nearest_header(file, entry),
        () => None,
    }
}

/// The offset of the last ELF header at or before the start of what `entry` maps.
pub(super) fn nearest_header(file: &File, entry: &MapsEntry) -> Option<u64> {
    let offsets = entry.offset.saturating_sub(MAX_DISTANCE_TO_HEADER)..=entry.offset;
    offsets
        .rev()
        .step_by(perftap_sys::page_size() as usize)
        .find(|&offset| has(file, ELF_MAGIC, offset))
}

fn has(file: &File, magic: &[u8], offset: u64) -> bool {
    let mut found = [0; 4];
    file.read_exact_at(&mut found, offset).is_ok() && found.starts_with(magic)
}
