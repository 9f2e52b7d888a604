//! Compact storage for samples: there may be tens of millions.

use std::ops::{Range, RangeInclusive};

use perftap_format::extract::SampleSum;
use perftap_format::{Nanos, Sample, StackId, ThreadId};

use super::LeafStacks;

/// The samples of a recording, in the order of the file.
#[derive(Default)]
pub(crate) struct Samples {
    batches: Vec<Batch>,
    /// Samples without times. The id of each one's stack is replaced by its leaf stack index.
    sums: Vec<SampleSum>,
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

    pub(crate) fn set_sums(&mut self, sums: Vec<SampleSum>, all_leaf_stacks: &mut Vec<StackId>) {
        self.sums = sums;
        self.sums
            .iter_mut()
            .for_each(|it| it.stack.0 = self.leaf_stacks.add(it.stack, all_leaf_stacks));
    }

    /// Each sum's thread, leaf stack, weight and count. The methods below do not visit these.
    pub(crate) fn sums(&self) -> impl Iterator<Item = (ThreadId, u32, u64, u64)> {
        self.sums.iter().map(|it| (it.thread, it.stack.0, it.weight, it.count))
    }

    /// Calls `visit` with each sample's time, thread, leaf stack and weight.
    pub(crate) fn for_each(&self, visit: impl FnMut(Nanos, ThreadId, u32, u64)) {
        self.for_each_in(0..Nanos::MAX, visit);
    }

    /// Like `for_each`, for the samples in a period. The cost is proportional to their number, not
    /// to the total.
    #[inline]
    pub(crate) fn for_each_in(
        &self,
        period: Range<Nanos>,
        mut visit: impl FnMut(Nanos, ThreadId, u32, u64),
    ) {
        let overlaps =
            |it: &&Batch| *it.period.start() < period.end && *it.period.end() >= period.start;
        for batch in self.batches.iter().filter(overlaps) {
            let last = batch.weights.len() - 1;
            for (index, &(offset, thread, leaf_stack)) in batch.points.iter().enumerate() {
                let time = batch.period.start() + u64::from(offset);
                if period.contains(&time) {
                    visit(time, thread, leaf_stack, batch.weights[index.min(last)]);
                }
            }
        }
    }
}
