//! The samples of a recording. There may be hundreds of millions, so those that the file's index covers
//! stay in the file.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use perftap_format::index::{SampleChunk, SampleIndex, SampleSum};
use perftap_format::{
    Nanos, RecordPlace, RecordReader, Sample, StackId, ThreadId, contradicts_index, extract,
};

use super::{LeafStacks, RecordFile};

/// The samples of a recording, in the order of the file.
#[derive(Default)]
pub(crate) struct Samples {
    batches: Vec<Batch>,
    blocks: Vec<SampleBlock>,
    /// How many of the batches come before the blocks.
    batches_before: usize,
    pub(crate) file: Option<Arc<RecordFile>>,
    /// Samples without times. The id of each one's stack is replaced by its leaf stack index.
    sums: Vec<extract::SampleSum>,
    leaf_stacks: LeafStacks,
}

struct Batch {
    /// The times of its earliest and its latest point.
    period: RangeInclusive<Nanos>,
    /// Each sample's time since the start of the period, its thread and its leaf stack.
    points: Vec<(u32, ThreadId, u32)>,
    /// One for each point, or a single one that they all share.
    weights: Vec<u64>,
}

/// Chunks of the file, and the sums of their samples.
pub(crate) struct SampleBlock {
    chunks: Vec<(SampleChunk, RecordPlace)>,
    /// The times of its earliest and its latest sample.
    pub(crate) period: RangeInclusive<Nanos>,
    /// By leaf stack.
    pub(crate) stacks: Vec<SampleSum<u32>>,
    pub(crate) threads: Vec<SampleSum<ThreadId>>,
}

/// The parts of the index that a query takes in place of their samples.
#[derive(Clone, Copy)]
pub(crate) enum UseIndex {
    Never,
    /// Each block that lies in the period.
    Blocks,
    /// Each chunk that does, if its slices are no longer than this.
    Slices(Nanos),
}

impl SampleBlock {
    fn is_within(&self, period: &Range<Nanos>) -> bool {
        period.contains(self.period.start()) && period.contains(self.period.end())
    }
}

fn has_slices_within(chunk: &SampleChunk, period: &Range<Nanos>, max_length: Nanos) -> bool {
    period.contains(&chunk.first)
        && period.contains(&chunk.last)
        && chunk.slice_length() <= max_length
}

impl Samples {
    /// Adds samples, in batches whose times differ by what 32 bits hold.
    pub(crate) fn extend(&mut self, mut samples: &[Sample], all_leaf_stacks: &mut Vec<StackId>) {
        while let Some(first) = samples.first() {
            let (mut earliest, mut latest) = (first.time, first.time);
            let fits = |it: &&Sample| {
                let wider = (earliest.min(it.time), latest.max(it.time));
                let fits = wider.1 - wider.0 <= u32::MAX.into();
                if fits {
                    (earliest, latest) = wider;
                }
                fits
            };
            let batch;
            (batch, samples) = samples.split_at(samples.iter().take_while(fits).count());
            let point = |it: &Sample| {
                (
                    (it.time - earliest) as u32,
                    it.thread,
                    self.leaf_stacks.add(it.stack, all_leaf_stacks),
                )
            };
            let points = batch.iter().map(point).collect();
            let weigh_alike = batch.iter().all(|it| it.weight == first.weight);
            let weighed = if weigh_alike { &batch[..1] } else { batch };
            let weights = weighed.iter().map(|sample| sample.weight).collect();
            self.batches.push(Batch { period: earliest..=latest, points, weights });
        }
    }

    /// Adds a block, and returns the time of its latest sample.
    pub(crate) fn add_block(
        &mut self,
        SampleIndex { chunks, stacks, threads }: SampleIndex,
        places: Vec<RecordPlace>,
        all_leaf_stacks: &mut Vec<StackId>,
    ) -> Nanos {
        if self.blocks.is_empty() {
            self.batches_before = self.batches.len();
        }
        let first = chunks.iter().map(|it| it.first).min().unwrap_or(0);
        let last = chunks.iter().map(|it| it.last).max().unwrap_or(0);
        let by_leaf_stack = |SampleSum { id, count, weight }| SampleSum {
            id: self.leaf_stacks.add(id, all_leaf_stacks),
            count,
            weight,
        };
        let stacks = stacks.into_iter().map(by_leaf_stack).collect();
        let chunks = chunks.into_iter().zip(places).collect();
        self.blocks.push(SampleBlock { chunks, period: first..=last, stacks, threads });
        last
    }

