//! What perftap reads from Linux: events, counters and processes.

mod arch;
pub mod denial;
pub mod events;
pub mod proc;
mod spelling;
pub mod targets;
