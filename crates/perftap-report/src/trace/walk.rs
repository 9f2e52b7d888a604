//! Replays one thread's calls. This is the only place where times are clipped, corrected for
//! overhead and attributed.

use std::ops::{AddAssign, Range};

use perftap_format::{Move, Nanos, ThreadId};

use crate::query::{Charge, Scope};
use crate::{Metric, Profile};

/// A thread's time is summed in windows of at least `MIN_WINDOW`, and in at most `MAX_WINDOWS` of
/// them.
const MIN_WINDOW: Nanos = 1_000_000;
const MAX_WINDOWS: u64 = 1000;

/// A duration, broken down into elapsed time, overhead and stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    /// Wall-clock time minus overhead and stalls.
    pub elapsed: Nanos,
    /// The on-CPU part of `elapsed`.
    pub application: Nanos,
    /// What the probes took.
    pub overhead: Nanos,
    /// The time in which the thread waited for perftap, or dropped events.
    pub stalled: Nanos,
}

impl AddAssign for Time {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.elapsed += other.elapsed;
        self.application += other.application;
        self.overhead += other.overhead;
        self.stalled += other.stalled;
    }
}

/// Receives a thread's calls, clipped to the selected time range. Every `enter` has a matching
/// `leave`.
pub(crate) trait Visitor {
    /// A call becomes visible: it `begins`, or it is already open when the selected range starts or
    /// a pause ends.
    fn enter(&mut self, time: Nanos, leaf_stack: u32, begins: bool);

    /// Time passes in the innermost call.
    fn spend(&mut self, period: Range<Nanos>, leaf_stack: u32, time: Time);

    /// The innermost call stops being visible. `ends` is true if it actually returned.
    fn leave(&mut self, time: Nanos, ends: bool);
}

struct Walker<'a, V> {
    visitor: &'a mut V,
    scope: &'a Scope,
    /// The leaf stacks of the open calls.
    open: Vec<u32>,
    time: Nanos,
    /// Whether the selected time range has begun.
    is_inside: bool,
    is_stalled: bool,
    is_off_cpu: bool,
    /// The cost of the probes that have run since `time`, in picoseconds.
    pending_overhead: u64,
}

pub(crate) fn walk(profile: &Profile, thread: ThreadId, scope: &Scope, visitor: &mut impl Visitor) {
    let trace = &profile.trace;
    let (open, time, is_inside, is_stalled, is_off_cpu, pending_overhead) = Default::default();
    let mut walker =
        Walker { visitor, scope, open, time, is_inside, is_stalled, is_off_cpu, pending_overhead };
    for record in &trace.threads[thread.index()] {
        for (time, change) in record.moves() {
            if matches!(change, Move::Enter(_) | Move::Leave | Move::Probe) {
                walker.pending_overhead =
                    walker.pending_overhead.saturating_add(record.probe_cost.into());
            }
            if change != Move::Probe && !walker.advance(time) {
                return;
            }
            match change {
                Move::Enter(stack) => walker.enter(trace.leaf_stacks.of(stack), true),
                Move::Rejoin(stack) => walker.enter(trace.leaf_stacks.of(stack), false),
                Move::Leave => walker.leave(true),
                Move::Cut => walker.cut(),
                Move::Probe => {}
                Move::Stall | Move::Resume => walker.is_stalled = change == Move::Stall,
                Move::Off | Move::On => walker.is_off_cpu = change == Move::Off,
            }
        }
    }
    walker.advance(profile.end_of(thread));
    walker.cut();
}

