//! Reads a recording, up to the first truncated or corrupt chunk.

use std::io::{self, Read, Seek, SeekFrom};

use crate::chunk::{self, ChunkRead, PackedChunk};
use crate::merge::Merger;
use crate::validate::Validator;
use crate::wire::StoredRecord;
use crate::{Definitions, MAGIC, Record, RecordPlace, VERSION, wire};

/// Why a file cannot be read as a recording. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The file has another format.
    #[error("not a perftap recording; make one with `perftap record`")]
    NotARecording,
    /// The file is one of perf's.
    #[error("a perf.data file, not a perftap recording; convert it with `perftap import`")]
    PerfData,
    /// The file ends inside the header.
    #[error("empty: the recording ended before anything was written; record again")]
    Empty,
    /// The file has a later version of the format.
    #[error(
        "written by a newer perftap (format {0}, this one reads up to {VERSION}); upgrade perftap"
    )]
    Newer(u32),
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// How the readable part of a file ends. Whether the session ended normally is recorded separately,
/// by [`crate::End`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// After a whole chunk.
    Clean,
    /// Inside a chunk: the file is still being written, or was truncated.
    Cut,
    /// At a chunk that fails its checks. What follows may depend on it, so it is not read.
    Damaged,
}

/// Yields the records of a recording in order. Only a failure of the input itself is an error.
pub struct Reader<R> {
    input: R,
    chunk: Vec<u8>,
    position: usize,
    whole_bytes: u64,
    /// That of the latest record.
    place: RecordPlace,
    pub(crate) validator: Validator,
    /// For a later segment of a session, which is read as if the session had begun with it.
    merger: Option<Merger>,
    /// Whether the caller merges segments itself.
    is_raw: bool,
    ending: Option<Ending>,
}

impl<R: Read> Reader<R> {
    /// Checks the header.
    pub fn new(mut input: R) -> Result<Self, OpenError> {
        let header = chunk::read_up_to(&mut input, MAGIC.len() + 4)?;
        let (magic, version) = header.split_at(header.len().min(MAGIC.len()));
        if magic == b"PERFILE2" {
            return Err(OpenError::PerfData);
        } else if !MAGIC.starts_with(magic) {
            return Err(OpenError::NotARecording);
        }
        match u32::from_le_bytes(version.try_into().map_err(|_| OpenError::Empty)?) {
            0 => Err(OpenError::NotARecording),
            version if version > VERSION => Err(OpenError::Newer(version)),
            _ => Ok(Self {
                input,
                chunk: Vec::new(),
                position: 0,
                whole_bytes: header.len() as u64,
                place: RecordPlace { chunk_offset: 0, checksum: 0, position: 0 },
                validator: Validator::default(),
                merger: None,
                is_raw: false,
                ending: None,
            }),
        }
    }

    /// Has it yield a segment's records as they are stored.
    pub fn raw(self) -> Self {
        Self { is_raw: true, ..self }
    }

    /// How the file ended; `None` while records remain.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// The length of the header and of the whole chunks read so far.
    pub fn whole_bytes(&self) -> u64 {
        self.whole_bytes
    }

    /// Where the record that it has yielded last is stored, unless it has changed that record.
    pub fn place(&self) -> Option<RecordPlace> {
        self.merger.is_none().then_some(self.place)
    }

    /// What has been defined so far, for [`Writer::resume`](crate::Writer::resume).
    pub fn definitions(&self) -> Definitions {
        self.validator.defined.clone()
    }

    fn next_record(&mut self) -> io::Result<Option<Record>> {
        while let Some(item) = self.next_item()? {
            if let StoredRecord::Record(record) = item {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// A record of the index is not validated.
    pub(crate) fn next_item(&mut self) -> io::Result<Option<StoredRecord>> {
        while self.ending.is_none() {
            if self.position == self.chunk.len() {
                self.next_chunk()?;
                continue;
            }
            self.place.position = self.position as u32;
            let mut rest = &self.chunk[self.position..];
            let decoded = wire::decode(&mut rest, &self.validator.defined);
            self.position = self.chunk.len() - rest.len();
            match decoded {
                Ok(None) => {}
                Ok(Some(StoredRecord::Record(record))) if self.validator.validate(&record) => {
                    if matches!(record, Record::Segment(_)) && !self.is_raw {
                        self.merger = Some(Merger::default());
                    }
                    let record = match &mut self.merger {
                        Some(merger) => merger.add(record),
                        None => Some(record),
                    };
                    if let Some(record) = record {
                        return Ok(Some(StoredRecord::Record(record)));
                    }
                }
                Ok(Some(index @ StoredRecord::Index(_))) => return Ok(Some(index)),
                _ => self.end(Ending::Damaged),
            }
        }
        Ok(None)
    }

    pub(crate) fn end(&mut self, ending: Ending) {
        self.ending = Some(ending);
    }

    /// Passes over the next chunk, and returns the place of its first record.
    pub(crate) fn skip_chunk(&mut self) -> io::Result<Option<RecordPlace>> {
        let chunk = self.read_chunk()?;
        self.whole_bytes += chunk.as_ref().map_or(0, |it| it.0.stored_size());
        Ok(chunk.map(|it| it.1))
    }

    fn next_chunk(&mut self) -> io::Result<()> {
        let Some((chunk, place)) = self.read_chunk()? else { return Ok(()) };
        match chunk.unpack() {
            Some(records) => {
                (self.chunk, self.position, self.place) = (records, 0, place);
                self.whole_bytes += chunk.stored_size();
            }
            None => self.end(Ending::Damaged),
        }
        Ok(())
    }

    fn read_chunk(&mut self) -> io::Result<Option<(PackedChunk, RecordPlace)>> {
        match chunk::read(&mut self.input)? {
            ChunkRead::Chunk(chunk) => {
                let (chunk_offset, checksum) = (self.whole_bytes, chunk.checksum);
                return Ok(Some((chunk, RecordPlace { chunk_offset, checksum, position: 0 })));
            }
            ChunkRead::EndOfFile => self.end(Ending::Clean),
            ChunkRead::Cut => self.end(Ending::Cut),
            ChunkRead::Damaged => self.end(Ending::Damaged),
        }
        Ok(None)
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Goes on after the last whole chunk of a file that is still being written.
    pub fn resume(&mut self) -> io::Result<()> {
        if matches!(self.ending, Some(Ending::Clean | Ending::Cut)) {
            self.input.seek(SeekFrom::Start(self.whole_bytes))?;
            self.ending = None;
        }
        Ok(())
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = io::Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}
