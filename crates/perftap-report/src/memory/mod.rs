//! The heap of a recording in memory mode.
//!
//! Heap changes are kept in their file encoding, a few bytes each. Every query replays them, which
//! needs memory only for the live blocks.

mod charges;
mod replay;
mod sites;
mod time_series;
mod wrappers;

use std::sync::Arc;

use perftap_format::{Collections, Generation, HeapChange, HeapChanges};

use crate::Profile;
use crate::model::LeafStacks;
use crate::render::units;
pub(crate) use charges::charges;
pub(crate) use replay::{Allocation, AllocationEvent, LifetimeClass};
pub(crate) use sites::{AllocationSite, SizeClass, strip_allocator_frames};
pub use time_series::HeapTimeSeries;
pub(crate) use wrappers::{infer_wrappers, mark_wrappers};

/// Every allocation and free that was recorded.
#[derive(Default)]
pub(crate) struct Heap {
    records: Vec<(HeapChanges, HeapKind)>,
    pub(crate) collections: Vec<Collections>,
    pub(crate) leaf_stacks: Arc<LeafStacks>,
    /// The largest sampling interval of any process.
    pub(crate) interval: u32,
    /// The largest sampling interval of native blocks and of managed objects, if there are any.
    native_interval: Option<u32>,
    managed_interval: Option<u32>,
    dropped: u64,
    /// For each leaf stack, the minimum and maximum size of its native blocks.
    sizes: Vec<Option<wrappers::Sizes>>,
}

/// Whether a record's blocks are freed by the program or by a garbage collector.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HeapKind {
    Native,
    /// Holds the objects' GC generation, if known.
    Managed(Option<Generation>),
}

/// .NET's allocation sampling interval. Samples taken at a stride each have their own interval,
/// close to this.
const RUNTIME_INTERVAL: u32 = 100 << 10;

impl Heap {
    pub(crate) fn add(
        &mut self,
        record: HeapChanges,
        heap_kind: HeapKind,
        leaf_stacks: &mut LeafStacks,
    ) {
        for (_, _, change) in record.changes() {
            if let HeapChange::Allocate(block) = change {
                let leaf_stack = leaf_stacks.add(block.stack) as usize;
                if heap_kind == HeapKind::Native {
                    self.sizes.resize(self.sizes.len().max(leaf_stack + 1), None);
                    wrappers::widen(&mut self.sizes[leaf_stack], Some((block.size, block.size)));
                }
                let (longest, interval) = match heap_kind {
                    HeapKind::Native => (&mut self.native_interval, block.interval),
                    HeapKind::Managed(_) => (&mut self.managed_interval, RUNTIME_INTERVAL),
                };
                *longest = Some(interval).max(*longest);
                self.interval = self.interval.max(interval);
            }
        }
        self.dropped = self.dropped.saturating_add(record.dropped);
        self.records.push((record, heap_kind));
    }

    /// Whether it has any native block.
    pub(crate) fn has_blocks(&self) -> bool {
        self.native_interval.is_some()
    }

    /// A notice for each reason why the heap statistics are inexact.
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
                "The figures of .NET objects are estimates: the runtime only samples them, about \
                 every {}, whatever `--interval` says. Collections are all counted, and their \
                 pauses include the time to report what survives.",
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
