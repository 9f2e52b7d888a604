//! Traced calls, one by one and as statistics.

mod call_counts;
mod call_events;
mod call_stats;
mod list;

pub(crate) use call_events::CallEvent;
pub(crate) use call_stats::{CallStats, Paths, TimeStats};
pub use list::TracedCall;
