//! Adds an index to a finished trace. Indexing a call takes about as long as recording it, so a session
//! does it only once its targets no longer wait for the recorder.

use std::fs::File;
use std::io::{self, BufReader, Read};

use crate::calls::CallIndexer;
use crate::chunk::ChunkEncoder;
use crate::index::IndexRecord;
use crate::{
    Definitions, Ending, IndexedReader, OpenError, Reader, Record, RecordOrBlock, RecordReader,
    wire,
};

/// An index is stored in parts of this many bytes, each in a chunk of its own.
const PART_SIZE: usize = 4 << 20;

/// The chunks to append to a trace, which `input` reads from the start of `file`. There are none if the
/// file does not end after a whole chunk.
pub fn encode_call_index(file: &File, input: impl Read) -> Result<Vec<u8>, OpenError> {
    let mut reader = IndexedReader::new(Reader::new(BufReader::new(input))?, file);
    let mut skipped = RecordReader::new(file, &Definitions::default());
    let (mut indexer, mut nodes) = (CallIndexer::default(), Vec::new());
    for next in &mut reader {
        match next? {
            RecordOrBlock::Record(Record::Stacks(rows), _) => nodes.extend(rows),
            RecordOrBlock::Record(Record::Calls(calls), _) => indexer.add(&calls, &nodes),
            RecordOrBlock::Calls(header, place) => {
                indexer.add(&skipped.calls(header, place)?, &nodes)
            }
            _ => {}
        }
    }
    if reader.inner().ending() != Some(Ending::Clean) {
        return Ok(Vec::new());
    }
    let index = postcard::to_stdvec(&indexer.finish()).map_err(io::Error::other)?;
    let (mut encoder, mut chunks) = (ChunkEncoder::new()?, Vec::new());
    let mut parts = index.chunks(PART_SIZE).peekable();
    while let Some(part) = parts.next() {
        let (is_last, mut record) = (parts.peek().is_none(), Vec::new());
        wire::encode_index(&IndexRecord::CallIndexPart(is_last, part.to_vec().into()), &mut record);
        chunks.extend(encoder.pack(&record, true)?);
    }
    Ok(chunks)
}