impl<V: Visitor> Walker<'_, V> {
    /// Attributes the time up to `until` to the innermost call. Returns false once the selected
    /// range has ended.
    #[inline(always)]
    fn advance(&mut self, until: Nanos) -> bool {
        let (start, end, scope) = (self.time, until.max(self.time), self.scope);
        let cost = self.pending_overhead / 1000;
        (self.time, self.pending_overhead) = (end, self.pending_overhead % 1000);
        if end < scope.from {
            return true;
        }
        if !std::mem::replace(&mut self.is_inside, true) {
            self.open
                .iter()
                .for_each(|&leaf_stack| self.visitor.enter(scope.from, leaf_stack, false));
        }
        if let Some(&leaf_stack) = self.open.last().filter(|_| end > start) {
            // A call that is shorter than the error in the probe cost still gets a nonzero time.
            let mut elapsed =
                if self.is_stalled { 0 } else { (end - start).saturating_sub(cost).max(1) };
            let period = start.max(scope.from)..end.min(scope.to);
            if period != (start..end) {
                elapsed = scope.clip(start, end, elapsed);
            }
            let application = if self.is_off_cpu { 0 } else { elapsed };
            let rest = (period.end - period.start).saturating_sub(elapsed);
            let (overhead, stalled) = if self.is_stalled { (0, rest) } else { (rest, 0) };
            self.visitor.spend(
                period,
                leaf_stack,
                Time { elapsed, application, overhead, stalled },
            );
        }
        if end >= scope.to {
            self.time = scope.to;
            self.cut();
        }
        end < scope.to
    }

    #[inline]
    fn enter(&mut self, leaf_stack: u32, begins: bool) {
        self.open.push(leaf_stack);
        if self.is_inside {
            self.visitor.enter(self.time, leaf_stack, begins);
        }
    }

    #[inline]
    fn leave(&mut self, ends: bool) {
        if self.open.pop().is_some() && self.is_inside {
            self.visitor.leave(self.time, ends);
        }
    }

    fn cut(&mut self) {
        (0..self.open.len()).for_each(|_| self.leave(false));
        self.is_stalled = false;
    }
}

/// Visits a metric's cost. There may be billions of calls, so they are summed by stack over short
/// windows.
pub(crate) fn charges(metric: Metric, profile: &Profile, scope: &Scope, visit: impl FnMut(Charge)) {
    let length = scope.to.min(profile.duration) - scope.from;
    let mut aggregator = WindowAggregator {
        visit,
        metric,
        thread: ThreadId(0),
        window: (length / MAX_WINDOWS).max(MIN_WINDOW),
        since: 0,
        indices: vec![0; profile.stacks.leaf_stacks.len()],
        sums: Vec::new(),
        total: Time::default(),
    };
    for thread in profile.trace.threads_in(scope) {
        (aggregator.thread, aggregator.since) = (thread, 0);
        walk(profile, thread, scope, &mut aggregator);
        aggregator.flush();
    }
    scope.traced_time.get_or_init(|| aggregator.total);
}

struct WindowAggregator<F> {
    visit: F,
    metric: Metric,
    thread: ThreadId,
    window: Nanos,
    since: Nanos,
    /// For each leaf stack, one more than its index in `sums`; 0 if it has none.
    indices: Vec<u32>,
    sums: Vec<Charge>,
    total: Time,
}

impl<F: FnMut(Charge)> WindowAggregator<F> {
    #[inline]
    fn add(
        &mut self,
        Range { start, end }: Range<Nanos>,
        leaf_stack: u32,
        weight: u64,
        count: u64,
    ) {
        if end - self.since > self.window {
            self.flush();
            self.since = start;
        }
        let index = &mut self.indices[leaf_stack as usize];
        if *index == 0 {
            let thread = self.thread;
            self.sums.push(Charge {
                time: start,
                length: 0,
                thread,
                node: leaf_stack,
                weight: 0,
                count: 0,
                sampled: true,
            });
            *index = self.sums.len() as u32;
        }
        let sum = &mut self.sums[*index as usize - 1];
        (sum.length, sum.weight, sum.count) =
            (end - sum.time, sum.weight + weight, sum.count + count);
    }

    fn flush(&mut self) {
        for sum in self.sums.drain(..) {
            self.indices[sum.node as usize] = 0;
            (self.visit)(sum);
        }
    }
}

impl<F: FnMut(Charge)> Visitor for WindowAggregator<F> {
    #[inline]
    fn enter(&mut self, time: Nanos, leaf_stack: u32, begins: bool) {
        if begins {
            self.add(time..time, leaf_stack, (self.metric == Metric::Calls).into(), 1);
        }
    }

    #[inline]
    fn spend(&mut self, period: Range<Nanos>, leaf_stack: u32, time: Time) {
        self.total += time;
        match self.metric {
            Metric::Elapsed => self.add(period, leaf_stack, time.elapsed, 0),
            Metric::Application => self.add(period, leaf_stack, time.application, 0),
            _ => {}
        }
    }

    fn leave(&mut self, _: Nanos, _: bool) {}
}

/// The total time in calls. It was cached when the selection was made, unless its metric is not a
/// traced one.
pub(crate) fn total_time(profile: &Profile, scope: &Scope) -> Time {
    if scope.traced_time.get().is_none() {
        charges(Metric::Calls, profile, scope, drop);
    }
    scope.traced_time.get().copied().unwrap_or_default()
}
