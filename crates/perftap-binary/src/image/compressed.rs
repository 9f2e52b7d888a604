//! The contents of sections, which may be compressed.

use std::io::Read;

use object::elf;

use super::Image;
use crate::bytes::{Bytes, number};

/// The limit on a section's decompressed size.
const MAX_SECTION_SIZE: u64 = 4 << 30;
/// The limit on the compression ratio, for output over 1 MiB. DWARF compresses 3 to 20 times.
const MAX_RATIO: u64 = 200;
const XZ_MEMORY_KIB: u32 = 128 << 10;

impl Image {
    /// The decompressed contents of a section.
    pub(crate) fn section_bytes(&self, name: &str) -> Option<Bytes> {
        let Some(section) = self.section(name) else {
            let older_name = format!(".zdebug_{}", name.strip_prefix(".debug_")?);
            let stored = self.stored_bytes(self.section(&older_name)?)?;
            let compressed = stored.strip_prefix(b"ZLIB")?.get(8..)?;
            return decompress(flate2::bufread::ZlibDecoder::new(compressed), compressed)
                .map(Bytes::from);
        };
        let stored = self.stored_bytes(section)?;
        if !section.compressed {
            return Some(stored);
        }
        let compressed = stored.get(3 * self.word_size() as usize..)?;
        let decompressed = match number(&stored, 0, 4)? as u32 {
            elf::ELFCOMPRESS_ZLIB => {
                decompress(flate2::bufread::ZlibDecoder::new(compressed), compressed)
            }
            elf::ELFCOMPRESS_ZSTD => {
                decompress(zstd::Decoder::with_buffer(compressed).ok()?, compressed)
            }
            _ => None,
        };
        decompressed.map(Bytes::from)
    }

    /// MiniDebugInfo: the small ELF file of function symbols that Fedora and related distributions
    /// embed.
    pub(crate) fn mini_debug_info(&self) -> Option<Image> {
        let compressed = self.section_bytes(".gnu_debugdata")?;
        let reader = lzma_rust2::XzReader::new_mem_limit(&compressed[..], false, XZ_MEMORY_KIB);
        Image::from_bytes(decompress(reader, &compressed)?).ok()
    }
}

fn decompress(reader: impl Read, compressed: &[u8]) -> Option<Vec<u8>> {
    let limit = (compressed.len() as u64 * MAX_RATIO).clamp(1 << 20, MAX_SECTION_SIZE);
    let mut decompressed = Vec::new();
    let size = reader.take(limit + 1).read_to_end(&mut decompressed).ok()?;
    decompressed.shrink_to_fit();
    (size as u64 <= limit).then_some(decompressed)
}
