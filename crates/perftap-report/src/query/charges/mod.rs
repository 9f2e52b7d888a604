//! Converts records to weights, with a file for each kind of record. Nothing else does.

mod calls;
mod heap;
mod samples;
mod waits;

use perftap_format::{Nanos, ThreadId};

use super::{Metric, Scope};
use crate::model::Profile;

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

impl Metric {
    /// Visits all cost within the scope, by the profile's leaf stacks.
    pub(crate) fn charges(self, profile: &Profile, scope: &Scope, mut visit: impl FnMut(Charge)) {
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
            samples::charges(self, profile, scope, &mut visit);
            if self != Self::Samples {
                samples::gap_charges(profile, scope, visit);
            }
        }
    }
}
