//! Converts records to weights, with a file for each kind of record. Nothing else does.

mod calls;
mod heap;
mod samples;
mod waits;

use perftap_format::{Nanos, ThreadId};

use super::{Metric, Scope};
use crate::model::{Profile, UseIndex};

/// Cost on one stack of one thread.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub(crate) time: Nanos,
    /// The time that it is spread over; 0 for a sample.
    pub(crate) length: Nanos,
    pub(crate) thread: ThreadId,
    /// The stack: a leaf stack index when produced by a metric, and a node index after a selection
    /// has mapped it.
    pub(crate) node: u32,
    pub(crate) weight: u64,
    /// The number of samples, waits or calls that it represents.
    pub(crate) count: u64,
    /// False for a gap.
    pub(crate) sampled: bool,
}

/// A part of a sum of costs. What the file's index has summed comes twice: by stack, and by thread.
pub(crate) enum Summand {
    Charge(Charge),
    OfStack { leaf_stack: u32, weight: u64 },
    OfThread { thread: ThreadId, weight: u64, count: u64 },
}

impl Metric {
    /// Visits all cost within the scope, by the profile's leaf stacks. Waits that were taken
    /// from the file's index are charged to some thread of their process.
    pub(crate) fn charges(self, profile: &Profile, scope: &Scope, mut visit: impl FnMut(Charge)) {
        self.charges_excluding(UseIndex::Never, profile, scope, &mut visit);
        waits::indexed_charges(self, profile, scope, visit);
    }

    /// Like [`charges`](Self::charges), for a caller that keeps every stack and needs no times. It reads
    /// far less of a large recording.
    pub(crate) fn summands(self, profile: &Profile, scope: &Scope, mut visit: impl FnMut(Summand)) {
        let has_blocks = self.is_of_samples() && scope.has_all_threads();
        let index = if has_blocks { UseIndex::Blocks } else { UseIndex::Never };
        self.charges_excluding(index, profile, scope, |it| visit(Summand::Charge(it)));
        if has_blocks {
            samples::block_summands(self, profile, scope, &mut visit);
        }
        waits::summands(self, profile, scope, visit);
    }

    /// The charges without the samples in these parts of the index, and without the index's waits.
    pub(super) fn charges_excluding(
        self,
        index: UseIndex,
        profile: &Profile,
        scope: &Scope,
        mut visit: impl FnMut(Charge),
    ) {
        if self.is_traced() {
            calls::charges(self, profile, scope, visit);
        } else if self.is_of_heap() {
            heap::charges(&profile.heap, self, scope, visit);
        } else if self == Self::Goroutines {
            samples::goroutine_charges(profile, scope, visit);
        } else if self == Self::Exceptions {
            samples::throw_charges(profile, scope, visit);
        } else if self.is_timed() {
            waits::charges(self, profile, scope, visit);
        } else {
            samples::charges(self, index, profile, scope, &mut visit);
            if self != Self::Samples {
                samples::gap_charges(profile, scope, visit);
            }
        }
    }
}
