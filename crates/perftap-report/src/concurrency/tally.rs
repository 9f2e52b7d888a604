//! Sums over the waits of a selection.

use std::cmp::Reverse;
use std::hash::Hash;

use perftap_format::{Nanos, ThreadId, WaitId};
use rustc_hash::FxHashMap;

use crate::Selection;
use crate::model::{Interval, Lane, Purpose, Wait};

/// How often and how long something was waited for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    pub(crate) time: Nanos,
    pub(crate) longest: Nanos,
}

impl Tally {
    pub(crate) fn of(time: Nanos) -> Self {
        Self { count: 1, time, longest: time }
    }

    /// Nothing keeps spans and transfers from overlapping, so their sums have no bound.
    pub(crate) fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
    }

    pub(crate) fn mean(&self) -> Nanos {
        self.time / self.count.max(1)
    }
}

/// Adds up the tallies of each key. The longest time comes first.
pub(crate) fn ranked<K: Copy + Ord + Hash>(
    parts: impl IntoIterator<Item = (K, Tally)>,
) -> Vec<(K, Tally)> {
    let mut sums = FxHashMap::<K, Tally>::default();
    parts.into_iter().for_each(|(key, part)| sums.entry(key).or_default().add(part));
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|&(key, tally)| (Reverse(tally.time), key));
    sums
}

/// The idle, or the other, occurrences of one wait.
#[derive(Clone, Copy)]
pub(crate) struct Waited<'p> {
    pub(crate) wait: &'p Wait,
    pub(crate) idle: bool,
    pub(crate) tally: Tally,
}

/// Whether a thread had nothing to do. That goes for any wait which began before the attach and
/// fills the recording, such as a read of the terminal, except one for a lock: that is a deadlock.
pub(super) fn is_idle(wait: &Wait, interval: &Interval, lane: &Lane) -> bool {
    let fills = || interval.length() >= (lane.life().end - lane.life().start) / 10 * 9;
    wait.purpose.is_idle()
        || (interval.began_earlier
            && !matches!(wait.purpose, Purpose::Lock | Purpose::Core)
            && fills())
}

impl<'p> Selection<'p> {
    /// Visits each wait that the filters keep: its thread, its clipped interval, and whether it is idle.
    pub(crate) fn for_each_wait(&self, mut visit: impl FnMut(ThreadId, Interval, WaitId, bool)) {
        let (schedule, range) = (&self.profile.schedule, self.range());
        for (thread, lane) in self.lanes() {
            for interval in lane.intervals(&range) {
                let Some(id) = interval.wait() else { continue };
                let wait = schedule.wait(id);
                if self.node_of(wait.place.tip).is_some() {
                    visit(thread, interval.clipped(&range), id, is_idle(wait, &interval, lane));
                }
            }
        }
    }

    /// The sums of each wait that occurs.
    pub(crate) fn waits(&self) -> Vec<Waited<'p>> {
        let waits = &self.profile.schedule.waits;
        let mut sums = vec![[Tally::default(); 2]; waits.len()];
        self.for_each_wait(|_, interval, id, idle| {
            sums[id.index()][usize::from(idle)].add(Tally::of(interval.length()))
        });
        let both = |(wait, sums): (_, [Tally; 2])| {
            [false, true].map(|idle| Waited { wait, idle, tally: sums[usize::from(idle)] })
        };
        waits.iter().zip(sums).flat_map(both).filter(|it| it.tally.count > 0).collect()
    }

    /// The sums of the waits that have a key, by key, the longest first.
    pub(crate) fn waits_by<K: Copy + Ord + Hash>(
        &self,
        key: impl Fn(ThreadId, &Interval, &'p Wait, bool) -> Option<K>,
    ) -> Vec<(K, Tally)> {
        let mut sums = FxHashMap::<K, Tally>::default();
        self.for_each_wait(|thread, interval, id, idle| {
            if let Some(key) = key(thread, &interval, self.profile.schedule.wait(id), idle) {
                sums.entry(key).or_default().add(Tally::of(interval.length()));
            }
        });
        ranked(sums)
    }
}
