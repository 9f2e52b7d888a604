//! What perftap reads from Linux: events, counters and processes.

pub mod api;
mod arch;
pub mod counters;
pub mod denial;
pub mod events;
pub mod proc;
mod spelling;
pub mod targets;
