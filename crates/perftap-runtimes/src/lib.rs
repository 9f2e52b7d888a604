//! Managed runtimes: detects a process's runtime, and reads the symbols of its JIT-compiled code.

mod detect;
pub mod dotnet;
mod follower;
mod format_name;
mod jitdump;
mod jvm;
mod perf_map;
mod process_fs;
mod setup;
mod tail;
mod temp_files;

pub use detect::{Kind, Runtime, refuse_tracing};
pub use follower::{AttachPolicy, Follower};
pub use jitdump::{Clocks, Jitdump};
pub use perf_map::parse_perf_map;
pub use process_fs::ProcessFs;
pub use setup::{Launching, Purpose, Setup};
pub use temp_files::TempFiles;
