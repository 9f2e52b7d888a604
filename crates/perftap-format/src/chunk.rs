//! Chunks: the compressed, checksummed units of a recording. Each is readable in full or not at
//! all.

use std::io::{self, Read};

/// The maximum uncompressed size of a chunk. The writer stays far below it.
pub(crate) const MAX_SIZE: usize = 16 << 20;

/// The maximum compression ratio, which bounds a reader's memory by the file's size. The writer
/// pads the rare chunk that would compress better.
const MAX_RATIO: usize = 64;

/// The magic number of a zstd skippable frame.
const SKIPPABLE: u32 = 0x184d_2a50;

const HEADER_SIZE: usize = 12;
const COMPRESSION_LEVEL: i32 = 6;
const FAST_LEVEL: i32 = 1;

/// Compresses chunks, and keeps its buffers from one to the next.
pub(crate) struct ChunkEncoder(zstd::bulk::Compressor<'static>);

impl ChunkEncoder {
    pub(crate) fn new() -> io::Result<Self> {
        zstd::bulk::Compressor::new(COMPRESSION_LEVEL).map(Self)
    }

    pub(crate) fn pack(&mut self, records: &[u8], is_fast: bool) -> io::Result<Vec<u8>> {
        if records.len() > MAX_SIZE {
            return Err(io::Error::other("a record is too large for a recording"));
        }
        self.0.set_compression_level(if is_fast { FAST_LEVEL } else { COMPRESSION_LEVEL })?;
        let mut packed = self.0.compress(records)?;
        let missing = records.len().div_ceil(MAX_RATIO).saturating_sub(packed.len());
        if missing > 0 {
            packed.extend([SKIPPABLE, missing as u32].map(u32::to_le_bytes).concat());
            packed.resize(packed.len() + missing, 0);
        }
        let mut chunk = Vec::with_capacity(HEADER_SIZE + packed.len());
        chunk.extend((packed.len() as u32).to_le_bytes());
        chunk.extend((records.len() as u32).to_le_bytes());
        chunk.extend(checksum(&chunk, &packed).to_le_bytes());
        chunk.extend(packed);
        Ok(chunk)
    }
}

/// A chunk whose checksum is right.
pub(crate) struct PackedChunk {
    packed: Vec<u8>,
    size: usize,
    pub(crate) checksum: u32,
}

impl PackedChunk {
    pub(crate) fn stored_size(&self) -> u64 {
        (HEADER_SIZE + self.packed.len()) as u64
    }

    /// Its records; `None` if it is damaged.
    pub(crate) fn unpack(&self) -> Option<Vec<u8>> {
        zstd::bulk::decompress(&self.packed, self.size).ok()
    }
}

/// The result of reading at a position in the file.
pub(crate) enum ChunkRead {
    Chunk(PackedChunk),
    EndOfFile,
    Cut,
    Damaged,
}

pub(crate) fn read(input: &mut impl Read) -> io::Result<ChunkRead> {
    let header = read_up_to(input, HEADER_SIZE)?;
    let (&[packed_size, size, expected], _) = header.as_chunks::<4>() else {
        return Ok(if header.is_empty() { ChunkRead::EndOfFile } else { ChunkRead::Cut });
    };
    let packed_size = u32::from_le_bytes(packed_size) as usize;
    let size = u32::from_le_bytes(size) as usize;
    if size > MAX_SIZE.min(packed_size * MAX_RATIO)
        || packed_size > zstd::zstd_safe::compress_bound(size)
    {
        return Ok(ChunkRead::Damaged);
    }
    let packed = read_up_to(input, packed_size)?;
    if packed.len() < packed_size {
        return Ok(ChunkRead::Cut);
    }
    let checksum = checksum(&header[..8], &packed);
    if checksum != u32::from_le_bytes(expected) {
        return Ok(ChunkRead::Damaged);
    }
    Ok(ChunkRead::Chunk(PackedChunk { packed, size, checksum }))
}

pub(crate) fn read_up_to(input: &mut impl Read, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size);
    input.take(size as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn checksum(sizes: &[u8], packed: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(sizes);
    hasher.update(packed);
    hasher.finalize()
}
