//! Samples, kept small: there may be tens of millions.

use perftap_format::{Nanos, Sample, StackId, ThreadId};

/// The samples of a recording, in the order of the file.
#[derive(Default)]
pub(crate) struct Samples {
    batches: Vec<Batch>,
}

struct Batch {
    points: Vec<(Nanos, ThreadId, StackId)>,
    /// One for each point, or a single one that they all share.
    weights: Vec<u64>,
}

impl Samples {
    pub(crate) fn extend(&mut self, samples: &[Sample]) {
        let Some(first) = samples.first() else { return };
        let weights = match samples.iter().all(|sample| sample.weight == first.weight) {
            true => vec![first.weight],
            false => samples.iter().map(|sample| sample.weight).collect(),
        };
        let points = samples.iter().map(|it| (it.time, it.thread, it.stack)).collect();
        self.batches.push(Batch { points, weights });
    }

    /// Calls `visit` with each sample's time, thread, stack and weight.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Nanos, ThreadId, StackId, u64)) {
        for batch in &self.batches {
            let last = batch.weights.len() - 1;
            for (index, &(time, thread, stack)) in batch.points.iter().enumerate() {
                visit(time, thread, stack, batch.weights[index.min(last)]);
            }
        }
    }
}
