//! Reads single records of a file again, so that a large recording need not be kept in memory.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::chunk::{self, ChunkRead};
use crate::{Calls, Definitions, Record, wire};

/// Where a file has a record, and a checksum of its chunk.
#[derive(Clone, Copy, Debug)]
pub struct RecordPlace {
    pub(crate) chunk_offset: u64,
    pub(crate) checksum: u32,
    /// In the decompressed chunk.
    pub(crate) position: u32,
}

/// Keeps the chunk that it has read last. Any number can use one file at once.
pub struct CallsReader<'a> {
    file: &'a File,
    chunk: Option<(u64, Vec<u8>)>,
}

struct FileAt<'a>(&'a File, u64);

impl Read for FileAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read_at(buffer, self.1)?;
        self.1 += length as u64;
        Ok(length)
    }
}

impl<'a> CallsReader<'a> {
    /// For a file that a [`Reader`](crate::Reader) has read.
    pub fn new(file: &'a File) -> Self {
        Self { file, chunk: None }
    }

    /// The calls that the reader has yielded at this place. Fails if the file has changed there.
    pub fn calls(&mut self, place: RecordPlace) -> io::Result<Calls> {
        let changed = || io::Error::other("it was overwritten or cut while it was read");
        let chunk = match self.chunk.take().filter(|it| it.0 == place.chunk_offset) {
            Some((_, records)) => records,
            None => match chunk::read(&mut FileAt(self.file, place.chunk_offset))? {
                ChunkRead::Chunk { records, checksum, .. } if checksum == place.checksum => records,
                _ => return Err(changed()),
            },
        };
        let (_, chunk) = self.chunk.insert((place.chunk_offset, chunk));
        let mut bytes = chunk.get(place.position as usize..).unwrap_or_default();
        match wire::decode(&mut bytes, &Definitions::default()) {
            Ok(Some(Record::Calls(calls))) => Ok(calls),
            _ => Err(changed()),
        }
    }
}