    pub(crate) fn set_sums(
        &mut self,
        sums: Vec<extract::SampleSum>,
        all_leaf_stacks: &mut Vec<StackId>,
    ) {
        self.sums = sums;
        self.sums
            .iter_mut()
            .for_each(|it| it.stack.0 = self.leaf_stacks.add(it.stack, all_leaf_stacks));
    }

    /// Each sum's thread, leaf stack, weight and count. The methods below do not visit these.
    pub(crate) fn sums(&self) -> impl Iterator<Item = (ThreadId, u32, u64, u64)> {
        self.sums.iter().map(|it| (it.thread, it.stack.0, it.weight, it.count))
    }

    /// What [`UseIndex::Blocks`] leaves out.
    pub(crate) fn blocks_in(&self, period: Range<Nanos>) -> impl Iterator<Item = &SampleBlock> {
        self.blocks.iter().filter(move |it| it.is_within(&period))
    }

    /// What [`UseIndex::Slices`] leaves out.
    pub(crate) fn sliced_chunks_in(
        &self,
        period: Range<Nanos>,
        max_length: Nanos,
    ) -> impl Iterator<Item = &SampleChunk> {
        let chunks = self.blocks.iter().flat_map(|it| &it.chunks).map(|it| &it.0);
        chunks.filter(move |it| has_slices_within(it, &period, max_length))
    }

    /// Calls `visit` with the time, thread, leaf stack and weight of each sample in a period. The cost is
    /// proportional to their number, not to the total.
    #[inline]
    pub(crate) fn for_each_in(
        &self,
        period: Range<Nanos>,
        visit: impl FnMut(Nanos, ThreadId, u32, u64),
    ) {
        self.for_each_excluding(UseIndex::Never, period, visit);
    }

    /// The same, without the samples for which the caller takes the index.
    #[inline]
    pub(crate) fn for_each_excluding(
        &self,
        index: UseIndex,
        period: Range<Nanos>,
        mut visit: impl FnMut(Nanos, ThreadId, u32, u64),
    ) {
        let (before, after) = self.batches.split_at(self.batches_before);
        before.iter().for_each(|it| it.for_each_in(&period, &mut visit));
        if let Some(file) = &self.file {
            let read = |reader: &mut RecordReader, chunk: &&_| self.read(reader, chunk, &period);
            let visit_all = |_: &_, rows: Vec<Sample>| {
                rows.into_iter().for_each(|it| visit(it.time, it.thread, it.stack.0, it.weight))
            };
            if let Err(error) =
                file.read_each(&self.chunks_to_read(index, &period), read, visit_all)
            {
                file.note_failure(&error);
            }
        }
        after.iter().for_each(|it| it.for_each_in(&period, &mut visit));
    }

    fn chunks_to_read(
        &self,
        index: UseIndex,
        period: &Range<Nanos>,
    ) -> Vec<&(SampleChunk, RecordPlace)> {
        let overlaps = |first: Nanos, last: Nanos| first < period.end && last >= period.start;
        let blocks = self.blocks.iter().filter(|it| {
            overlaps(*it.period.start(), *it.period.end())
                && !(matches!(index, UseIndex::Blocks) && it.is_within(period))
        });
        let chunks = blocks.flat_map(|it| &it.chunks).filter(|(it, _)| {
            overlaps(it.first, it.last) && !matches!(index, UseIndex::Slices(length) if has_slices_within(it, period, length))
        });
        chunks.collect()
    }

    /// A chunk's samples in a period. The id of each one's stack is replaced by its leaf stack index.
    fn read(
        &self,
        reader: &mut RecordReader,
        (chunk, place): &(SampleChunk, RecordPlace),
        period: &Range<Nanos>,
    ) -> io::Result<Vec<Sample>> {
        let mut rows = Some(reader.samples(*place)?)
            .filter(|it| chunk.describes(it))
            .ok_or_else(contradicts_index)?;
        rows.retain(|it| period.contains(&it.time));
        for row in &mut rows {
            row.stack.0 = self.leaf_stacks.get(row.stack).ok_or_else(contradicts_index)?;
        }
        Ok(rows)
    }
}

impl Batch {
    #[inline]
    fn for_each_in(
        &self,
        period: &Range<Nanos>,
        visit: &mut impl FnMut(Nanos, ThreadId, u32, u64),
    ) {
        if *self.period.start() >= period.end || *self.period.end() < period.start {
            return;
        }
        let last = self.weights.len() - 1;
        for (index, &(offset, thread, leaf_stack)) in self.points.iter().enumerate() {
            let time = self.period.start() + u64::from(offset);
            if period.contains(&time) {
                visit(time, thread, leaf_stack, self.weights[index.min(last)]);
            }
        }
    }
}
