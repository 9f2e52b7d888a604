//! The recording that an import writes.

use std::fs::File;

use anyhow::Result;
use perftap_binary::names::Search;
use perftap_format::{FileSink, Origin};
use perftap_stacks::Recorder;

/// The output file, and where to look for the names that go into it.
pub(super) struct Destination {
    pub(super) file: File,
    pub(super) search: Search,
}

impl Destination {
    /// Begins the recording of a format that says nothing of the machine. `unix_time` is in
    /// nanoseconds, and 0 if unknown.
    pub(super) fn begin(self, unix_time: u64) -> Result<Recorder> {
        let version = env!("CARGO_PKG_VERSION").into();
        let origin = Origin { version, unix_time, ..Origin::default() };
        Ok(Recorder::new(FileSink::new(self.file)?, origin, self.search, None)?)
    }
}
