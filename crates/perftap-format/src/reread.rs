//! Reads single records of a file again, so that a large recording need not be kept in memory.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use crate::chunk::{self, ChunkRead};
use crate::index::{IndexRecord, IntervalIndex};
use crate::validate::Validator;
use crate::wire::StoredRecord;
use crate::{Calls, CallsHeader, Definitions, Interval, Record, Sample, wire};

/// Where a file has a record, and a checksum of its chunk.
#[derive(Clone, Copy, Debug)]
pub struct RecordPlace {
    pub(crate) chunk_offset: u64,
    pub(crate) checksum: u32,
    /// In the decompressed chunk.
    pub(crate) position: u32,
}

/// Keeps the chunk that it has read last. Any number can use one file at once.
///
/// Its methods fail if the file has changed at a place, or has no valid record of their kind there.
pub struct RecordReader<'a> {
    file: &'a File,
    validator: Validator,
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

fn changed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it was overwritten or cut while it was read")
}

/// The error for a record that is not what the index says.
pub fn contradicts_index() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it is damaged: a chunk contradicts its index")
}

impl<'a> RecordReader<'a> {
    /// For a file in which a [`Reader`](crate::Reader) has found these definitions.
    pub fn new(file: &'a File, defined: &Definitions) -> Self {
        Self { file, validator: Validator::with(defined.clone()), chunk: None }
    }

    /// The calls that were announced for a place. Their moves are not validated, which would take a third
    /// of the time of a replay.
    pub fn calls(&mut self, header: CallsHeader, place: RecordPlace) -> io::Result<Calls> {
        match self.item(place)? {
            StoredRecord::Record(Record::Calls(it)) if it.header() == header => Ok(it),
            _ => Err(contradicts_index()),
        }
    }

    /// The samples at a place.
    pub fn samples(&mut self, place: RecordPlace) -> io::Result<Vec<Sample>> {
        match self.record(place)? {
            Record::Samples(rows) => Ok(rows),
            _ => Err(contradicts_index()),
        }
    }

    /// The intervals at a place.
    pub fn intervals(&mut self, place: RecordPlace) -> io::Result<Vec<Interval>> {
        match self.record(place)? {
            Record::Intervals(rows) => Ok(rows),
            _ => Err(contradicts_index()),
        }
    }

    /// The index record that an [`IndexedReader`](crate::IndexedReader) has yielded at this
    /// place.
    pub fn interval_index(&mut self, place: RecordPlace) -> io::Result<IntervalIndex> {
        match self.item(place)? {
            StoredRecord::Index(IndexRecord::Intervals(index)) => Ok(index),
            _ => Err(changed()),
        }
    }

    pub(crate) fn record(&mut self, place: RecordPlace) -> io::Result<Record> {
        match self.item(place)? {
            StoredRecord::Record(record) if self.validator.is_valid(&record) => Ok(record),
            _ => Err(contradicts_index()),
        }
    }

    fn item(&mut self, place: RecordPlace) -> io::Result<StoredRecord> {
        let chunk = match self.chunk.take().filter(|it| it.0 == place.chunk_offset) {
            Some((_, records)) => records,
            None => match chunk::read(&mut FileAt(self.file, place.chunk_offset))? {
                ChunkRead::Chunk(it) if it.checksum == place.checksum => {
                    it.unpack().ok_or_else(contradicts_index)?
                }
                _ => return Err(changed()),
            },
        };
        let (_, chunk) = self.chunk.insert((place.chunk_offset, chunk));
        let mut bytes = chunk.get(place.position as usize..).unwrap_or_default();
        wire::decode(&mut bytes, &self.validator.defined)
            .ok()
            .flatten()
            .ok_or_else(contradicts_index)
    }
}
