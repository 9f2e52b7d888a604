//! Reads a recording's index in place of the chunks that it covers.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::mem::take;

use crate::index::{IndexRecord, IntervalIndex, Rows, SampleIndex};
use crate::wire::Item;
use crate::{Ending, Reader, Record, RecordPlace, RecordReader};

/// A part of a recording. It has been validated.
pub enum Entry {
    /// A record, and [where it is stored](Reader::place).
    Record(Record, Option<RecordPlace>),
    /// A block of samples, with the place of each chunk's record.
    Samples(SampleIndex, Vec<RecordPlace>),
    /// A block of intervals, with the place of its index record and of each chunk's record.
    Intervals(IntervalIndex, RecordPlace, Vec<RecordPlace>),
}

/// Yields the entries of a file. It checks the checksum of an indexed chunk, but does not decompress
/// it, unless the file ends before its index record. Such records come last.
pub struct IndexedReader<'f, R> {
    reader: Reader<R>,
    file: &'f File,
    /// The chunks that await their index record, by [`Rows`].
    skipped: [VecDeque<RecordPlace>; 2],
}

impl<'f, R: Read> IndexedReader<'f, R> {
    /// `reader` is at the start of `file`.
    pub fn new(reader: Reader<R>, file: &'f File) -> Self {
        Self { reader, file, skipped: Default::default() }
    }

    /// The reader of its records.
    pub fn inner(&self) -> &Reader<R> {
        &self.reader
    }

    fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        while let Some(item) = self.reader.next_item()? {
            // The records of a later segment are changed as they are read.
            match (item, self.reader.place()) {
                (Item::Record(record), place) => return Ok(Some(Entry::Record(record, place))),
                (Item::Index(_), None) => {}
                (Item::Index(IndexRecord::NextChunk(kind)), _) => {
                    self.skipped[kind as usize].extend(self.reader.skip_chunk()?)
                }
                (Item::Index(IndexRecord::Samples(index)), _) => {
                    let skipped = &mut self.skipped[Rows::Samples as usize];
                    if skipped.len() == index.chunks.len()
                        && self.reader.validator.validate_sample_index(&index)
                    {
                        return Ok(Some(Entry::Samples(index, take(skipped).into())));
                    }
                    self.reader.end(Ending::Damaged);
                }
                (Item::Index(IndexRecord::Intervals(index)), Some(place)) => {
                    if self.reader.validator.validate_interval_index(&index) {
                        let skipped = take(&mut self.skipped[Rows::Intervals as usize]);
                        return Ok(Some(Entry::Intervals(index, place, skipped.into())));
                    }
                    self.reader.end(Ending::Damaged);
                }
            }
        }
        let Some(place) = self.skipped.iter_mut().find_map(VecDeque::pop_front) else {
            return Ok(None);
        };
        match RecordReader::new(self.file, &self.reader.definitions()).record(place) {
            Ok(record @ (Record::Samples(_) | Record::Intervals(_)))
                if self.reader.validator.validate(&record) =>
            {
                Ok(Some(Entry::Record(record, Some(place))))
            }
            Err(error) if error.kind() != io::ErrorKind::InvalidData => Err(error),
            _ => {
                self.reader.end(Ending::Damaged);
                self.skipped = Default::default();
                Ok(None)
            }
        }
    }
}

impl<R: Read> Iterator for IndexedReader<'_, R> {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_entry().transpose()
    }
}
