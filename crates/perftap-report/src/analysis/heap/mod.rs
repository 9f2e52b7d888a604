//! Allocations by site, by size and over time.

mod sites;
mod stats;
mod time_series;

pub(crate) use sites::{AllocationSite, SizeClass};
pub(crate) use stats::AllocationStats;
pub use time_series::HeapTimeSeries;
