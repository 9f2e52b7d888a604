//! Replays one thread's calls: the one place where times are cut, corrected and shared out.

use std::ops::{AddAssign, Range};

use perftap_format::{Move, Nanos, ThreadId};

use crate::query::{Charge, Scope};
use crate::{Metric, Profile};

/// A thread's time is summed in windows of this length, and there are this many at most.
const LEAST_WINDOW: Nanos = 1_000_000;
const MOST_WINDOWS: u64 = 1000;

/// A length of time, measured three ways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    /// By the clock, less the overhead and the stalls.
    pub elapsed: Nanos,
    /// The part of that on a core.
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

/// Is told what a thread does, as far as the chosen time has it. Each `enter` gets its `leave`.
pub(crate) trait Visitor {
    /// A call comes into sight: as it begins, or else because the chosen time does, or a pause ends.
    fn enter(&mut self, time: Nanos, tip: u32, begins: bool);

    /// Time passes in the innermost call.
    fn spend(&mut self, period: Range<Nanos>, tip: u32, time: Time);

    /// The innermost call goes out of sight, perhaps because it `ends`.
    fn leave(&mut self, time: Nanos, ends: bool);
}

struct Walker<'a, V> {
    visitor: &'a mut V,
    scope: &'a Scope,
    /// The tips of the open calls.
    open: Vec<u32>,
    time: Nanos,
    /// Whether the chosen time has begun.
    is_inside: bool,
    is_stalled: bool,
    is_off_core: bool,
    /// The cost of the probes that have run since `time`, in picoseconds.
    debt: u64,
}

pub(crate) fn walk(profile: &Profile, thread: ThreadId, scope: &Scope, visitor: &mut impl Visitor) {
    let trace = &profile.trace;
    let (open, time, is_inside, is_stalled, is_off_core, debt) = Default::default();
    let mut walker =
        Walker { visitor, scope, open, time, is_inside, is_stalled, is_off_core, debt };
    for record in &trace.threads[thread.index()] {
        for (time, change) in record.moves() {
            if matches!(change, Move::Enter(_) | Move::Leave | Move::Probe) {
                walker.debt = walker.debt.saturating_add(record.probe_cost.into());
            }
            if change != Move::Probe && !walker.pass(time) {
                return;
            }
            match change {
                Move::Enter(stack) => walker.enter(trace.tips.of(stack), true),
                Move::Rejoin(stack) => walker.enter(trace.tips.of(stack), false),
                Move::Leave => walker.leave(true),
                Move::Cut => walker.cut(),
                Move::Probe => {}
                Move::Stall | Move::Resume => walker.is_stalled = change == Move::Stall,
                Move::Off | Move::On => walker.is_off_core = change == Move::Off,
            }
        }
    }
    walker.pass(profile.end_of(thread));
    walker.cut();
}

impl<V: Visitor> Walker<'_, V> {
    /// Gives the time up to a move to the innermost call. Returns whether the chosen time goes on.
    #[inline(always)]
    fn pass(&mut self, until: Nanos) -> bool {
        let (start, end, scope) = (self.time, until.max(self.time), self.scope);
        let cost = self.debt / 1000;
        (self.time, self.debt) = (end, self.debt % 1000);
        if end < scope.from {
            return true;
        }
        if !std::mem::replace(&mut self.is_inside, true) {
            self.open.iter().for_each(|&tip| self.visitor.enter(scope.from, tip, false));
        }
        if let Some(&tip) = self.open.last().filter(|_| end > start) {
            // A call that is quicker than the error in the probes' cost still took some time.
            let mut elapsed =
                if self.is_stalled { 0 } else { (end - start).saturating_sub(cost).max(1) };
            let period = start.max(scope.from)..end.min(scope.to);
            if period != (start..end) {
                elapsed = scope.clip(start, end, elapsed);
            }
            let application = if self.is_off_core { 0 } else { elapsed };
            let rest = (period.end - period.start).saturating_sub(elapsed);
            let (overhead, stalled) = if self.is_stalled { (0, rest) } else { (rest, 0) };
            self.visitor.spend(period, tip, Time { elapsed, application, overhead, stalled });
        }
        if end >= scope.to {
            self.time = scope.to;
            self.cut();
        }
        end < scope.to
    }

    #[inline]
    fn enter(&mut self, tip: u32, begins: bool) {
        self.open.push(tip);
        if self.is_inside {
            self.visitor.enter(self.time, tip, begins);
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

/// Visits a metric's cost. There may be billions of calls, so those of a short window come as one sum
/// for each stack.
pub(crate) fn charges(metric: Metric, profile: &Profile, scope: &Scope, visit: impl FnMut(Charge)) {
    let length = scope.to.min(profile.duration) - scope.from;
    let mut summer = Summer {
        visit,
        metric,
        thread: ThreadId(0),
        window: (length / MOST_WINDOWS).max(LEAST_WINDOW),
        since: 0,
        places: vec![0; profile.stacks.tips.len()],
        sums: Vec::new(),
        total: Time::default(),
    };
    for thread in profile.trace.threads_in(scope) {
        (summer.thread, summer.since) = (thread, 0);
        walk(profile, thread, scope, &mut summer);
        summer.flush();
    }
    scope.traced_time.get_or_init(|| summer.total);
}

struct Summer<F> {
    visit: F,
    metric: Metric,
    thread: ThreadId,
    window: Nanos,
    since: Nanos,
    /// For each tip, one more than its index in `sums`; 0 if it has none.
    places: Vec<u32>,
    sums: Vec<Charge>,
    total: Time,
}

impl<F: FnMut(Charge)> Summer<F> {
    #[inline]
    fn add(&mut self, Range { start, end }: Range<Nanos>, tip: u32, weight: u64, count: u64) {
        if end - self.since > self.window {
            self.flush();
            self.since = start;
        }
        let place = &mut self.places[tip as usize];
        if *place == 0 {
            let thread = self.thread;
            self.sums.push(Charge {
                time: start,
                length: 0,
                thread,
                node: tip,
                weight: 0,
                count: 0,
                sampled: true,
            });
            *place = self.sums.len() as u32;
        }
        let sum = &mut self.sums[*place as usize - 1];
        (sum.length, sum.weight, sum.count) =
            (end - sum.time, sum.weight + weight, sum.count + count);
    }

    fn flush(&mut self) {
        for sum in self.sums.drain(..) {
            self.places[sum.node as usize] = 0;
            (self.visit)(sum);
        }
    }
}

impl<F: FnMut(Charge)> Visitor for Summer<F> {
    #[inline]
    fn enter(&mut self, time: Nanos, tip: u32, begins: bool) {
        if begins {
            self.add(time..time, tip, (self.metric == Metric::Calls).into(), 1);
        }
    }

    #[inline]
    fn spend(&mut self, period: Range<Nanos>, tip: u32, time: Time) {
        self.total += time;
        match self.metric {
            Metric::Elapsed => self.add(period, tip, time.elapsed, 0),
            Metric::Application => self.add(period, tip, time.application, 0),
            _ => {}
        }
    }

    fn leave(&mut self, _: Nanos, _: bool) {}
}

/// All time in calls. The walk that made a selection has added it up, unless the metric is not a
/// traced one.
pub(crate) fn total_time(profile: &Profile, scope: &Scope) -> Time {
    if scope.traced_time.get().is_none() {
        charges(Metric::Calls, profile, scope, drop);
    }
    scope.traced_time.get().copied().unwrap_or_default()
}
