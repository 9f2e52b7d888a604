//! Questions about a recording made in concurrency mode. The views and the browser share the answers.
//!
//! A single thread's intervals are in its [`Lane`](crate::model::Lane).

mod bottleneck;
mod cores;
mod path;
mod tally;
mod utilization;

use std::ops::Range;

pub use bottleneck::{Bottleneck, Limit, bottleneck};
pub(crate) use cores::Core;
pub use cores::{CoreLanes, CoreSlice, Run};
pub use path::{CriticalPath, Segment};
use perftap_format::{Nanos, ThreadId};
pub(crate) use tally::{Tally, Waited, ranked};
pub use utilization::{Usage, utilization};

use crate::Selection;
use crate::model::{Lane, Times};

impl<'p> Selection<'p> {
    /// The time that it covers.
    pub fn range(&self) -> Range<Nanos> {
        let (from, to) = self.period();
        from..to
    }

    /// The chosen threads that have intervals in the chosen time, with their lanes.
    pub fn lanes(&self) -> impl Iterator<Item = (ThreadId, &'p Lane)> + Clone {
        let (schedule, range) = (&self.profile.schedule, self.range());
        let chosen = schedule.threads().filter(|&thread| self.scope.has_thread(thread));
        chosen.map(|thread| (thread, schedule.lane(thread))).filter(move |(_, lane)| {
            lane.life().start.max(range.start) < lane.life().end.min(range.end)
        })
    }

    /// Their time in each activity. Filters on stacks do not change it.
    pub fn times(&self) -> Times {
        self.lanes().map(|(_, lane)| lane.times(&self.range())).sum()
    }
}

/// The moments that cut a period into equal slices, from its start to its end.
pub fn slice_edges(period: &Range<Nanos>, slices: usize) -> Vec<Nanos> {
    let (length, slices) =
        (u128::from(period.end.saturating_sub(period.start)), slices.max(1) as u128);
    (0..=slices).map(|edge| period.start + (length * edge / slices) as u64).collect()
}
