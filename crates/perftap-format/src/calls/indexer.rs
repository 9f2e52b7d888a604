//! Builds the index of a trace, in one replay of all its calls.

use std::mem::{replace, take};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::histogram::Histogram;
use super::index::{CallBlock, CallDistribution, CallIndex, StackSums, ThreadCallIndex};
use super::walk::{CallState, CallTime, CallVisitor, CallWalker};
use crate::{Calls, Nanos, StackId, StackNode};

/// The least bytes of moves between two checkpoints, and for each open call that one stores.
const CHECKPOINT_SPACING: usize = 32 << 10;
const BYTES_PER_OPEN_CALL: usize = 64;
/// The least bytes of moves for each stack of a block. It is less for a block of over `LONG_BLOCK`.
const BYTES_PER_STACK: [usize; 2] = [1024, 128];
const LONG_BLOCK: Nanos = 100_000_000;

/// Takes each thread's records in order.
#[derive(Default)]
pub struct CallIndexer {
    threads: Vec<ThreadIndexer>,
    /// By id.
    stacks: Vec<StackEntry>,
    /// The index in `distributions` for each frame's id.
    by_frame: FxHashMap<u32, u32>,
    distributions: Vec<(CallDistribution, Histogram)>,
    /// The stacks that have sums from the present record.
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
    index: ThreadCallIndex,
    records: usize,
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
    all: &'a mut CallIndexer,
    thread: ThreadIndexer,
    nodes: &'a [StackNode],
}

impl CallIndexer {
    /// `nodes` are the recording's stacks so far. A record ends at a stack that is not among them.
    pub fn add(&mut self, calls: &Calls, nodes: &[StackNode]) {
        let number = calls.thread.index();
        self.threads.resize_with(self.threads.len().max(number + 1), Default::default);
        let stacks = StackId::FIRST.index() + nodes.len();
        self.stacks.resize(stacks, StackEntry::default());
        let mut thread = take(&mut self.threads[number]);
        thread.begin_record();

        let state = take(&mut thread.state);
        let mut visitor = RecordIndexer { all: self, thread, nodes };
        let mut walker = CallWalker::inside(&mut visitor, state);
        walker.replay(calls, |stack| (stack.index() < stacks).then_some(stack.0));
        let state = walker.state;
        let mut thread = ThreadIndexer { state, ..visitor.thread };

        for stack in self.touched.drain(..) {
            let entry = &mut self.stacks[stack as usize];
            let (new, sums) =
                (take(&mut entry.sums), thread.block_stacks.entry(stack).or_default());
            entry.is_touched = false;
            (sums.calls, sums.elapsed) = (sums.calls + new.calls, sums.elapsed + new.elapsed);
            sums.application += new.application;
        }
        thread.records += 1;
        thread.since_checkpoint += calls.size();
        thread.block.size += calls.size();
        self.threads[number] = thread;
    }

    /// The index of all that it has taken.
    pub fn finish(self) -> CallIndex {
        let of_thread = |mut it: ThreadIndexer| {
            it.end_block();
            it.index
        };
        let of_frame = |(it, times): (CallDistribution, Histogram)| CallDistribution {
            elapsed: times.buckets().collect(),
            ..it
        };
        CallIndex {
            threads: self.threads.into_iter().map(of_thread).collect(),
            distributions: self.distributions.into_iter().map(of_frame).collect(),
        }
    }

    #[inline(always)]
    fn touch(&mut self, stack: u32) -> &mut StackEntry {
        let entry = &mut self.stacks[stack as usize];
        if !replace(&mut entry.is_touched, true) {
            self.touched.push(stack);
        }
        entry
    }

    #[cold]
    fn add_stack(&mut self, stack: u32, nodes: &[StackNode]) -> u32 {
        // The two roots have no frame.
        let row = stack.checked_sub(StackId::FIRST.0);
        let frame = row.map_or(u32::MAX, |row| nodes[row as usize].frame.0);
        let distribution = *self.by_frame.entry(frame).or_insert_with(|| {
            let new = CallDistribution { stack, ..Default::default() };
            self.distributions.push((new, Histogram::default()));
            self.distributions.len() as u32
        });
        self.stacks[stack as usize].distribution = distribution;
        distribution
    }
}

impl ThreadIndexer {
    fn begin_record(&mut self) {
        if self.since_checkpoint < CHECKPOINT_SPACING.max(BYTES_PER_OPEN_CALL * self.open.len()) {
            return;
        }
        self.since_checkpoint = 0;
        self.index.checkpoints.push((self.records, self.state.clone()));
        let is_long = self.state.time - self.block.period.start > LONG_BLOCK;
        if self.block.size >= BYTES_PER_STACK[usize::from(is_long)] * self.block_stacks.len() {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        let (record, time) = (self.records, self.state.time);
        let next = CallBlock {
            records: record..record,
            period: time..time,
            min_depth: self.open.len(),
            ..Default::default()
        };
        let mut block = replace(&mut self.block, next);
        (block.records.end, block.period.end) = (record, time);
        block.stacks = self.block_stacks.drain().collect();
        block.stacks.sort_unstable_by_key(|it| it.0);
        self.index.blocks.push(block);
    }
}

impl CallVisitor for RecordIndexer<'_> {
    #[inline(always)]
    fn enter(&mut self, _: Nanos, stack: u32, begins: bool) {
        let entry = self.all.touch(stack);
        entry.sums.calls += u64::from(begins);
        let distribution = match entry.distribution {
            0 => self.all.add_stack(stack, self.nodes),
            known => known,
        };
        self.all.distributions[distribution as usize - 1].0.calls += u64::from(begins);
        self.thread.open.push(OpenCall { distribution, begins, clocks: self.thread.clocks });
    }

    #[inline(always)]
    fn spend(&mut self, _: Range<Nanos>, stack: u32, time: CallTime) {
        let (sums, clocks) = (&mut self.all.touch(stack).sums, &mut self.thread.clocks);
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
        let ((all, times), now) =
            (&mut self.all.distributions[distribution as usize - 1], self.thread.clocks);
        self.thread.block.min_depth = self.thread.block.min_depth.min(self.thread.open.len());
        all.application = all.application.saturating_add(now.1 - clocks.1);
        if begins && ends {
            times.add(now.0 - clocks.0);
            all.longest = all.longest.max(now.0 - clocks.0);
        }
    }
}
