//! The sums of a block of samples.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Nanos, Sample, StackId, ThreadId};

/// About how many samples a slice of a chunk's time has.
const SLICE_ROWS: usize = 1024;

/// The index record of the chunks of samples since the previous one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleIndex {
    /// In the order of the file.
    pub chunks: Vec<SampleChunk>,
    /// Their samples by stack.
    pub stacks: Vec<SampleSum<StackId>>,
    /// The same samples by thread.
    pub threads: Vec<SampleSum<ThreadId>>,
}

/// When the samples of a chunk were taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampleChunk {
    /// The time of its earliest sample.
    pub first: Nanos,
    /// That of its latest.
    pub last: Nanos,
    /// The weight in equal slices of that time: in user code, in the kernel, and without frames.
    pub slices: Vec<[u64; 3]>,
}

/// The samples of one stack or thread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampleSum<Id> {
    /// The stack or the thread.
    pub id: Id,
    /// How many there are.
    pub count: u32,
    /// Their total weight.
    pub weight: u64,
}

impl SampleChunk {
    /// The length of a slice. The last may reach beyond the chunk's time.
    pub fn slice_length(&self) -> Nanos {
        (self.last - self.first) / self.slices.len() as u64 + 1
    }

    /// Whether these can be its samples.
    pub fn describes(&self, rows: &[Sample]) -> bool {
        let weight: u128 = self.slices.as_flattened().iter().map(|&it| u128::from(it)).sum();
        rows.iter().all(|it| (self.first..=self.last).contains(&it.time))
            && rows.iter().map(|it| u128::from(it.weight)).sum::<u128>() == weight
    }
}

/// Sums the samples of a block.
#[derive(Default)]
pub(super) struct SampleSummer {
    pub(super) rows: usize,
    chunks: Vec<SampleChunk>,
    stacks: FxHashMap<StackId, (u32, u64)>,
    threads: FxHashMap<ThreadId, (u32, u64)>,
    slices: usize,
}

impl SampleSummer {
    pub(super) fn add(&mut self, rows: &[Sample], is_in_kernel: impl Fn(StackId) -> bool) {
        let times = rows.iter().map(Sample::stored_time);
        let (first, last) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
        let slices = vec![[0; 3]; rows.len().div_ceil(SLICE_ROWS)];
        let mut chunk = SampleChunk { first, last, slices };
        let length = chunk.slice_length();
        for row in rows {
            let kind = if row.stack < StackId::FIRST { 2 } else { is_in_kernel(row.stack).into() };
            let slice = &mut chunk.slices[((row.stored_time() - first) / length) as usize][kind];
            *slice = slice.saturating_add(row.weight);
            let sums = [
                self.stacks.entry(row.stack).or_default(),
                self.threads.entry(row.thread).or_default(),
            ];
            for (count, weight) in sums {
                (*count, *weight) = (*count + 1, weight.saturating_add(row.weight));
            }
        }
        (self.rows, self.slices) = (self.rows + rows.len(), self.slices + chunk.slices.len());
        self.chunks.push(chunk);
    }

    /// How many sums its index record will have.
    pub(super) fn sums(&self) -> usize {
        self.stacks.len() + self.threads.len() + self.slices
    }

    pub(super) fn finish(self) -> SampleIndex {
        fn sorted<Id: Ord + Copy>(sums: FxHashMap<Id, (u32, u64)>) -> Vec<SampleSum<Id>> {
            let sum = |(id, (count, weight))| SampleSum { id, count, weight };
            let mut sums = Vec::from_iter(sums.into_iter().map(sum));
            sums.sort_unstable_by_key(|it| it.id);
            sums
        }
        SampleIndex {
            chunks: self.chunks,
            stacks: sorted(self.stacks),
            threads: sorted(self.threads),
        }
    }
}
