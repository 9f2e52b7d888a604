//! The calls of trace mode: their times and statistics.

mod call_stats;
mod histogram;
mod list;
mod walk;

pub(crate) use call_stats::{CallStats, Paths, TimeStats};
pub use list::TracedCall;
pub use walk::Time;
pub(crate) use walk::{Visitor, charges, total_time, walk};

use std::sync::Arc;

use perftap_format::{Calls, Move, Skipped, ThreadId};

use crate::Profile;
use crate::model::LeafStacks;
use crate::query::Scope;
use crate::render::units;

/// The calls of a recording. They are kept in their file encoding, and decoded by each query.
#[derive(Default)]
pub struct Trace {
    /// The functions that were selected, and could not be traced.
    pub skipped: Vec<Skipped>,
    /// The records of each thread, in order.
    threads: Vec<Vec<Calls>>,
    pub(crate) leaf_stacks: Arc<LeafStacks>,
}

impl Trace {
    pub(crate) fn add(&mut self, calls: Calls, leaf_stacks: &mut LeafStacks) {
        for (_, change) in calls.moves() {
            if let Move::Enter(stack) | Move::Rejoin(stack) = change {
                leaf_stacks.add(stack);
            }
        }
        let thread = calls.thread.index();
        self.threads.resize_with(self.threads.len().max(thread + 1), Vec::new);
        self.threads[thread].push(calls);
    }

    pub(crate) fn thread_count(&self) -> u64 {
        self.threads.len() as u64
    }

    /// The threads of a scope that have calls.
    pub(crate) fn threads_in(&self, scope: &Scope) -> impl Iterator<Item = ThreadId> {
        let threads = (0..self.threads.len() as u32).map(ThreadId);
        threads.filter(|&it| scope.has_thread(it) && !self.threads[it.index()].is_empty())
    }

    /// What one probe cost, in picoseconds: the median over the threads.
    pub fn probe_cost(&self) -> u32 {
        let last = self.threads.iter().filter_map(|records| records.last());
        let mut costs: Vec<u32> = last.map(|it| it.probe_cost).filter(|&cost| cost > 0).collect();
        costs.sort_unstable();
        costs.get(costs.len() / 2).copied().unwrap_or(0)
    }

    /// An upper bound on the events that a thread dropped within a scope. A record's count covers
    /// drops at any time between the previous record and the next.
    fn dropped(&self, thread: ThreadId, scope: &Scope) -> u64 {
        let records = &self.threads[thread.index()];
        let starts = std::iter::once(0).chain(records.iter().map(Calls::end));
        let ends = records.iter().skip(1).map(Calls::end).chain([u64::MAX]);
        let chosen =
            starts.zip(ends).zip(records).filter(|((start, end), _)| scope.overlaps(*start, *end));
        chosen.fold(0, |sum, (_, it)| sum.saturating_add(it.dropped))
    }

    /// A notice for each reason why calls are missing from a scope.
    pub(crate) fn notices(&self, scope: &Scope) -> impl Iterator<Item = String> {
        let dropped = self.threads_in(scope).map(|thread| self.dropped(thread, scope));
        let dropped = dropped.fold(0, u64::saturating_add);
        let dropped = (dropped > 0).then(|| {
            format!(
                "{} entries and exits were dropped while the recorder was behind, so counts and \
                 times are too low. Trace less with --include or --exclude.",
                units::count(dropped)
            )
        });
        let skipped = (!self.skipped.is_empty()).then(|| {
            format!(
                "Functions that could not be patched safely count towards their callers; \
                 `--view skipped` lists the {}.",
                units::count(self.skipped.len() as u64)
            )
        });
        dropped.into_iter().chain(skipped)
    }
}

impl Profile {
    /// Whether it was recorded in trace mode.
    pub fn is_trace(&self) -> bool {
        self.has_mode("trace")
    }
}
