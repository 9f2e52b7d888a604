//! The calls of trace mode.

mod index;
mod walk;

use std::borrow::Cow;
use std::ops::{AddAssign, Range};
use std::sync::Arc;

use perftap_format::{Calls, Nanos, RecordPlace, Skipped, ThreadId};

pub(crate) use self::index::{CallDistribution, TraceIndexer};
pub(crate) use self::walk::CallVisitor;
use self::walk::{CallState, CallWalker};
use super::{CallCounter, LeafStacks, RecordFile};

/// The calls of a recording, with an index. They are decoded by each query that needs more than that.
#[derive(Default)]
pub struct Trace {
    /// The functions that were selected, and could not be traced.
    pub skipped: Vec<Skipped>,
    pub(crate) threads: Vec<ThreadCalls>,
    pub(crate) leaf_stacks: LeafStacks,
    pub(crate) counters: Vec<CallCounter>,
    /// The calls of each traced frame, in all threads.
    pub(crate) distributions: Vec<CallDistribution>,
    pub(crate) file: Option<Arc<RecordFile>>,
}

#[derive(Default)]
pub(crate) struct ThreadCalls {
    /// In order.
    pub(crate) records: Vec<CallRecord>,
    /// The state before some of the records, each with the record's index.
    checkpoints: Vec<(usize, CallState)>,
    /// They cover all records, and each begins at a checkpoint.
    pub(crate) blocks: Vec<CallBlock>,
}

pub(crate) struct CallRecord {
    pub(crate) end: Nanos,
    pub(crate) dropped: u64,
    probe_cost: u32,
    moves: StoredMoves,
}

enum StoredMoves {
    InMemory(Box<Calls>),
    InFile(RecordPlace),
}

/// Consecutive records of one thread, summed by stack.
#[derive(Default)]
pub(crate) struct CallBlock {
    pub(crate) records: Range<usize>,
    /// From the last move before them to their last.
    pub(crate) period: Range<Nanos>,
    /// The size of their moves in bytes.
    pub(crate) size: usize,
    /// How many calls are open throughout.
    min_depth: usize,
    pub(crate) total: CallTime,
    pub(crate) stacks: Vec<(u32, StackSums)>,
}

/// A leaf stack's calls, and its own time.
#[derive(Clone, Copy, Default)]
pub(crate) struct StackSums {
    pub(crate) calls: u64,
    pub(crate) elapsed: Nanos,
    pub(crate) application: Nanos,
}

impl ThreadCalls {
    /// The state before a record that has a checkpoint, or before the first.
    fn state_before(&self, record: usize) -> CallState {
        let checkpoint = self.checkpoints.binary_search_by_key(&record, |it| it.0);
        checkpoint.map(|it| self.checkpoints[it].1.clone()).unwrap_or_default()
    }

    /// The records from the last checkpoint before a time.
    pub(crate) fn records_from(&self, time: Nanos) -> Range<usize> {
        let earlier = self.checkpoints.partition_point(|it| it.1.time < time);
        earlier.checked_sub(1).map_or(0, |it| self.checkpoints[it].0)..self.records.len()
    }
}

impl Trace {
    pub(crate) fn thread_count(&self) -> u64 {
        self.threads.len() as u64
    }

    /// What one probe cost, in picoseconds: the median over the threads.
    pub fn probe_cost(&self) -> u32 {
        let last = self.threads.iter().filter_map(|it| it.records.last());
        let mut costs: Vec<u32> = last.map(|it| it.probe_cost).filter(|&cost| cost > 0).collect();
        costs.sort_unstable();
        costs.get(costs.len() / 2).copied().unwrap_or(0)
    }

    /// Replays the part of some records that is in a period. They begin at a checkpoint. If they are
    /// the thread's last, its open calls end at `thread_end`.
    pub(crate) fn walk(
        &self,
        (thread, thread_end): (ThreadId, Nanos),
        records: Range<usize>,
        period: Range<Nanos>,
        visitor: &mut impl CallVisitor,
    ) {
        let calls = &self.threads[thread.index()];
        let state = calls.state_before(records.start);
        let mut walker = CallWalker { visitor, state, period, is_inside: false };
        if self.replay(&calls.records[records.clone()], &mut walker)
            && records.end == calls.records.len()
        {
            walker.finish(thread_end);
        }
    }

    /// Visits, whole, each of a thread's calls that reaches into a period. What else it visits may be
    /// cut short, or stand for many calls.
    pub(crate) fn walk_around(
        &self,
        (thread, thread_end): (ThreadId, Nanos),
        period: Range<Nanos>,
        visitor: &mut impl CallVisitor,
    ) {
        let calls = &self.threads[thread.index()];
        let first = calls.blocks.partition_point(|it| it.period.end < period.start);
        let end = calls.blocks.partition_point(|it| it.period.start <= period.end).max(first);
        // Such a call begins or ends only in a block that gets shallower than all nearer ones.
        let mut is_needed = vec![true; calls.blocks.len()];
        let mut mark = |outwards: &mut dyn Iterator<Item = usize>| {
            outwards.fold(usize::MAX, |depth, index| {
                is_needed[index] = calls.blocks[index].min_depth < depth;
                depth.min(calls.blocks[index].min_depth)
            })
        };
        mark(&mut (0..first).rev());
        mark(&mut (end..calls.blocks.len()));
        let state = CallState::default();
        let mut walker = CallWalker { visitor, state, period: 0..Nanos::MAX, is_inside: false };
        for (block, is_needed) in calls.blocks.iter().zip(is_needed) {
            if !is_needed && block.records.end < calls.records.len() {
                walker.skip(block, calls.state_before(block.records.end));
            } else if !self.replay(&calls.records[block.records.clone()], &mut walker) {
                return;
            }
        }
        walker.finish(thread_end);
    }

    /// Returns false if the walk has ended before the records do.
    fn replay(&self, records: &[CallRecord], walker: &mut CallWalker<impl CallVisitor>) -> bool {
        let mut reader = self.file.as_ref().map(|it| it.reader());
        records.iter().all(|record| {
            let moves = match (&record.moves, &mut reader) {
                (StoredMoves::InMemory(moves), _) => Ok(Cow::Borrowed(&**moves)),
                (StoredMoves::InFile(place), Some(file)) => file.calls(*place).map(Cow::Owned),
                (StoredMoves::InFile(_), None) => unreachable!("only a file has places"),
            };
            match moves {
                Ok(moves) => walker.replay(&moves, |stack| self.leaf_stacks.of(stack)),
                Err(error) => {
                    self.file.iter().for_each(|it| it.note_failure(&error));
                    walker.finish(walker.state.time);
                    false
                }
            }
        })
    }
}

/// A duration, broken down into elapsed time, overhead and stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
