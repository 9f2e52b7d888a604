//! The views. Each is written once, over a [`Selection`](crate::Selection), for every metric.
//!
//! `catalog.rs` lists them all. Those of calls and of the heap run only through [`View::of`], which
//! checks that the recording has their data.

mod asm;
mod callers;
mod calls;
mod calltree;
mod catalog;
mod concurrency;
mod counters;
mod exceptions;
mod flat;
mod function_lookup;
mod hot_path;
mod labels;
mod listing;
mod managed;
mod memory;
mod needs;
mod owners;
mod slow_calls;
mod source;
mod summary;
mod tasks;
mod timeline;

pub use asm::{Binaries, MachineCode, asm};
pub use callers::callers;
pub use calltree::{calltree, calltree_costs, inverted};
pub use catalog::{CodeRequest, View};
pub use concurrency::{
    blocking, contention, cores, critical_path, files, spans, utilization, wakers, what_if,
};
pub use counters::counters;
pub use flat::{functions, functions_from_index, ips, lines, modules};
pub use function_lookup::find_functions;
pub use labels::labels;
pub use source::{SourceText, Sources, source};
pub use summary::{SUMMARY_LABELS, summary};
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
