//! Off-CPU analysis of a recording made in concurrency mode, shared by the views and the browser.
//!
//! A single thread's intervals are in its [`Lane`](crate::model::Lane).

mod bottleneck;
mod cpus;
mod goroutines;
mod path;
mod periods;
mod stats;
mod utilization;
mod wait_tree;
mod what_if;

use std::ops::Range;

pub(crate) use crate::model::DurationStats;
pub use bottleneck::{Bottleneck, BottleneckKind, bottleneck};
pub use cpus::{CpuLanes, CpuSlice, Run};
pub(crate) use goroutines::Parked;
pub use path::{CriticalPath, Segment};
use perftap_format::{Nanos, ThreadId};
pub(crate) use stats::{ThreadWait, WaitSummary, is_contention, ranked};
pub use utilization::{Usage, utilization};
pub(crate) use what_if::{CostKind, Gain, WhatIf};

use crate::Selection;
use crate::model::{Lane, Times};

impl<'p> Selection<'p> {
    /// The selected time range.
    pub fn range(&self) -> Range<Nanos> {
        let (from, to) = self.period();
        from..to
    }

    /// The selected threads that have intervals in the selected time range, with their lanes.
    pub fn lanes(&self) -> impl Iterator<Item = (ThreadId, &'p Lane)> + Clone {
        let (schedule, range) = (&self.profile.schedule, self.range());
        let chosen = schedule.threads().filter(|&thread| self.scope.has_thread(thread));
        chosen.map(|thread| (thread, schedule.lane(thread))).filter(move |(_, lane)| {
            lane.lifetime().start.max(range.start) < lane.lifetime().end.min(range.end)
        })
    }

    /// The selected threads' total time in each activity. Stack filters do not affect it.
    pub fn times(&self) -> Times {
        self.lanes().map(|(_, lane)| lane.times(&self.range())).sum()
    }
}

/// The boundaries that divide a period into equal slices, including its start and end.
pub fn slice_edges(period: &Range<Nanos>, slices: usize) -> Vec<Nanos> {
    let (length, slices) =
        (u128::from(period.end.saturating_sub(period.start)), slices.max(1) as u128);
    (0..=slices).map(|edge| period.start + (length * edge / slices) as u64).collect()
}
