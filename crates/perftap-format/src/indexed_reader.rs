//! Reads a recording's index in place of the chunks that it covers.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::mem::take;

use crate::calls::CallIndex;
use crate::index::{IndexRecord, IntervalIndex, RowKind, SampleIndex};
use crate::wire::StoredRecord;
use crate::{CallsHeader, Ending, Nanos, Reader, Record, RecordPlace, RecordReader};

/// A part of a recording. It has been validated.
pub enum RecordOrBlock {
    /// A record, and [where it is stored](Reader::place).
    Record(Record, Option<RecordPlace>),
    /// A block of samples, with the place of each chunk's record.
    Samples(SampleIndex, Vec<RecordPlace>),
    /// A block of intervals, with the place of its index record and of each chunk's record.
    Intervals(IntervalIndex, RecordPlace, Vec<RecordPlace>),
    /// Calls that were not decompressed, and their place.
    Calls(CallsHeader, RecordPlace),
    /// The index of all calls so far.
    CallIndex(CallIndex),
}

/// Yields the records and blocks of a file. It checks the checksum of an indexed chunk, but does not decompress
/// it, unless the file ends before its index record. Such records come last.
pub struct IndexedReader<'f, R> {
    reader: Reader<R>,
    file: &'f File,
    /// The chunks that await their index record, by [`RowKind`].
    skipped: [VecDeque<RecordPlace>; 2],
    /// For each thread that has made calls, the number of their records and the time of its latest move.
    traced: Vec<(usize, Nanos)>,
    /// The parts of a call index so far.
    call_index: Vec<u8>,
}

impl<'f, R: Read> IndexedReader<'f, R> {
    /// `reader` is at the start of `file`.
    pub fn new(reader: Reader<R>, file: &'f File) -> Self {
        Self {
            reader,
            file,
            skipped: Default::default(),
            traced: Vec::new(),
            call_index: Vec::new(),
        }
    }

    /// The reader of its records.
    pub fn inner(&self) -> &Reader<R> {
        &self.reader
    }

    fn count_calls(&mut self, CallsHeader { thread, end, .. }: CallsHeader) {
        self.traced.resize(self.traced.len().max(thread.index() + 1), (0, 0));
        let (records, latest) = &mut self.traced[thread.index()];
        (*records, *latest) = (*records + 1, end.max(*latest));
    }

    /// One that does not fit the calls is left out, and its reader builds another.
    fn take_call_index(&mut self) -> Option<CallIndex> {
        let index: CallIndex = postcard::from_bytes(&take(&mut self.call_index)).ok()?;
        index.is_valid(&self.traced, self.reader.validator.defined.stacks).then_some(index)
    }

    fn next_entry(&mut self) -> io::Result<Option<RecordOrBlock>> {
        while let Some(item) = self.reader.next_item()? {
            // The records of a later segment are changed as they are read.
            match (item, self.reader.place()) {
                (StoredRecord::Record(record), place) => {
                    if let Record::Calls(calls) = &record {
                        self.count_calls(calls.header());
                    }
                    return Ok(Some(RecordOrBlock::Record(record, place)));
                }
                (StoredRecord::Index(_), None) => {}
                (StoredRecord::Index(IndexRecord::NextChunk(kind)), _) => {
                    self.skipped[kind as usize].extend(self.reader.skip_chunk()?)
                }
                (StoredRecord::Index(IndexRecord::NextCalls(header)), _) => {
                    if !self.reader.validator.is_valid_calls_header(&header) {
                        self.reader.end(Ending::Damaged);
                    } else if let Some(place) = self.reader.skip_chunk()? {
                        self.count_calls(header);
                        return Ok(Some(RecordOrBlock::Calls(header, place)));
                    }
                }
                (StoredRecord::Index(IndexRecord::CallIndexPart(is_last, bytes)), _) => {
                    self.call_index.extend_from_slice(&bytes);
                    if let Some(index) = is_last.then(|| self.take_call_index()).flatten() {
                        return Ok(Some(RecordOrBlock::CallIndex(index)));
                    }
                }
                (StoredRecord::Index(IndexRecord::Samples(index)), _) => {
                    let skipped = &mut self.skipped[RowKind::Samples as usize];
                    if skipped.len() == index.chunks.len()
                        && self.reader.validator.validate_sample_index(&index)
                    {
                        return Ok(Some(RecordOrBlock::Samples(index, take(skipped).into())));
                    }
                    self.reader.end(Ending::Damaged);
                }
                (StoredRecord::Index(IndexRecord::Intervals(index)), Some(place)) => {
                    if self.reader.validator.validate_interval_index(&index) {
                        let skipped = take(&mut self.skipped[RowKind::Intervals as usize]);
                        return Ok(Some(RecordOrBlock::Intervals(index, place, skipped.into())));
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
                Ok(Some(RecordOrBlock::Record(record, Some(place))))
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
    type Item = io::Result<RecordOrBlock>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_entry().transpose()
    }
}
