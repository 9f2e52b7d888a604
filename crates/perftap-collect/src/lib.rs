//! What perftap reads from Linux: events, counters and processes.

pub mod api;
mod arch;
mod collector;
pub mod counters;
pub mod denial;
pub mod ebpf;
pub mod events;
pub mod fd_broker;
pub mod files;
mod fuzzy_match;
pub mod perf;
pub mod proc;
pub mod ptrace;
pub mod runtimes;
pub mod snapshot;
pub mod targets;

pub use collector::{Collector, EventBatch, ExecMatch, IsOn, LossFlags, Reconciliation};
