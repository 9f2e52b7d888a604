//! The views. Each is written once, over a [`Selection`](crate::Selection), for every metric.

pub(crate) mod advice;
mod asm;
mod callers;
pub(crate) mod calls;
mod calltree;
mod columns;
mod concurrency;
mod counters;
pub(crate) mod flat;
mod hot_path;
mod listing;
mod managed;
mod memory;
mod owners;
mod remedies;
mod roles;
mod source;
mod summary;
mod target;
mod tasks;
pub(crate) mod timeline;

pub use asm::{Binaries, MachineCode, asm};
pub use callers::callers;
pub use calls::{calls, path_statistics, skipped, statistics};
pub use calltree::{calltree, inverted};
pub(crate) use concurrency::is_contention;
pub use concurrency::{
    blocking, contention, cores, critical_path, files, spans, utilization, wakers,
};
pub use counters::counters;
pub use flat::{functions, ips, lines, modules};
pub use managed::{collections, generations, types};
pub(crate) use memory::AllocationStats;
pub use memory::{allocations, growth, lifetime};
pub use source::{SourceText, Sources, source};
pub use summary::summary;
pub use target::find_functions;
pub use tasks::{processes, threads};
pub use timeline::{events, marks};

/// How much a view shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// Rows below this share of the total are pooled in an `[other]` row.
    pub min_percent: f64,
    /// Whether the output is for reading in a terminal, and may omit uninformative rows.
    pub brief: bool,
}
