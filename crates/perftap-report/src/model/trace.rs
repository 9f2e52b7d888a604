//! The calls of trace mode.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use perftap_format::calls::{CallIndex, CallState, CallVisitor, CallWalker};
use perftap_format::{Calls, CallsHeader, Nanos, RecordPlace, RecordReader, Skipped, ThreadId};

use super::{CallCounter, LeafStacks, RecordFile};

/// The calls of a recording, with an index. They are decoded by each query that needs more than that.
#[derive(Default)]
pub struct Trace {
    /// The functions that were selected, and could not be traced.
    pub skipped: Vec<Skipped>,
    /// Each thread's records, in order.
    pub(crate) threads: Vec<Vec<(CallsHeader, StoredMoves)>>,
    /// Its stacks are leaf stacks.
    pub(crate) index: CallIndex,
    pub(crate) leaf_stacks: LeafStacks,
    pub(crate) counters: Vec<CallCounter>,
    pub(crate) file: Option<Arc<RecordFile>>,
}

pub(crate) enum StoredMoves {
    InMemory(Box<Calls>),
    InFile(RecordPlace),
}

impl StoredMoves {
    pub(crate) fn read<'a>(
        (header, moves): &'a (CallsHeader, Self),
        file: Option<&mut RecordReader>,
    ) -> io::Result<Cow<'a, Calls>> {
        match (moves, file) {
            (Self::InMemory(calls), _) => Ok(Cow::Borrowed(calls)),
            (Self::InFile(place), Some(file)) => file.calls(*header, *place).map(Cow::Owned),
            (Self::InFile(_), None) => unreachable!("only a file has places"),
        }
    }
}

impl Trace {
    pub(crate) fn add(&mut self, header: CallsHeader, moves: StoredMoves) {
        let thread = header.thread.index();
        self.threads.resize_with(self.threads.len().max(thread + 1), Vec::new);
        self.threads[thread].push((header, moves));
    }

    pub(crate) fn thread_count(&self) -> u64 {
        self.threads.len() as u64
    }

    /// What one probe cost, in picoseconds: the median over the threads.
    pub fn probe_cost(&self) -> u32 {
        let last = self.threads.iter().filter_map(|it| it.last());
        let mut costs: Vec<u32> = last.map(|it| it.0.probe_cost).filter(|&cost| cost > 0).collect();
        costs.sort_unstable();
        costs.get(costs.len() / 2).copied().unwrap_or(0)
    }

    /// A thread's records from the last checkpoint before a time.
    pub(crate) fn records_from(&self, thread: ThreadId, time: Nanos) -> Range<usize> {
        self.index.threads[thread.index()].record_before(time)..self.threads[thread.index()].len()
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
        let all = &self.threads[thread.index()];
        let state = self.index.threads[thread.index()].state_before(records.start);
        let mut walker = CallWalker::new(visitor, state, period);
        if self.replay(&all[records.clone()], &mut walker) && records.end == all.len() {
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
        let (records, index) = (&self.threads[thread.index()], &self.index.threads[thread.index()]);
        let blocks = &index.blocks;
        let first = blocks.partition_point(|it| it.period.end < period.start);
        let end = blocks.partition_point(|it| it.period.start <= period.end).max(first);
        // Such a call begins or ends only in a block that gets shallower than all nearer ones.
        let mut is_needed = vec![true; blocks.len()];
        let mut mark = |outwards: &mut dyn Iterator<Item = usize>| {
            outwards.fold(usize::MAX, |depth, number| {
                is_needed[number] = blocks[number].min_depth < depth;
                depth.min(blocks[number].min_depth)
            })
        };
        mark(&mut (0..first).rev());
        mark(&mut (end..blocks.len()));
        let mut walker = CallWalker::new(visitor, CallState::default(), 0..Nanos::MAX);
        for (block, is_needed) in blocks.iter().zip(is_needed) {
            if !is_needed && block.records.end < records.len() {
                index.skip(block, &mut walker);
            } else if !self.replay(&records[block.records.clone()], &mut walker) {
                return;
            }
        }
        walker.finish(thread_end);
    }

    /// Returns false if the walk has ended before the records do.
    fn replay(
        &self,
        records: &[(CallsHeader, StoredMoves)],
        walker: &mut CallWalker<impl CallVisitor>,
    ) -> bool {
        let mut reader = self.file.as_ref().map(|it| it.reader());
        records.iter().all(|record| match StoredMoves::read(record, reader.as_mut()) {
            Ok(calls) => walker.replay(&calls, |stack| self.leaf_stacks.get(stack)),
            Err(error) => {
                self.file.iter().for_each(|it| it.note_failure(&error));
                walker.finish(0);
                false
            }
        })
    }
}
