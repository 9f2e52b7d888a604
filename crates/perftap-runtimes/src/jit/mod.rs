//! Perf maps and jitdumps: the files in which any runtime can name its generated code.

mod files;
mod jitdump;
mod perf_map;
mod process_fs;
mod tail;
mod temp_files;

pub use files::JitFiles;
pub(crate) use files::MapUpdates;
pub use jitdump::{Clocks, Jitdump};
pub use perf_map::parse_perf_map;
use perftap_stacks::GeneratedCode;
pub use process_fs::ProcessFs;
pub use temp_files::TempFiles;

/// Turns the symbols that a runtime writes into source-level names.
pub trait SymbolNames {
    /// The code that a perf map or a jitdump calls `name`.
    fn code(&self, start: u64, size: u64, name: &str) -> GeneratedCode;

    /// Corrects the line table that a jitdump gave for the code.
    fn fix_lines(&self, code: &mut GeneratedCode);
}
