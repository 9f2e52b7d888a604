//! Encodes records as the bytes of a recording.

use std::io::{self, Write};

use crate::chunk::ChunkEncoder;
use crate::ids::StackId;
use crate::index::{IndexLimits, IndexRecord, Indexer, RowKind};
use crate::record::Record;
use crate::{MAGIC, VERSION, wire};

/// A builder only estimates the size of its chunks. One that turns out this large is split.
const SPLIT_SIZE: usize = 4 << 20;

/// A chunk with this many bytes of calls or allocations is compressed quickly: the target's threads
/// block while we compress.
const FAST_SIZE: usize = 256 << 10;
/// What an interval counts towards that. Their lengths hardly compress at any level.
const INTERVAL_COST: usize = 32;

/// Writes a header and chunks. After a failed write it writes nothing more, so that the output
/// stays a readable prefix.
pub struct Encoder<W> {
    output: W,
    chunks: ChunkEncoder,
    next_stack: StackId,
    /// `None` when it appends, since the index needs the earlier definitions.
    indexer: Option<Indexer>,
    bytes_written: u64,
    failure: Option<io::Error>,
}

impl<W: Write> Encoder<W> {
    /// Begins a recording, and writes its header at once.
    pub fn new(output: W) -> io::Result<Self> {
        Self::with_limits(output, IndexLimits::default())
    }

    /// The same, with other sizes for the blocks of its index.
    pub fn with_limits(mut output: W, limits: IndexLimits) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        output.write_all(&header)?;
        let (bytes_written, indexer) = (header.len() as u64, Some(Indexer::new(limits)));
        Ok(Self { bytes_written, indexer, ..Self::resume(output, StackId::FIRST)? })
    }

    /// Appends to a recording whose next stack has this id.
    pub(crate) fn resume(output: W, next_stack: StackId) -> io::Result<Self> {
        let chunks = ChunkEncoder::new()?;
        Ok(Self { output, chunks, next_stack, indexer: None, bytes_written: 0, failure: None })
    }

    /// Writes records as a chunk. A failure is returned by [`Self::flush`].
    pub fn write(&mut self, records: impl IntoIterator<Item = Record>) {
        let (mut bytes, mut bulk_bytes) = (Vec::new(), 0);
        for record in records {
            let announcement = self.indexer.as_mut().and_then(|it| it.add(&record));
            if let Some(announcement) = &announcement {
                wire::encode_index(announcement, &mut bytes);
                self.store(&std::mem::take(&mut bytes), bulk_bytes >= FAST_SIZE);
            } else if let Record::End(_) = record {
                [RowKind::Samples, RowKind::Intervals]
                    .into_iter()
                    .for_each(|it| self.end_block(it, true));
            }
            wire::encode(&record, self.next_stack, &mut bytes);
            match &record {
                Record::Stacks(rows) => self.next_stack.0 += rows.len() as u32,
                Record::Calls(_) | Record::HeapChanges(_) => bulk_bytes += record.size(),
                Record::Intervals(rows) => bulk_bytes += INTERVAL_COST * rows.len(),
                _ => {}
            }
            if announcement.is_some() || bytes.len() >= SPLIT_SIZE {
                self.store(&std::mem::take(&mut bytes), bulk_bytes >= FAST_SIZE);
            }
            if let Some(IndexRecord::NextChunk(rows)) = announcement {
                self.end_block(rows, false);
            }
        }
        self.store(&bytes, bulk_bytes >= FAST_SIZE);
    }

    /// Flushes the output, or returns the first failure.
    pub fn flush(&mut self) -> io::Result<()> {
        match &self.failure {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => self.output.flush(),
        }
    }

    /// How many bytes it has written.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// The output, for a caller that takes the bytes out of it.
    pub fn output_mut(&mut self) -> &mut W {
        &mut self.output
    }

    /// Flushes, and returns the output.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.output)
    }

    /// Writes the index record of a block that is due, as a chunk.
    fn end_block(&mut self, rows: RowKind, is_last: bool) {
        if let Some(index) = self.indexer.as_mut().and_then(|it| it.end_block(rows, is_last)) {
            let mut bytes = Vec::new();
            wire::encode_index(&index, &mut bytes);
            self.store(&bytes, true);
        }
    }

    fn store(&mut self, records: &[u8], is_fast: bool) {
        if records.is_empty() || self.failure.is_some() {
            return;
        }
        let chunk = self.chunks.pack(records, is_fast);
        match chunk.and_then(|chunk| self.output.write_all(&chunk).map(|()| chunk.len())) {
            Ok(size) => self.bytes_written += size as u64,
            Err(error) => self.failure = Some(error),
        }
    }
}
