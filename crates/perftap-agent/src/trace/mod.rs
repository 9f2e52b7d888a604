//! Traces calls: which functions get probes, and a replay of their events.

mod replay;
mod selection;
pub(crate) mod sites;

pub(crate) use replay::Replay;
pub(crate) use selection::Filter;
pub use selection::Selection;
