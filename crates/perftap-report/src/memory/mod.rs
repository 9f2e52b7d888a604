//! The heap of a recording in memory mode.
//!
//! Its changes stay as the file has them, a few bytes each. Every question is answered by a replay,
//! which needs room only for the blocks that are alive.

mod charges;
mod course;
mod replay;
mod sites;
mod wrappers;

use std::sync::Arc;

use perftap_format::{Collections, Generation, HeapChange, HeapChanges};

use crate::Profile;
use crate::model::Tips;
use crate::render::units;
pub(crate) use charges::charges;
pub use course::HeapCourse;
pub(crate) use replay::{Fate, Life, Turn};
pub(crate) use sites::{Place, SizeClass, leave_allocators};
pub(crate) use wrappers::{infer_wrappers, mark_wrappers};

/// Every allocation and free that was recorded.
#[derive(Default)]
pub(crate) struct Heap {
    records: Vec<(HeapChanges, Keeper)>,
    pub(crate) collections: Vec<Collections>,
    pub(crate) tips: Arc<Tips>,
    /// The longest interval at which any process was sampled.
    pub(crate) interval: u32,
    /// The same for native blocks and for managed objects, if there are any.
    native_interval: Option<u32>,
    managed_interval: Option<u32>,
    dropped: u64,
    /// For each tip, the smallest and the largest of its native blocks.
    sizes: Vec<Option<wrappers::Sizes>>,
}

/// Who frees the blocks of a record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keeper {
    Program,
    /// With the generation that they are in, if that is known.
    Collector(Option<Generation>),
}

/// How often .NET takes a sample. Each that it takes at a stride has an interval of its own, near this.
const RUNTIME_INTERVAL: u32 = 100 << 10;

impl Heap {
    pub(crate) fn add(&mut self, record: HeapChanges, keeper: Keeper, tips: &mut Tips) {
        for (_, _, change) in record.changes() {
            if let HeapChange::Allocate(block) = change {
                let tip = tips.add(block.stack) as usize;
                if keeper == Keeper::Program {
                    self.sizes.resize(self.sizes.len().max(tip + 1), None);
                    wrappers::widen(&mut self.sizes[tip], Some((block.size, block.size)));
                }
                let (longest, interval) = match keeper {
                    Keeper::Program => (&mut self.native_interval, block.interval),
                    Keeper::Collector(_) => (&mut self.managed_interval, RUNTIME_INTERVAL),
                };
                *longest = Some(interval).max(*longest);
                self.interval = self.interval.max(interval);
            }
        }
        self.dropped = self.dropped.saturating_add(record.dropped);
        self.records.push((record, keeper));
    }

    /// Whether it has any native block.
    pub(crate) fn has_blocks(&self) -> bool {
        self.native_interval.is_some()
    }

    /// A sentence for each way in which its figures are not exact.
    pub(crate) fn notices(&self) -> impl Iterator<Item = String> {
        let sampled = self.native_interval.filter(|&it| it > 1).map(|interval| {
            format!(
                "The figures are estimates: allocations were sampled about every {}. \
                 `--interval 1` records them all.",
                units::bytes(interval.into())
            )
        });
        let managed = self.managed_interval.map(|interval| {
            format!(
                "The figures of .NET objects are estimates: the runtime only samples them, about every \
                 {}, whatever `--interval` says. Collections are all counted, and their pauses include \
                 the time to report what survives.",
                units::bytes(interval.into())
            )
        });
        let dropped = (self.dropped > 0).then(|| {
            format!(
                "{} allocations and frees were lost while perftap could not keep up, so totals are \
                 too low and some blocks only seem to be alive. Try a longer `--interval`.",
                units::count(self.dropped)
            )
        });
        sampled.into_iter().chain(managed).chain(dropped)
    }
}

impl Profile {
    /// Whether it was recorded in memory mode.
    pub fn is_memory(&self) -> bool {
        self.has_mode("memory")
    }

    /// Whether it has objects or collections of a garbage collector.
    pub fn has_managed_heap(&self) -> bool {
        self.heap.managed_interval.is_some() || !self.heap.collections.is_empty()
    }
}
