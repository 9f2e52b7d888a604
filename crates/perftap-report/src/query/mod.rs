//! From a profile to weighted stacks.

mod cpu_time;
mod filter;
mod groups;
mod metric;
mod my_code;
mod quality;
mod scope;
mod selection;
mod time_series;
mod tree;

pub use filter::Filter;
pub(crate) use metric::Charge;
pub use metric::{Metric, Unit};
pub use my_code::MyCode;
pub use quality::Quality;
pub(crate) use scope::Scope;
pub use selection::Selection;
pub(crate) use tree::{Branch, Cost, Tree};
