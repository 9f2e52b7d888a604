//! The parts of a time range in which each interval is known.

use std::ops::Range;

use perftap_format::Nanos;

use crate::Selection;
use crate::model::{SummedBy, evenly_spaced};

/// A shorter time in which no thread's waits are summed lies between two sums, and is no window.
const MIN_WINDOW: Nanos = 40_000_000;

impl Selection<'_> {
    /// The periods in which the kernel has summed no waits, and whose intervals were read, in order.
    pub(crate) fn detailed_periods(&self) -> Vec<Range<Nanos>> {
        let schedule = &self.profile.schedule;
        let read = schedule.indexed.as_ref().map_or(vec![self.range()], |it| it.windows.clone());
        let mut summed = Vec::from_iter(schedule.summed_waits.iter().map(|it| it.start..it.end));
        summed.sort_unstable_by_key(|it| it.start);
        let mut periods = Vec::new();
        for Range { start, end } in read {
            let (mut from, mut is_cut) = (start, false);
            for it in summed.iter().filter(|it| it.start < end && it.end > start) {
                periods.extend((from + MIN_WINDOW <= it.start).then_some(from..it.start));
                (from, is_cut) = (from.max(it.end), true);
            }
            periods.extend((!is_cut || from + MIN_WINDOW <= end).then_some(from..end));
        }
        periods
    }

    /// Evenly spaced ones of those, for an analysis that takes a limited number of intervals.
    pub(crate) fn sampled_periods(&self) -> Vec<Range<Nanos>> {
        evenly_spaced(&self.detailed_periods())
    }

    /// The share of the selected threads' time that was read, rather than taken from the file's index.
    pub(crate) fn read_share(&self) -> f64 {
        let indexed: u64 =
            self.lanes().map(|it| it.1.summed_time(&self.range(), SummedBy::Index)).sum();
        1.0 - indexed as f64 / self.times().total().max(1) as f64
    }
}
