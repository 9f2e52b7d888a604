//! Replays one thread's calls. This is the only place where times are clipped, corrected for
//! overhead and attributed.

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

use crate::{Calls, Move, Nanos, StackId};

/// A duration, broken down into elapsed time, overhead and stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallTime {
    /// Wall-clock time minus overhead and stalls.
    pub elapsed: Nanos,
    /// The on-CPU part of `elapsed`.
    pub application: Nanos,
    /// What the probes took.
    pub overhead: Nanos,
    /// The time in which the thread waited for perftap, or dropped events.
    pub stalled: Nanos,
}

impl AddAssign for CallTime {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.elapsed += other.elapsed;
        self.application += other.application;
        self.overhead += other.overhead;
        self.stalled += other.stalled;
    }
}

/// Receives a thread's calls, clipped to the selected time range. Every `enter` has a matching
/// `leave`. A stack is the number that the walk's caller gives it.
pub trait CallVisitor {
    /// A call becomes visible: it `begins`, or it is already open when the selected range starts or
    /// a pause ends.
    fn enter(&mut self, time: Nanos, stack: u32, begins: bool);

    /// Time passes in the innermost call.
    fn spend(&mut self, period: Range<Nanos>, stack: u32, time: CallTime);

    /// The innermost call stops being visible. `ends` is true if it actually returned.
    fn leave(&mut self, time: Nanos, ends: bool);
}

/// Where a thread is after some of its moves. A walk can go on from here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallState {
    /// The stacks of the open calls.
    pub(super) open: Vec<u32>,
    pub(super) time: Nanos,
    is_stalled: bool,
    is_off_cpu: bool,
    /// The cost of the probes that have run since `time`, in picoseconds.
    pending_overhead: u64,
}

/// Takes a thread's records in order, and tells a visitor of the calls in a period.
pub struct CallWalker<'a, V> {
    visitor: &'a mut V,
    pub(super) state: CallState,
    period: Range<Nanos>,
    /// Whether the visitor knows of the open calls.
    is_inside: bool,
}

impl<'a, V: CallVisitor> CallWalker<'a, V> {
    /// Begins at a checkpoint.
    pub fn new(visitor: &'a mut V, state: CallState, period: Range<Nanos>) -> Self {
        Self { visitor, state, period, is_inside: false }
    }

    /// Goes on with a visitor that has seen all earlier moves.
    pub(super) fn inside(visitor: &'a mut V, state: CallState) -> Self {
        Self { visitor, state, period: 0..Nanos::MAX, is_inside: true }
    }

    /// Returns false once the period has ended. Like any damage, a stack without a number ends the record.
    #[inline(always)]
    pub fn replay(
        &mut self,
        record: &Calls,
        mut number_of: impl FnMut(StackId) -> Option<u32>,
    ) -> bool {
        for (time, change) in record.moves() {
            if matches!(change, Move::Enter(_) | Move::Leave | Move::Probe) {
                let pending = &mut self.state.pending_overhead;
                *pending = pending.saturating_add(record.probe_cost.into());
            }
            if change != Move::Probe && !self.advance(time) {
                return false;
            }
            match change {
                Move::Enter(stack) | Move::Rejoin(stack) => {
                    let Some(number) = number_of(stack) else { break };
                    self.enter(number, matches!(change, Move::Enter(_)))
                }
                Move::Leave => self.leave(true),
                Move::Cut => self.cut(),
                Move::Probe => {}
                Move::Stall | Move::Resume => self.state.is_stalled = change == Move::Stall,
                Move::Off | Move::On => self.state.is_off_cpu = change == Move::Off,
            }
        }
        true
    }

    /// Goes on after a block without replaying it. The visitor sees only the calls that are open at
    /// its start or its end, and the block's time as that of the innermost call that lasts throughout.
    pub(super) fn skip(
        &mut self,
        start: Nanos,
        min_depth: usize,
        total: CallTime,
        after: CallState,
    ) {
        self.advance(start);
        (min_depth..self.state.open.len()).for_each(|_| self.leave(false));
        if let Some(&stack) = self.state.open.last() {
            self.visitor.spend(start..after.time, stack, total);
        }
        after.open[min_depth..].iter().for_each(|&it| self.visitor.enter(after.time, it, false));
        self.state = after;
    }

    /// Ends the open calls, at a time or at the last move, whichever is later.
    pub fn finish(&mut self, end: Nanos) {
        self.advance(end);
        self.cut();
    }

    /// Attributes the time up to `until` to the innermost call. Returns false once the selected
    /// range has ended.
    #[inline(always)]
    fn advance(&mut self, until: Nanos) -> bool {
        let (start, end) = (self.state.time, until.max(self.state.time));
        let Range { start: from, end: to } = self.period;
        let cost = self.state.pending_overhead / 1000;
        (self.state.time, self.state.pending_overhead) = (end, self.state.pending_overhead % 1000);
        if end < from {
            return true;
        }
        if !std::mem::replace(&mut self.is_inside, true) {
            self.state.open.iter().for_each(|&stack| self.visitor.enter(from, stack, false));
        }
        if let Some(&stack) = self.state.open.last().filter(|_| end > start) {
            // A call that is shorter than the error in the probe cost still gets a nonzero time.
            let mut elapsed =
                if self.state.is_stalled { 0 } else { (end - start).saturating_sub(cost).max(1) };
            let period = start.max(from)..end.min(to);
            if period != (start..end) {
                elapsed = share_within(from..to, start..end, elapsed);
            }
            let application = if self.state.is_off_cpu { 0 } else { elapsed };
            let rest = (period.end - period.start).saturating_sub(elapsed);
            let (overhead, stalled) = if self.state.is_stalled { (0, rest) } else { (rest, 0) };
            self.visitor.spend(period, stack, CallTime { elapsed, application, overhead, stalled });
        }
        if end >= to {
            self.state.time = to;
            self.cut();
        }
        end < to
    }

    #[inline(always)]
    fn enter(&mut self, stack: u32, begins: bool) {
        self.state.open.push(stack);
        if self.is_inside {
            self.visitor.enter(self.state.time, stack, begins);
        }
    }

    #[inline(always)]
    fn leave(&mut self, ends: bool) {
        if self.state.open.pop().is_some() && self.is_inside {
            self.visitor.leave(self.state.time, ends);
        }
    }

    fn cut(&mut self) {
        (0..self.state.open.len()).for_each(|_| self.leave(false));
        self.state.is_stalled = false;
    }
}

/// The part of a weight, spread evenly over a period that is not empty, that falls in a range.
pub fn share_within(range: Range<Nanos>, Range { start, end }: Range<Nanos>, weight: u64) -> u64 {
    let before = |time: Nanos| {
        u128::from(weight) * u128::from(time.clamp(start, end) - start) / u128::from(end - start)
    };
    (before(range.end) - before(range.start)) as u64
}
