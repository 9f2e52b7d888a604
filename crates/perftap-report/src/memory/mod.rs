//! The heap of a recording in memory mode.
//!
//! Its changes stay as the file has them, a few bytes each. Every question is answered by a replay,
//! which needs room only for the blocks that are alive.

mod charges;
mod course;
mod replay;
mod sites;

use perftap_format::{HeapChange, HeapChanges};

use crate::Profile;
use crate::model::Samples;
use crate::render::units;
pub(crate) use charges::charges;
pub use course::HeapCourse;
pub(crate) use replay::{Fate, Life, Turn};
pub(crate) use sites::{Place, SizeClass, leave_allocators};

/// Every allocation and free that was recorded.
#[derive(Default)]
pub(crate) struct Heap {
    records: Vec<HeapChanges>,
    /// For each stack that allocates, its index among the profile's tips.
    tips: Vec<u32>,
    /// The longest interval at which any process was sampled.
    pub(crate) interval: u32,
    dropped: u64,
}

impl Heap {
    pub(crate) fn add(&mut self, record: HeapChanges, samples: &mut Samples) {
        for (_, _, change) in record.changes() {
            if let HeapChange::Allocate(block) = change {
                self.tips.resize(self.tips.len().max(block.stack.index() + 1), 0);
                self.tips[block.stack.index()] = samples.tip(block.stack);
                self.interval = self.interval.max(block.interval);
            }
        }
        self.dropped = self.dropped.saturating_add(record.dropped);
        self.records.push(record);
    }

    /// A sentence for each way in which its figures are not exact.
    pub(crate) fn notices(&self) -> impl Iterator<Item = String> {
        let sampled = (self.interval > 1).then(|| {
            format!(
                "The figures are estimates: allocations were sampled about every {}. \
                 `--interval 1` records them all.",
                units::bytes(self.interval.into())
            )
        });
        let dropped = (self.dropped > 0).then(|| {
            format!(
                "{} allocations and frees were lost while perftap could not keep up, so totals are \
                 too low and some blocks only seem to be alive. Try a longer `--interval`.",
                units::count(self.dropped)
            )
        });
        sampled.into_iter().chain(dropped)
    }
}

impl Profile {
    /// Whether it was recorded in memory mode.
    pub fn is_memory(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| setup.mode == "memory")
    }
}
