//! Replays one thread's calls. This is the only place where times are clipped, corrected for
//! overhead and attributed.

use std::ops::Range;

use perftap_format::{Calls, Move, Nanos, StackId};

use super::{CallBlock, CallTime};
use crate::model::interval::share_within;

/// Receives a thread's calls, clipped to the selected time range. Every `enter` has a matching
/// `leave`.
pub(crate) trait CallVisitor {
    /// A call becomes visible: it `begins`, or it is already open when the selected range starts or
    /// a pause ends.
    fn enter(&mut self, time: Nanos, leaf_stack: u32, begins: bool);

    /// Time passes in the innermost call.
    fn spend(&mut self, period: Range<Nanos>, leaf_stack: u32, time: CallTime);

    /// The innermost call stops being visible. `ends` is true if it actually returned.
    fn leave(&mut self, time: Nanos, ends: bool);
}

/// Where a thread is after some of its moves. A walk can go on from here.
#[derive(Clone, Default)]
pub(super) struct CallState {
    /// The leaf stacks of the open calls.
    pub(super) open: Vec<u32>,
    pub(super) time: Nanos,
    is_stalled: bool,
    is_off_cpu: bool,
    /// The cost of the probes that have run since `time`, in picoseconds.
    pending_overhead: u64,
}

pub(super) struct CallWalker<'a, V> {
    pub(super) visitor: &'a mut V,
    pub(super) state: CallState,
    pub(super) period: Range<Nanos>,
    /// Whether the visitor knows of the open calls.
    pub(super) is_inside: bool,
}

impl<V: CallVisitor> CallWalker<'_, V> {
    /// Returns false once the period has ended.
    #[inline]
    pub(super) fn replay(
        &mut self,
        record: &Calls,
        mut leaf_stack: impl FnMut(StackId) -> u32,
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
                Move::Enter(stack) => self.enter(leaf_stack(stack), true),
                Move::Rejoin(stack) => self.enter(leaf_stack(stack), false),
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
    pub(super) fn skip(&mut self, block: &CallBlock, after: CallState) {
        self.advance(block.period.start);
        (block.min_depth..self.state.open.len()).for_each(|_| self.leave(false));
        if let Some(&leaf_stack) = self.state.open.last() {
            self.visitor.spend(block.period.clone(), leaf_stack, block.total);
        }
        after.open[block.min_depth..]
            .iter()
            .for_each(|&it| self.visitor.enter(after.time, it, false));
        self.state = after;
    }

    /// The open calls end with the thread.
    pub(super) fn finish(&mut self, end: Nanos) {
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
            self.state
                .open
                .iter()
                .for_each(|&leaf_stack| self.visitor.enter(from, leaf_stack, false));
        }
        if let Some(&leaf_stack) = self.state.open.last().filter(|_| end > start) {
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
            self.visitor.spend(
                period,
                leaf_stack,
                CallTime { elapsed, application, overhead, stalled },
            );
        }
        if end >= to {
            self.state.time = to;
            self.cut();
        }
        end < to
    }

    #[inline]
    fn enter(&mut self, leaf_stack: u32, begins: bool) {
        self.state.open.push(leaf_stack);
        if self.is_inside {
            self.visitor.enter(self.state.time, leaf_stack, begins);
        }
    }

    #[inline]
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
