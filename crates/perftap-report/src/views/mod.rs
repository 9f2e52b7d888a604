//! The views. Each is written once, over a [`Selection`](crate::Selection), for every metric.

mod advice;
mod calltree;
mod columns;
mod flat;
mod summary;
mod tasks;

pub use calltree::{calltree, inverted};
pub use flat::{functions, ips, lines, modules};
pub use summary::summary;
pub use tasks::{processes, threads};

/// How much a view shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// Rows below this share of the total are pooled in an `[other]` row.
    pub min_percent: f64,
    /// Whether the view is for a person, and may leave out rows that say little.
    pub brief: bool,
}
