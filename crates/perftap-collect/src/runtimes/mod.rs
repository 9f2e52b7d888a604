//! Managed runtimes: which one a process has, and how the names of its generated code are had.

mod detect;
mod follower;
mod habitat;
mod jitdump;
mod jvm;
mod litter;
mod perf_map;
mod setup;
mod spelling;
mod tail;

pub use detect::{Kind, Runtime, refuse_tracing};
pub use follower::{Consent, Follower};
pub use habitat::Habitat;
pub use jitdump::{Clocks, Jitdump};
pub use litter::Litter;
pub use perf_map::parse_perf_map;
pub use setup::{Launching, Purpose, Setup};
