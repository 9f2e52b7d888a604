//! Aggregates the waits (off-CPU intervals) of a selection.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::Range;

use perftap_format::{Nanos, ThreadId, WaitId, WakerId};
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

/// One wait of a thread, or several that the kernel has summed. They are clipped to the time range.
pub(crate) struct ThreadWait {
    pub(crate) thread: ThreadId,
    pub(crate) id: WaitId,
    pub(crate) stats: DurationStats,
    pub(crate) waker: Option<WakerId>,
    pub(crate) ends_after_range: bool,
    pub(crate) is_idle: bool,
}

impl<'p> Selection<'p> {
    /// Visits the waits that the filters keep, thread by thread. If some are taken from the file's index,
    /// that is only a [share](Self::read_share) of them.
    pub(crate) fn for_each_wait(&self, mut visit: impl FnMut(ThreadWait)) {
        let (schedule, range) = (&self.profile.schedule, self.range());
        let kept = |id| Some(schedule.wait(id)).filter(|it| self.has_wait(it));
        for (thread, lane) in self.lanes() {
            for interval in lane.intervals(&range) {
                let Some((id, wait)) = interval.wait().and_then(|id| Some((id, kept(id)?))) else {
                    continue;
                };
                let (stats, is_idle) = (
                    DurationStats::of(interval.clipped(&range).length()),
                    is_idle(wait, &interval, lane),
                );
                visit(ThreadWait {
                    thread,
                    id,
                    stats,
                    waker: interval.waker,
                    ends_after_range: interval.end > range.end,
                    is_idle,
                });
            }
            for (_, it) in schedule.summed_waits_in(thread, range.clone()) {
                let Some(wait) = kept(it.wait) else { continue };
                let stats =
                    DurationStats { count: it.count.into(), time: it.time, longest: it.longest };
                visit(ThreadWait {
                    thread,
                    id: it.wait,
                    stats,
                    waker: it.waker,
                    ends_after_range: false,
                    is_idle: wait.reason.is_idle(),
                });
            }
        }
    }

    fn has_wait(&self, wait: &Wait) -> bool {
        self.scope.has_wait(wait) && self.node_of(wait.stack.leaf_stack).is_some()
    }

    /// The periods of a thread's waits that the filters keep, as far as they overlap a time range. A sum
    /// of short waits counts as one.
    pub fn wait_periods(
        &self,
        thread: ThreadId,
        range: Range<Nanos>,
    ) -> impl Iterator<Item = Range<Nanos>> {
        let schedule = &self.profile.schedule;
        let single = schedule
            .lane(thread)
            .intervals(&range)
            .filter_map(|it| Some((it.start..it.end, it.wait()?)));
        let summed = schedule.summed_waits_in(thread, range).map(|(period, it)| (period, it.wait));
        single.chain(summed).filter(|it| self.has_wait(schedule.wait(it.1))).map(|it| it.0)
    }

    /// The statistics of each wait that occurs in the selection.
    pub(crate) fn waits(&self) -> Vec<WaitSummary<'p>> {
        let waits = &self.profile.schedule.waits;
        let mut sums = vec![[DurationStats::default(); 2]; waits.len()];
        self.for_each_wait(|it| sums[it.id.index()][usize::from(it.is_idle)].add(it.stats));
        let summed = self.profile.schedule.indexed.iter().flat_map(|it| &it.by_wait);
        for (&(id, _), &stats) in summed.filter(|it| self.scope.has_process(it.0.1)) {
            sums[id.index()][usize::from(waits[id.index()].reason.is_idle())].add(stats);
        }
        let both = |(wait, sums): (_, [DurationStats; 2])| {
            [false, true].map(|idle| WaitSummary { wait, idle, stats: sums[usize::from(idle)] })
        };
        waits.iter().zip(sums).flat_map(both).filter(|it| it.stats.time > 0).collect()
    }

    /// Sums waits by `key`, skipping those without one. Sorted by descending total time.
    pub(crate) fn waits_by<K: Copy + Ord + Hash>(
        &self,
        key: impl Fn(&ThreadWait, &'p Wait) -> Option<K>,
    ) -> Vec<(K, DurationStats)> {
        let mut sums = FxHashMap::<K, DurationStats>::default();
        self.for_each_wait(|it| {
            if let Some(key) = key(&it, self.profile.schedule.wait(it.id)) {
                sums.entry(key).or_default().add(it.stats);
            }
        });
        ranked(sums)
    }
}
