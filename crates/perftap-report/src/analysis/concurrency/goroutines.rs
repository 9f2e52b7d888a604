//! Sums the sampled waits of goroutines.

use perftap_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{DurationStats, Usage, ranked};
use crate::model::{FunctionKey, OwnPaths, ParkReason};
use crate::{Metric, Selection};

/// Where the program's goroutines are parked, and for what.
#[derive(Clone, Copy)]
pub(crate) struct Parked {
    pub(crate) reason: ParkReason,
    pub(crate) function: FunctionKey,
    pub(crate) time: Nanos,
    /// The mean number of goroutines.
    pub(crate) goroutines: f64,
}

/// The locks that goroutines wait for.
pub(super) struct GoroutineLock {
    /// The function in which they wait longest.
    pub(super) waiter: FunctionKey,
    pub(super) holder: Option<FunctionKey>,
    /// What they wait for, in words.
    pub(super) object: &'static str,
    /// The mean number that wait.
    pub(super) waiters: f64,
    /// The share of the time in which one waits.
    pub(super) contended_share: f64,
}

/// The wait in which the workers behind a full channel spend most of their time.
pub(super) struct SlowConsumer {
    /// The function that waits to send.
    pub(super) sender: FunctionKey,
    pub(super) function: FunctionKey,
    pub(super) reason: ParkReason,
    /// Its share of the workers' time.
    pub(super) share: f64,
}

/// A lock or a channel matters if this many goroutines wait for it on average.
pub(super) const MIN_WAITERS: f64 = 0.5;
/// A function that takes or releases a mutex holds it if goroutines are busy in it for this share of the time.
const MIN_HOLD_SHARE: f64 = 0.3;

