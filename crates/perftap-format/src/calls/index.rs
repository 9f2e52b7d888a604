//! The index of a trace: checkpoints from which a replay can begin, and the sums between them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::histogram::MAX_BUCKET;
use super::walk::{CallState, CallTime, CallVisitor, CallWalker};
use crate::{Nanos, StackId};

/// The index of all calls of a recording. Its stacks are ids, until a reader
/// [renumbers](Self::renumber_stacks) them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallIndex {
    /// By thread id.
    pub threads: Vec<ThreadCallIndex>,
    /// The calls of each traced frame, in all threads.
    pub distributions: Vec<CallDistribution>,
}

/// The index of one thread's records, which it counts from 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadCallIndex {
    /// The state before some of the records, each with the record's number.
    pub(super) checkpoints: Vec<(usize, CallState)>,
    /// They cover all records, and each but the first begins at a checkpoint.
    pub blocks: Vec<CallBlock>,
}

/// Consecutive records of one thread, summed by stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallBlock {
    /// Their numbers.
    pub records: Range<usize>,
    /// From the last move before them to their last.
    pub period: Range<Nanos>,
    /// The size of their moves in bytes.
    pub size: usize,
    /// How many calls are open throughout.
    pub min_depth: usize,
    /// The time in any call.
    pub total: CallTime,
    /// Each stack that is entered or takes time.
    pub stacks: Vec<(u32, StackSums)>,
}

/// A stack's calls, and its own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StackSums {
    /// How many began.
    pub calls: u64,
    /// See [`CallTime`].
    pub elapsed: Nanos,
    /// See [`CallTime`].
    pub application: Nanos,
}

/// The inclusive times of the calls of one frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallDistribution {
    /// One of the stacks that end in it.
    pub stack: u32,
    /// How many began.
    pub calls: u64,
    /// Their total time on a CPU.
    pub application: Nanos,
    /// The [buckets](super::Histogram::buckets) of the elapsed times of those whose entry and exit were
    /// both seen.
    pub elapsed: Vec<(u32, u64)>,
    /// The longest of those.
    pub longest: Nanos,
}

impl CallIndex {
    /// Replaces each stack's id by a number of the reader's own.
    pub fn renumber_stacks(&mut self, mut number: impl FnMut(StackId) -> u32) {
        for thread in &mut self.threads {
            let summed = thread.blocks.iter_mut().flat_map(|it| &mut it.stacks).map(|it| &mut it.0);
            let open = thread.checkpoints.iter_mut().flat_map(|it| &mut it.1.open);
            summed.chain(open).for_each(|it| *it = number(StackId(*it)));
        }
        self.distributions.iter_mut().for_each(|it| it.stack = number(StackId(it.stack)));
    }

    /// Whether it is consistent, and has only stack ids below `stacks`. `threads` has each thread's number
    /// of records, and the time of its latest move.
    pub(crate) fn is_valid(&self, threads: &[(usize, Nanos)], stacks: u32) -> bool {
        let blocks = self.threads.iter().flat_map(|it| &it.blocks);
        let is_valid = |it: &CallDistribution| {
            it.stack < stacks
                && it.elapsed.iter().all(|bucket| bucket.0 <= MAX_BUCKET)
                && total(it.elapsed.iter().map(|bucket| bucket.1)) <= it.calls.into()
        };
        self.threads.len() == threads.len()
            && self.threads.iter().zip(threads).all(|(it, &seen)| it.is_valid(seen, stacks))
            && self.distributions.iter().all(is_valid)
            && total(self.distributions.iter().map(|it| it.calls))
                == total(blocks.flat_map(|it| &it.stacks).map(|it| it.1.calls))
    }
}

impl ThreadCallIndex {
    /// The state before a record that has a checkpoint, or before the first.
    pub fn state_before(&self, record: usize) -> CallState {
        self.checkpoint(record).cloned().unwrap_or_default()
    }

    /// The number of the record at the last checkpoint before a time.
    pub fn record_before(&self, time: Nanos) -> usize {
        let earlier = self.checkpoints.partition_point(|it| it.1.time < time);
        earlier.checked_sub(1).map_or(0, |it| self.checkpoints[it].0)
    }

    /// Has a walker go on after a block that is not the last, without replaying it.
    pub fn skip(&self, block: &CallBlock, walker: &mut CallWalker<impl CallVisitor>) {
        let after = self.state_before(block.records.end);
        walker.skip(block.period.start, block.min_depth, block.total, after);
    }

    fn checkpoint(&self, record: usize) -> Option<&CallState> {
        let found = self.checkpoints.binary_search_by_key(&record, |it| it.0);
        found.ok().map(|it| &self.checkpoints[it].1)
    }

    fn is_valid(&self, (records, latest): (usize, Nanos), stacks: u32) -> bool {
        let is_in_range = |(record, state): &(usize, CallState)| {
            *record < records && state.time <= latest && state.open.iter().all(|&it| it < stacks)
        };
        let meets = |before: &CallBlock, after: &CallBlock| {
            let fits = |it: &CallState| {
                [before.period.end, after.period.start] == [it.time; 2]
                    && before.min_depth.max(after.min_depth) <= it.open.len()
            };
            before.records.end == after.records.start
                && self.checkpoint(after.records.start).is_some_and(fits)
        };
        let first = self.blocks.first().map_or(0, |it| it.records.start);
        self.checkpoints.iter().all(is_in_range)
            && self.checkpoints.is_sorted_by(|a, b| a.0 < b.0 && a.1.time <= b.1.time)
            && (first..self.blocks.last().map_or(0, |it| it.records.end)) == (0..records)
            && self.blocks.is_sorted_by(meets)
            && self.blocks.iter().all(|it| it.period.end <= latest && it.is_valid(stacks))
    }
}

impl CallBlock {
    fn is_valid(&self, stacks: u32) -> bool {
        let CallTime { elapsed, application, overhead, stalled } = self.total;
        let sum = |of: fn(&StackSums) -> u64| total(self.stacks.iter().map(|it| of(&it.1)));
        let length = self.period.end.checked_sub(self.period.start);
        self.records.start <= self.records.end
            && self.size <= self.records.len().saturating_mul(crate::chunk::MAX_SIZE)
            && length.is_some_and(|it| total([elapsed, overhead, stalled]) <= it.into())
            && self.stacks.iter().all(|(id, it)| *id < stacks && it.application <= it.elapsed)
            && sum(|it| it.calls) <= self.size as u128
            && sum(|it| it.elapsed) == elapsed.into()
            && sum(|it| it.application) == application.into()
    }
}

fn total(values: impl IntoIterator<Item = u64>) -> u128 {
    values.into_iter().map(u128::from).sum()
}
