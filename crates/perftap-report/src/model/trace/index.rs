//! Indexes and sums a trace's calls as they are loaded, so that most queries replay only a few.

use std::cell::Cell;
use std::ops::Range;

use perftap_format::{Calls, Nanos, RecordPlace, StackId, StackNode};
use rustc_hash::FxHashMap;

use super::walk::{CallState, CallVisitor, CallWalker};
use super::{CallBlock, CallRecord, CallTime, StackSums, StoredMoves, ThreadCalls, Trace};
use crate::model::Histogram;

/// The least bytes of moves between two checkpoints, and for each open call that one stores.
const CHECKPOINT_SPACING: usize = 32 << 10;
const BYTES_PER_OPEN_CALL: usize = 64;
/// The least bytes of moves for each stack of a block. It is less for a block of over `LONG_BLOCK`.
const BYTES_PER_STACK: [usize; 2] = [1024, 128];
const LONG_BLOCK: Nanos = 100_000_000;

/// The inclusive times of the calls of one function.
#[derive(Default)]
pub(crate) struct CallDistribution {
    /// One of its leaf stacks.
    pub(crate) leaf_stack: u32,
    pub(crate) calls: u64,
    pub(crate) application: Nanos,
    /// The elapsed times of those whose entry and exit were both seen.
    pub(crate) elapsed: Histogram,
    pub(crate) longest: Nanos,
}

#[derive(Default)]
pub(crate) struct TraceIndexer {
    threads: Vec<ThreadIndexer>,
    /// By leaf stack.
    stacks: Vec<StackEntry>,
    /// The index in `distributions` for each frame's id.
    by_frame: FxHashMap<u32, u32>,
    distributions: Vec<CallDistribution>,
    /// The leaf stacks that have sums from the present record.
    touched: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct StackEntry {
    sums: StackSums,
    /// Its index in `distributions`, plus one.
    distribution: u32,
    is_touched: bool,
}

#[derive(Default)]
struct ThreadIndexer {
    state: CallState,
    open: Vec<OpenCall>,
    /// The thread's elapsed and application time so far.
    clocks: (Nanos, Nanos),
    since_checkpoint: usize,
    block: CallBlock,
    block_stacks: FxHashMap<u32, StackSums>,
}

struct OpenCall {
    distribution: u32,
    begins: bool,
    clocks: (Nanos, Nanos),
}

/// Visits one record.
struct RecordIndexer<'a> {
    index: &'a mut TraceIndexer,
    thread: &'a mut ThreadIndexer,
    stacks: &'a [StackNode],
    /// The stack of the call that is being entered.
    entered: &'a Cell<StackId>,
}

impl TraceIndexer {
    /// Adds a record to a trace. With a `place`, a large one is not kept.
    pub(crate) fn add(
        &mut self,
        (calls, place): (Calls, Option<RecordPlace>),
        trace: &mut Trace,
        (stacks, all_leaf_stacks): (&[StackNode], &mut Vec<StackId>),
    ) {
        let number = calls.thread.index();
        self.threads.resize_with(self.threads.len().max(number + 1), Default::default);
        trace.threads.resize_with(self.threads.len(), Default::default);
        let (mut thread, stored) =
            (std::mem::take(&mut self.threads[number]), &mut trace.threads[number]);
        thread.begin_record(stored);

        let (state, entered) = (std::mem::take(&mut thread.state), &Cell::new(StackId::WHOLE));
        let visitor = &mut RecordIndexer { index: self, thread: &mut thread, stacks, entered };
        let mut walker = CallWalker { visitor, state, period: 0..Nanos::MAX, is_inside: true };
        walker.replay(&calls, |stack| {
            entered.set(stack);
            trace.leaf_stacks.add(stack, all_leaf_stacks)
        });
        thread.state = walker.state;

        for leaf_stack in self.touched.drain(..) {
            let entry = &mut self.stacks[leaf_stack as usize];
            let (new, sums) = (
                std::mem::take(&mut entry.sums),
                thread.block_stacks.entry(leaf_stack).or_default(),
            );
            entry.is_touched = false;
            (sums.calls, sums.elapsed) = (sums.calls + new.calls, sums.elapsed + new.elapsed);
            sums.application += new.application;
        }
        thread.since_checkpoint += calls.size();
        thread.block.size += calls.size();
        self.threads[number] = thread;
        let (end, dropped, probe_cost) = (calls.end(), calls.dropped, calls.probe_cost);
        let moves = match place.filter(|_| calls.is_large()) {
            Some(place) => StoredMoves::InFile(place),
            None => StoredMoves::InMemory(Box::new(calls)),
        };
        stored.records.push(CallRecord { end, dropped, probe_cost, moves });
    }

