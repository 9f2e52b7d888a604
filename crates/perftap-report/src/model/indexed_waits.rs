//! The waits of a time range that were not read one by one, but summed from the file's index.

use std::ops::Range;

use perftap_format::index::IntervalIndex;
use perftap_format::{Nanos, ProcessId, ThreadId, WaitId};
use rustc_hash::FxHashMap;

use super::{DurationStats, ThreadActivity};

/// How many parts of a long recording are examined for who waits for whom.
pub(crate) const WINDOWS: usize = 16;

/// At most [`WINDOWS`] of some items.
pub(crate) fn evenly_spaced<T: Clone>(all: &[T]) -> Vec<T> {
    let count = all.len().min(WINDOWS);
    (0..count).map(|it| all[(2 * it + 1) * all.len() / (2 * count)].clone()).collect()
}

pub(crate) struct IndexedWaits {
    /// The sums answer only queries about this range.
    pub(crate) range: Range<Nanos>,
    /// Evenly spaced periods of it whose intervals were read.
    pub(crate) windows: Vec<Range<Nanos>>,
    pub(crate) by_wait: FxHashMap<(WaitId, ProcessId), DurationStats>,
    /// The number and the time of the same waits.
    pub(crate) by_thread: FxHashMap<(ThreadId, ThreadActivity), (u64, Nanos)>,
}

impl IndexedWaits {
    pub(crate) fn new(range: Range<Nanos>, windows: Vec<Range<Nanos>>) -> Self {
        Self { range, windows, by_wait: FxHashMap::default(), by_thread: FxHashMap::default() }
    }

    pub(crate) fn add(&mut self, index: &IntervalIndex) {
        for it in &index.waits {
            let stats =
                DurationStats { count: it.count.into(), time: it.time, longest: it.longest };
            self.by_wait.entry((it.wait, it.process)).or_default().add(stats);
        }
        for times in &index.times {
            let thread = index.rows[times.after_row as usize].thread;
            for &(category, count, time) in &times.waiting {
                let sum = self.by_thread.entry((thread, category.into())).or_default();
                *sum = (sum.0 + u64::from(count), sum.1 + time);
            }
        }
    }
}