impl Selection<'_> {
    /// `None` if few wait, beside those that run.
    pub(super) fn goroutine_lock(&self, usage: Usage) -> Option<GoroutineLock> {
        self.contended_mutex(usage).or_else(|| self.contended_channel())
    }

    /// A channel is a lock if goroutines wait to send in a function that also receives, and that one at
    /// a time is busy in. A pipeline's stage does so too, but never returns.
    fn contended_channel(&self) -> Option<GoroutineLock> {
        const BUSY: std::ops::Range<f64> = 0.7..1.1;
        let may_send = |it: &Parked| matches!(it.reason, ParkReason::Send | ParkReason::Select);
        let waiters = self.parked_goroutines().into_iter().filter(may_send);
        let mut waiters = waiters.filter(|it| it.goroutines >= 2.0 * MIN_WAITERS).peekable();
        waiters.peek()?;
        let (profile, mut paths) = (self.profile, OwnPaths::new(self.profile));
        let (mut busy, covered) = self.goroutine_stacks();
        busy.retain(|&stack, _| !ParkReason::of(profile, stack).is_of_channel());
        self.add_cpu_time(&mut busy);
        let wakers = profile.schedule.wakers.iter().map(|it| it.stack.leaf_stack);
        let receives = wakers.filter(|&it| profile.has_frame(it, &["runtime.chanrecv"]));
        let receives = Vec::from_iter(receives.map(|it| paths.of(it)));
        let lock = waiters.find(|&Parked { function, .. }| {
            let Some(release) = receives.iter().find(|it| it.has(function)) else { return false };
            let caller = release.functions().take_while(|&it| it != function).last();
            let (mut within, mut between) = (0, 0);
            for (&stack, &time) in &busy {
                let path = paths.of(stack);
                if path.has(function) {
                    within += time;
                } else if caller.is_some_and(|it| path.has(it)) {
                    between += time;
                }
            }
            between > 0 && BUSY.contains(&(within as f64 / covered))
        })?;
        let (waiter, waiters) = (lock.function, lock.goroutines);
        let (holder, object) = (Some(waiter), "a channel that serves as a lock");
        Some(GoroutineLock { waiter, holder, object, waiters, contended_share: 1.0 })
    }

    fn contended_mutex(&self, usage: Usage) -> Option<GoroutineLock> {
        let mut locks = self.parked_goroutines();
        locks.retain(|it| it.reason == ParkReason::Lock);
        let (waiter, waiters) =
            (locks.first()?.function, locks.iter().map(|it| it.goroutines).sum());
        if waiters < MIN_WAITERS.max(usage.target / 2.0) {
            return None;
        }
        let (stacks, covered) = self.goroutine_stacks();
        let is_lock = |it: &(u32, Nanos)| ParkReason::of(self.profile, it.0) == ParkReason::Lock;
        let (for_locks, others): (FxHashMap<_, _>, FxHashMap<_, _>) =
            stacks.into_iter().partition(is_lock);
        // A holder that waits on a channel, as in `io.Pipe`, is held up by the goroutine at its other end.
        let mut paths = OwnPaths::new(self.profile);
        let on_channels = others.iter().filter(|it| {
            ParkReason::of(self.profile, *it.0).is_of_channel() && paths.of(*it.0).has(waiter)
        });
        if on_channels.map(|it| *it.1 as f64).sum::<f64>() >= covered * MIN_HOLD_SHARE {
            return None;
        }
        let waits = &self.profile.schedule.goroutines.waits;
        let for_locks = waits.iter().filter(|it| {
            for_locks.contains_key(&it.leaf_stack) && self.scope.has_thread(it.thread)
        });
        let periods = FxHashSet::from_iter(for_locks.map(|it| (it.start, it.end)));
        let time: f64 = periods
            .into_iter()
            .map(|(start, end)| self.scope.clip(start, end, end - start) as f64)
            .sum();
        // A reading that takes only some of the goroutines often misses the few that wait.
        let is_partial = waits.iter().all(|it| it.time / 2 >= it.end - it.start);
        let contended_share = if is_partial { waiters } else { time / covered }.min(1.0);
        let holder =
            self.mutex_holder(locks.iter().map(|it| it.function), others, covered * MIN_HOLD_SHARE);
        Some(GoroutineLock { waiter, holder, object: "a mutex", waiters, contended_share })
    }

    /// Channels are not recorded, so the workers are the goroutines that do much of the work and do
    /// not wait to send. A heartbeat sleeps too, but does none.
    pub(super) fn slow_consumer(&self) -> Option<SlowConsumer> {
        const MIN_WORK_SHARE: f64 = 0.2;
        let parked = self.parked_goroutines();
        let sender = parked
            .iter()
            .find(|it| it.reason == ParkReason::Send && it.goroutines >= MIN_WAITERS)?;
        // For each entry function: its CPU time, and its time in each wait.
        let mut entries = FxHashMap::<_, (Nanos, Vec<_>)>::default();
        let mut paths = OwnPaths::new(self.profile);
        self.profile.samples.for_each_in(self.range(), |_, _, leaf_stack, weight| {
            paths
                .of(leaf_stack)
                .functions()
                .next()
                .into_iter()
                .for_each(|it| entries.entry(it).or_default().0 += weight);
        });
        for (stack, time) in self.goroutine_stacks().0 {
            let (path, reason) = (paths.of(stack), ParkReason::of(self.profile, stack));
            if let Some((entry, function)) = path.functions().next().zip(path.innermost()) {
                entries
                    .entry(entry)
                    .or_default()
                    .1
                    .push(((reason, function), DurationStats::of(time)));
            }
        }
        let min_work = entries.values().map(|it| it.0 as f64).sum::<f64>() * MIN_WORK_SHARE;
        let consumers = entries.into_values().filter(|it| it.0 as f64 >= min_work).filter_map(
            |(work, waits)| {
                let all = work + waits.iter().map(|it| it.1.time).sum::<Nanos>();
                let ((reason, function), longest) = *ranked(waits).first()?;
                let share = longest.time as f64 / all as f64;
                let is_slow =
                    matches!(reason, ParkReason::Sleep | ParkReason::Network) && share > 0.5;
                is_slow.then_some(SlowConsumer { sender: sender.function, function, reason, share })
            },
        );
        consumers.max_by(|a, b| a.share.total_cmp(&b.share))
    }

    /// Of the functions that wait for a mutex or wake a thread by an unlock, that in which goroutines run
    /// or are otherwise `parked` the longest.
    fn mutex_holder(
        &self,
        waiters: impl Iterator<Item = FunctionKey>,
        parked: FxHashMap<u32, Nanos>,
        min_time: f64,
    ) -> Option<FunctionKey> {
        let (profile, mut paths, mut busy) = (self.profile, OwnPaths::new(self.profile), parked);
        let unlocks = profile.schedule.wakers.iter().map(|it| it.stack).filter(|&it| {
            profile
                .sites(it)
                .any(|it| profile.code.function(it.function).name.ends_with("Mutex).Unlock"))
        });
        let mut times = FxHashMap::from_iter(
            waiters.chain(unlocks.filter_map(|it| it.function)).map(|it| (it, 0.0)),
        );
        self.add_cpu_time(&mut busy);
        for (leaf_stack, time) in busy {
            let function = paths.of(leaf_stack).functions().rfind(|it| times.contains_key(it));
            function.into_iter().for_each(|it| *times.entry(it).or_default() += time as f64);
        }
        times
            .into_iter()
            .filter(|it| it.1 >= min_time)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|it| it.0)
    }

    fn add_cpu_time(&self, by_leaf_stack: &mut FxHashMap<u32, Nanos>) {
        self.profile.samples.for_each_in(self.range(), |_, _, leaf_stack, weight| {
            *by_leaf_stack.entry(leaf_stack).or_default() += weight
        });
    }

    /// The time in each leaf stack that the filters keep, and the time that the readings cover.
    pub(crate) fn goroutine_stacks(&self) -> (FxHashMap<u32, Nanos>, f64) {
        let mut stacks = FxHashMap::<u32, Nanos>::default();
        Metric::Goroutines.charges(self.profile, &self.scope, |it| {
            if self.node_of(it.node).is_some() {
                *stacks.entry(it.node).or_default() += it.weight;
            }
        });
        let (mut covered, mut last) = (FxHashMap::<_, f64>::default(), None);
        for it in self.profile.schedule.goroutines.waits.iter() {
            if self.scope.has_thread(it.thread)
                && last.replace((it.thread, it.end)) != Some((it.thread, it.end))
            {
                *covered.entry(it.thread).or_default() +=
                    self.scope.clip(it.start, it.end, it.end - it.start) as f64;
            }
        }
        (stacks, covered.into_values().fold(1.0, f64::max))
    }

    /// The longest first. The runtime's own goroutines are left out.
    pub(crate) fn parked_goroutines(&self) -> Vec<Parked> {
        if self.profile.schedule.goroutines.waits.is_empty() {
            return Vec::new();
        }
        let ((stacks, covered), mut paths) = (self.goroutine_stacks(), OwnPaths::new(self.profile));
        let place = |(stack, time)| {
            let key = (ParkReason::of(self.profile, stack), paths.of(stack).innermost()?);
            Some((key, DurationStats::of(time)))
        };
        let parked = |((reason, function), DurationStats { time, .. })| Parked {
            reason,
            function,
            time,
            goroutines: time as f64 / covered,
        };
        ranked(stacks.into_iter().filter_map(place)).into_iter().map(parked).collect()
    }
}
