//! Replays one thread's calls. This is the only place where times are clipped, corrected for
//! overhead and attributed.

use std::ops::Range;

use perftap_format::{Move, Nanos, ThreadId};

use super::Scope;
use crate::model::{CallTime, Profile, Trace};

/// Receives a thread's calls, clipped to the selected time range. Every `enter` has a matching
/// `leave`.
pub(crate) trait Visitor {
    /// A call becomes visible: it `begins`, or it is already open when the selected range starts or
    /// a pause ends.
    fn enter(&mut self, time: Nanos, leaf_stack: u32, begins: bool);

    /// Time passes in the innermost call.
    fn spend(&mut self, period: Range<Nanos>, leaf_stack: u32, time: CallTime);

    /// The innermost call stops being visible. `ends` is true if it actually returned.
    fn leave(&mut self, time: Nanos, ends: bool);
}

impl Trace {
    /// The threads of a scope that have calls.
    pub(crate) fn threads_in(&self, scope: &Scope) -> impl Iterator<Item = ThreadId> {
        let threads = (0..self.threads.len() as u32).map(ThreadId);
        threads.filter(|&it| scope.has_thread(it) && !self.threads[it.index()].is_empty())
    }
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
                CallTime { elapsed, application, overhead, stalled },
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
