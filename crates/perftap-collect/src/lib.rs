//! What perftap reads from Linux: events, counters and processes.

pub mod denial;
pub mod proc;
