//! From a profile to weighted stacks.

mod call_walk;
mod charges;
mod clock_time;
mod cpu_time;
mod filter;
mod groups;
mod interpreter_frames;
mod lazy_profile;
mod metric;
mod my_code;
mod notices;
mod partial_load;
mod quality;
mod scope;
mod selection;
mod time_series;
mod tree;

pub(crate) use call_walk::{MAX_QUICK_REPLAY, walk};
pub(crate) use charges::{Charge, Summand};
pub use clock_time::ClockTime;
pub use filter::Filter;
pub use lazy_profile::{LazyProfile, ProfileGuard};
pub use metric::Metric;
pub use my_code::MyCode;
pub use quality::Quality;
pub(crate) use scope::Scope;
pub use selection::Selection;
pub(crate) use selection::TimelinePoint;
pub(crate) use tree::{Cost, Tree, TreeRow};