    pub(crate) fn finish(self, trace: &mut Trace) {
        for (mut thread, stored) in self.threads.into_iter().zip(&mut trace.threads) {
            thread.end_block(stored);
        }
        trace.distributions = self.distributions;
    }

    #[inline]
    fn sums(&mut self, leaf_stack: u32) -> &mut StackSums {
        let entry = &mut self.stacks[leaf_stack as usize];
        if !std::mem::replace(&mut entry.is_touched, true) {
            self.touched.push(leaf_stack);
        }
        &mut entry.sums
    }

    #[cold]
    fn add_stack(&mut self, leaf_stack: u32, frame: u32) -> u32 {
        let distribution = *self.by_frame.entry(frame).or_insert_with(|| {
            self.distributions.push(CallDistribution { leaf_stack, ..Default::default() });
            self.distributions.len() as u32
        });
        self.stacks.resize(self.stacks.len().max(leaf_stack as usize + 1), StackEntry::default());
        self.stacks[leaf_stack as usize].distribution = distribution;
        distribution
    }
}

impl ThreadIndexer {
    fn begin_record(&mut self, stored: &mut ThreadCalls) {
        if self.since_checkpoint < CHECKPOINT_SPACING.max(BYTES_PER_OPEN_CALL * self.open.len()) {
            return;
        }
        self.since_checkpoint = 0;
        stored.checkpoints.push((stored.records.len(), self.state.clone()));
        let is_long = self.state.time - self.block.period.start > LONG_BLOCK;
        if self.block.size >= BYTES_PER_STACK[usize::from(is_long)] * self.block_stacks.len() {
            self.end_block(stored);
        }
    }

    fn end_block(&mut self, stored: &mut ThreadCalls) {
        let (record, time) = (stored.records.len(), self.state.time);
        let next = CallBlock {
            records: record..record,
            period: time..time,
            min_depth: self.open.len(),
            ..Default::default()
        };
        let mut block = std::mem::replace(&mut self.block, next);
        (block.records.end, block.period.end) = (record, time);
        block.stacks = self.block_stacks.drain().collect();
        stored.blocks.push(block);
    }
}

impl CallVisitor for RecordIndexer<'_> {
    #[inline(always)]
    fn enter(&mut self, _: Nanos, leaf_stack: u32, begins: bool) {
        let distribution = match self.index.stacks.get(leaf_stack as usize) {
            Some(entry) if entry.distribution > 0 => entry.distribution,
            _ => self.index.add_stack(leaf_stack, self.frame_of_new_stack()),
        };
        self.index.sums(leaf_stack).calls += u64::from(begins);
        self.index.distributions[distribution as usize - 1].calls += u64::from(begins);
        self.thread.open.push(OpenCall { distribution, begins, clocks: self.thread.clocks });
    }

    #[inline(always)]
    fn spend(&mut self, _: Range<Nanos>, leaf_stack: u32, time: CallTime) {
        let (sums, clocks) = (self.index.sums(leaf_stack), &mut self.thread.clocks);
        (sums.elapsed, sums.application) =
            (sums.elapsed + time.elapsed, sums.application + time.application);
        *clocks = (clocks.0 + time.elapsed, clocks.1 + time.application);
        self.thread.block.total += time;
    }

    #[inline(always)]
    fn leave(&mut self, _: Nanos, ends: bool) {
        let Some(OpenCall { distribution, begins, clocks }) = self.thread.open.pop() else {
            return;
        };
        let (all, now) =
            (&mut self.index.distributions[distribution as usize - 1], self.thread.clocks);
        self.thread.block.min_depth = self.thread.block.min_depth.min(self.thread.open.len());
        all.application = all.application.saturating_add(now.1 - clocks.1);
        if begins && ends {
            all.elapsed.add(now.0 - clocks.0);
            all.longest = all.longest.max(now.0 - clocks.0);
        }
    }
}

impl RecordIndexer<'_> {
    /// The two roots have no frame.
    fn frame_of_new_stack(&self) -> u32 {
        let row = self.entered.get().0.checked_sub(StackId::FIRST.0);
        row.map_or(u32::MAX, |row| self.stacks[row as usize].frame.0)
    }
}
