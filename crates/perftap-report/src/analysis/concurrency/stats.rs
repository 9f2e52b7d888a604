//! Aggregates the waits (off-CPU intervals) of a selection.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::Range;

use perftap_format::{Nanos, ThreadId, WaitId};
use rustc_hash::FxHashMap;

use crate::Selection;
use crate::model::{DurationStats, Interval, Lane, ThreadActivity, Wait, WaitReason};

/// Sums the statistics by key, sorted by descending total time.
pub(crate) fn ranked<K: Copy + Ord + Hash>(
    parts: impl IntoIterator<Item = (K, DurationStats)>,
) -> Vec<(K, DurationStats)> {
    let mut sums = FxHashMap::<K, DurationStats>::default();
    parts.into_iter().for_each(|(key, part)| sums.entry(key).or_default().add(part));
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|&(key, stats)| (Reverse(stats.time), key));
    sums
}

/// The statistics of one wait, for either its idle or its non-idle occurrences.
#[derive(Clone, Copy)]
pub(crate) struct WaitSummary<'p> {
    pub(crate) wait: &'p Wait,
    pub(crate) idle: bool,
    pub(crate) stats: DurationStats,
}

/// Whether a wait is for another thread. A lock may be built on a sleep or a poll.
pub(crate) fn is_contention(wait: &Wait) -> bool {
    wait.activity == ThreadActivity::Synchronization || wait.reason == WaitReason::Lock
}

/// Whether the thread had nothing to do. This includes any wait that began before the attach and
/// lasts for most of the recording, such as a read from the terminal. Such a wait for a lock is not
/// idle: it is a deadlock.
pub(super) fn is_idle(wait: &Wait, interval: &Interval, lane: &Lane) -> bool {
    let fills = || interval.length() >= (lane.lifetime().end - lane.lifetime().start) / 10 * 9;
    wait.reason.is_idle()
        || (interval.began_earlier
            && !matches!(wait.reason, WaitReason::Lock | WaitReason::Cpu)
            && fills())
}

impl<'p> Selection<'p> {
    /// Visits each wait that the filters keep: its thread, its clipped interval, and whether it is
    /// idle. Of a selection that is partly summed, that is a [share](Self::share_in_lanes) of them.
    pub(crate) fn for_each_wait(&self, mut visit: impl FnMut(ThreadId, Interval, WaitId, bool)) {
        let (schedule, range) = (&self.profile.schedule, self.range());
        for (thread, lane) in self.lanes() {
            for interval in lane.intervals(&range) {
                let Some(id) = interval.wait() else { continue };
                let wait = schedule.wait(id);
                if self.node_of(wait.stack.leaf_stack).is_some() {
                    visit(thread, interval.clipped(&range), id, is_idle(wait, &interval, lane));
                }
            }
        }
    }

    /// The share of the selected threads' time whose intervals were read, rather than summed.
    pub(crate) fn share_in_lanes(&self) -> f64 {
        let summed: u64 = self.lanes().map(|it| it.1.summed_time(&self.range())).sum();
        1.0 - summed as f64 / self.times().total().max(1) as f64
    }

    /// The periods of the time range in which each interval is known.
    pub(crate) fn periods_in_lanes(&self) -> Vec<Range<Nanos>> {
        self.profile.schedule.summed.as_ref().map_or(vec![self.range()], |it| it.windows.clone())
    }

    /// The statistics of each wait that occurs in the selection.
    pub(crate) fn waits(&self) -> Vec<WaitSummary<'p>> {
        let waits = &self.profile.schedule.waits;
        let mut sums = vec![[DurationStats::default(); 2]; waits.len()];
        self.for_each_wait(|_, interval, id, idle| {
            sums[id.index()][usize::from(idle)].add(DurationStats::of(interval.length()))
        });
        let summed = self.profile.schedule.summed.iter().flat_map(|it| &it.by_wait);
        for (&(id, _), &stats) in summed.filter(|it| self.scope.has_process(it.0.1)) {
            sums[id.index()][usize::from(waits[id.index()].reason.is_idle())].add(stats);
        }
        let both = |(wait, sums): (_, [DurationStats; 2])| {
            [false, true].map(|idle| WaitSummary { wait, idle, stats: sums[usize::from(idle)] })
        };
        waits.iter().zip(sums).flat_map(both).filter(|it| it.stats.count > 0).collect()
    }

    /// Sums waits by `key`, skipping those without one. Sorted by descending total time.
    pub(crate) fn waits_by<K: Copy + Ord + Hash>(
        &self,
        key: impl Fn(ThreadId, &Interval, &'p Wait, bool) -> Option<K>,
    ) -> Vec<(K, DurationStats)> {
        let mut sums = FxHashMap::<K, DurationStats>::default();
        self.for_each_wait(|thread, interval, id, idle| {
            if let Some(key) = key(thread, &interval, self.profile.schedule.wait(id), idle) {
                sums.entry(key).or_default().add(DurationStats::of(interval.length()));
            }
        });
        ranked(sums)
    }
}
