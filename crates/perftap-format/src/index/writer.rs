//! Decides which records are indexed, and where a block ends.

use std::mem::take;

use super::intervals::{IntervalDefinitions, IntervalSummer};
use super::samples::SampleSummer;
use super::{IndexRecord, RowKind};
use crate::{ModuleKind, Record, StackId};

/// A block ends with this many sums, however few rows it has, so that its index record fits a chunk.
const MAX_SUMS: usize = 150_000;

/// About how many bytes a call takes before compression.
const CALL_SIZE: usize = 4;

/// The sizes of blocks, in samples or intervals.
#[derive(Clone, Copy)]
pub struct IndexLimits {
    /// How many of each come before the first block. A reader keeps that many in memory with ease.
    pub unindexed: usize,
    /// The least for a block.
    pub block: usize,
    /// The least for each sum of a block of samples. It is four times as many for intervals, which take
    /// less space.
    pub per_sum: usize,
    /// The least for a [window](super::IntervalIndex::is_window).
    pub window: usize,
    /// The least bytes for a record of calls to get a chunk of its own. The records of the first
    /// `unindexed` calls get none.
    pub calls_size: usize,
}

impl Default for IndexLimits {
    fn default() -> Self {
        Self {
            unindexed: 1 << 20,
            block: 1 << 19,
            per_sum: 24,
            window: 25_000,
            calls_size: 4 << 10,
        }
    }
}

/// Sees every record of a recording, and makes its index records.
#[derive(Default)]
pub(crate) struct Indexer {
    limits: IndexLimits,
    /// By [`RowKind`].
    unindexed: [usize; 2],
    /// The bytes of all calls so far.
    calls_size: usize,
    samples: SampleSummer,
    intervals: IntervalSummer,
    is_window: bool,
    defined: IntervalDefinitions,
    /// Which modules, frames and stacks are the kernel's. A stack is if its leaf is.
    kernel: [BitVec; 3],
}

#[derive(Default)]
struct BitVec {
    words: Vec<u64>,
    length: usize,
}

impl BitVec {
    fn push(&mut self, bit: bool) {
        self.words.resize(self.length / 64 + 1, 0);
        self.words[self.length / 64] |= u64::from(bit) << (self.length % 64);
        self.length += 1;
    }

    fn has(&self, index: usize) -> bool {
        self.words.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }
}

impl Indexer {
    pub(crate) fn new(limits: IndexLimits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Returns the record that announces it, if it gets a chunk of its own.
    pub(crate) fn add(&mut self, record: &Record) -> Option<IndexRecord> {
        let [modules, frames, stacks] = &mut self.kernel;
        let mut is_indexed = |kind: RowKind, rows: usize| {
            let unindexed = &mut self.unindexed[kind as usize];
            let is_indexed = *unindexed >= self.limits.unindexed;
            *unindexed += if is_indexed { 0 } else { rows };
            is_indexed && rows > 0
        };
        match record {
            Record::Module(it) => modules.push(it.kind == ModuleKind::Kernel),
            Record::Frames(rows) => {
                rows.iter().for_each(|it| frames.push(modules.has(it.module.index())))
            }
            Record::Stacks(rows) => {
                rows.iter().for_each(|it| stacks.push(frames.has(it.frame.index())))
            }
            Record::Thread(it) => self.defined.processes.push(it.process),
            Record::Waits(rows) => {
                self.defined.categories.extend(rows.iter().map(|it| it.category))
            }
            Record::Samples(rows) if is_indexed(RowKind::Samples, rows.len()) => {
                self.samples.add(rows, |it| stacks.has(it.index() - StackId::FIRST.index()));
                return Some(IndexRecord::NextChunk(RowKind::Samples));
            }
            Record::Intervals(rows) if is_indexed(RowKind::Intervals, rows.len()) => {
                self.intervals.add(rows, &self.defined);
                return Some(IndexRecord::NextChunk(RowKind::Intervals));
            }
            Record::Calls(calls) => {
                let is_indexed = self.calls_size >= CALL_SIZE * self.limits.unindexed;
                self.calls_size += calls.size();
                if is_indexed && calls.size() >= self.limits.calls_size {
                    return Some(IndexRecord::NextCalls(calls.header()));
                }
            }
            _ => {}
        }
        None
    }

    /// Ends the block of this kind if it is large enough, or if it is the last.
    pub(crate) fn end_block(&mut self, kind: RowKind, is_last: bool) -> Option<IndexRecord> {
        let IndexLimits { block, per_sum, window, .. } = self.limits;
        let is_due =
            |rows, sums, min_rows| rows > 0 && (is_last || rows >= min_rows || sums >= MAX_SUMS);
        match kind {
            RowKind::Samples => {
                let (rows, sums) = (self.samples.rows, self.samples.sums());
                is_due(rows, sums, block.max(per_sum * sums))
                    .then(|| IndexRecord::Samples(take(&mut self.samples).finish()))
            }
            RowKind::Intervals => {
                let (rows, sums) = (self.intervals.rows, self.intervals.sums());
                let min_rows = if self.is_window { window } else { block.max(4 * per_sum * sums) };
                is_due(rows, sums, min_rows).then(|| {
                    let is_window = self.is_window;
                    self.is_window = !is_window;
                    IndexRecord::Intervals(take(&mut self.intervals).finish(is_window))
                })
            }
        }
    }
}
