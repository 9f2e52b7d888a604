//! Makes a recording of the records of its chunks.

use perftap_format::{MAGIC, VERSION};

/// Ends a chunk.
pub const SEPARATOR: &[u8] = b"-end-of-chunk-";

/// A whole file stays as it is.
pub fn file_of(mut records: &[u8]) -> Vec<u8> {
    if records.starts_with(&MAGIC) {
        return records.into();
    }
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    while let Some(end) = records.windows(SEPARATOR.len()).position(|it| it == SEPARATOR) {
        file.extend(chunk_of(&records[..end]));
        records = &records[end + SEPARATOR.len()..];
    }
    [file, chunk_of(records)].concat()
}

/// The frame is of raw blocks, which are quick to make and pass the limit on compression.
fn chunk_of(records: &[u8]) -> Vec<u8> {
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3];
    for block in records.chunks(1 << 17) {
        frame.extend(&((block.len() as u32) << 3).to_le_bytes()[..3]);
        frame.extend(block);
    }
    frame.extend([1, 0, 0]);
    let sizes = [frame.len(), records.len()].map(|size| (size as u32).to_le_bytes()).concat();
    let checksum = crc32fast::hash(&[&sizes[..], &frame].concat());
    [&sizes[..], &checksum.to_le_bytes(), &frame].concat()
}
