//! What perftap reads from Linux: events, counters and processes.

pub mod api;
mod arch;
mod collector;
pub mod counters;
pub mod denial;
pub mod ebpf;
pub mod events;
pub mod files;
pub mod perf;
pub mod proc;
pub mod ptrace;
pub mod runtimes;
pub mod secrets;
pub mod snapshot;
mod spelling;
pub mod targets;

pub use collector::{Audit, Caught, Collector, Harvest, IsOn, Trouble};
