//! The perftap recording: its records, writer and reader.
//!
//! A recording is a header and a run of independent, checksummed chunks. `docs/format.md` describes
//! the bytes. Whatever a [`Reader`] yields has been validated, so an id in a record can be used as
//! an index into the definitions that came before it.

mod chunk;
mod columns;
mod ids;
mod intervals;
mod reader;
mod record;
mod validate;
mod wire;
mod writer;

pub use ids::*;
pub use reader::{Ending, OpenError, Reader};
pub use record::*;
pub use writer::{Plain, Writer};

/// The version of the format that this crate writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// The extension of the file names that perftap chooses.
pub const EXTENSION: &str = "perftap";

/// The first bytes of every recording.
pub const MAGIC: [u8; 8] = *b"PERFTAP\0";
