//! Samples, kept small: there may be tens of millions.

use perftap_format::{Nanos, Sample, StackId, ThreadId};

/// The samples of a recording, in the order of the file.
#[derive(Default)]
pub(crate) struct Samples {
    batches: Vec<Batch>,
    /// The stacks that samples and waits end in. Most stacks are only callers, so sums that are indexed by
    /// these fit the processor's cache.
    pub(super) tips: Vec<StackId>,
    /// For each stack, its index among the tips plus one; 0 if it is none.
    tip_of: Vec<u32>,
}

struct Batch {
    /// Each sample's time, thread and tip.
    points: Vec<(Nanos, ThreadId, u32)>,
    /// One for each point, or a single one that they all share.
    weights: Vec<u64>,
}

impl Samples {
    /// Adds samples.
    pub(super) fn extend(&mut self, samples: &[Sample]) {
        let Some(first) = samples.first() else { return };
        let weights = match samples.iter().all(|sample| sample.weight == first.weight) {
            true => vec![first.weight],
            false => samples.iter().map(|sample| sample.weight).collect(),
        };
        let points = samples.iter().map(|it| (it.time, it.thread, self.tip(it.stack))).collect();
        self.batches.push(Batch { points, weights });
    }

    /// A stack's index among the tips, which it joins if it is new.
    #[inline]
    pub(crate) fn tip(&mut self, stack: StackId) -> u32 {
        if self.tip_of.len() <= stack.index() {
            self.tip_of.resize(stack.index() + 1, 0);
        }
        let tip = &mut self.tip_of[stack.index()];
        if *tip == 0 {
            self.tips.push(stack);
            *tip = self.tips.len() as u32;
        }
        *tip - 1
    }

    /// Calls `visit` with each sample's time, thread, tip and weight.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Nanos, ThreadId, u32, u64)) {
        for batch in &self.batches {
            let last = batch.weights.len() - 1;
            for (index, &(time, thread, tip)) in batch.points.iter().enumerate() {
                visit(time, thread, tip, batch.weights[index.min(last)]);
            }
        }
    }
}
