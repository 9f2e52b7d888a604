//! The calls of trace mode.

use std::ops::AddAssign;

use perftap_format::{Calls, Move, Nanos, Skipped, StackId};

use super::{CallCounter, LeafStacks};

/// The calls of a recording. They are kept in their file encoding, and decoded by each query.
#[derive(Default)]
pub struct Trace {
    /// The functions that were selected, and could not be traced.
    pub skipped: Vec<Skipped>,
    /// The records of each thread, in order.
    pub(crate) threads: Vec<Vec<Calls>>,
    pub(crate) leaf_stacks: LeafStacks,
    pub(crate) counters: Vec<CallCounter>,
}

impl Trace {
    pub(crate) fn add(&mut self, calls: Calls, all_leaf_stacks: &mut Vec<StackId>) {
        for (_, change) in calls.moves() {
            if let Move::Enter(stack) | Move::Rejoin(stack) = change {
                self.leaf_stacks.add(stack, all_leaf_stacks);
            }
        }
        let thread = calls.thread.index();
        self.threads.resize_with(self.threads.len().max(thread + 1), Vec::new);
        self.threads[thread].push(calls);
    }

    pub(crate) fn thread_count(&self) -> u64 {
        self.threads.len() as u64
    }

    /// What one probe cost, in picoseconds: the median over the threads.
    pub fn probe_cost(&self) -> u32 {
        let last = self.threads.iter().filter_map(|records| records.last());
        let mut costs: Vec<u32> = last.map(|it| it.probe_cost).filter(|&cost| cost > 0).collect();
        costs.sort_unstable();
        costs.get(costs.len() / 2).copied().unwrap_or(0)
    }
}

/// A duration, broken down into elapsed time, overhead and stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallTime {
    /// Wall-clock time minus overhead and stalls.
    pub elapsed: Nanos,
    /// The on-CPU part of `elapsed`.
    pub application: Nanos,
    /// What the probes took.
    pub overhead: Nanos,
    /// The time in which the thread waited for perftap, or dropped events.
    pub stalled: Nanos,
}

impl AddAssign for CallTime {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.elapsed += other.elapsed;
        self.application += other.application;
        self.overhead += other.overhead;
        self.stalled += other.stalled;
    }
}
