//! The perftap recording: its records, writer and reader.
//!
//! A recording is a header and a run of independent, checksummed chunks. `docs/format.md` describes
//! the bytes. Whatever a [`Reader`] yields has been validated, so an id in a record can be used as
//! an index into the definitions that came before it.
//!
//! A session writes a series of segments, each a recording with its own definitions. A
//! [`SegmentBuilder`] collects one, and a [`Sink`] receives them.

mod builder;
mod call_index_writer;
pub mod calls;
mod chunk;
mod columns;
mod cut;
mod dotnet_names;
mod encoder;
pub mod extract;
pub mod history;
mod ids;
pub mod index;
mod indexed_reader;
mod intervals;
mod join;
mod merge;
mod previous_segment;
mod reader;
mod record;
mod reread;
mod sink;
mod validate;
mod wall_clocks;
mod wire;
mod writer;

pub use builder::{DataRecord, SegmentBuilder};
pub use call_index_writer::encode_call_index;
pub use cut::write_last;
pub use dotnet_names::state_machine_method;
pub use encoder::Encoder;
pub use ids::*;
pub use indexed_reader::{IndexedReader, RecordOrBlock};
pub use join::Joined;
pub use previous_segment::PreviousSegment;
pub use reader::{Ending, OpenError, Reader};
pub use record::*;
pub use reread::{RecordPlace, RecordReader, contradicts_index};
pub use sink::{FileSink, Sink};
pub use wall_clocks::WallClocks;
pub use writer::Writer;

/// The version of the format that this crate writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// The extension of the file names that perftap chooses.
pub const EXTENSION: &str = "perftap";

/// The first bytes of every recording.
pub const MAGIC: [u8; 8] = *b"PERFTAP\0";
