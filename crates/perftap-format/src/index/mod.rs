//! The index of a large recording.
//!
//! After the first million samples or intervals, each batch of them has a chunk of its own, which
//! the record before it announces. A *block* is a run of such chunks, and an index record after it
//! holds its sums. A reader can use those, and decompress only the chunks that a query cuts or needs
//! row by row. The index repeats what other records say, so any reader may ignore it.
//!
//! Calls are announced in the same way, but have [one index](crate::calls) at the end of the file.

mod intervals;
mod samples;
mod writer;

pub use intervals::{IntervalIndex, ThreadTimes, WaitSum};
pub use samples::{SampleChunk, SampleIndex, SampleSum};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
pub use writer::IndexLimits;
pub(crate) use writer::Indexer;

use crate::CallsHeader;

/// What an indexed chunk holds: one record of this kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RowKind {
    Samples,
    Intervals,
}

/// A record of the index.
pub(crate) enum IndexRecord {
    /// The last record of its chunk.
    NextChunk(RowKind),
    Samples(SampleIndex),
    Intervals(IntervalIndex),
    /// The last record of its chunk. The next chunk has only the calls with this header.
    NextCalls(CallsHeader),
    /// Whether it is the last, and some bytes of a [`CallIndex`](crate::calls::CallIndex).
    CallIndexPart(bool, ByteBuf),
}
