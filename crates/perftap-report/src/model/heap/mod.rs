//! The heap of a recording in memory mode.
//!
//! Heap changes are kept in their file encoding, a few bytes each. Every query replays them, which
//! needs memory only for the live blocks.

mod replay;

use perftap_format::{Collections, Generation, HeapChange, HeapChanges, StackId};

use super::LeafStacks;
use crate::runtimes::HeapSource;

pub(crate) use replay::{Allocation, AllocationEvent, LifetimeClass};

/// Every allocation and free that was recorded.
#[derive(Default)]
pub(crate) struct Heap {
    records: Vec<(HeapChanges, HeapKind)>,
    pub(crate) collections: Vec<Collections>,
    pub(crate) leaf_stacks: LeafStacks,
    /// The largest sampling interval of any process.
    pub(crate) interval: u32,
    /// The largest sampling interval of native blocks and of managed objects, if there are any.
    pub(crate) native_interval: Option<u32>,
    pub(crate) managed_interval: Option<u32>,
    pub(crate) source: HeapSource,
    pub(crate) dropped: u64,
    /// For each leaf stack, the minimum and maximum size of its native blocks.
    pub(crate) sizes: Vec<Option<Sizes>>,
}

/// Whether a record's blocks are freed by the program or by a garbage collector.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HeapKind {
    Native,
    /// Holds the objects' GC generation, if known.
    Managed(Option<Generation>),
}

impl Heap {
    pub(crate) fn add(
        &mut self,
        record: HeapChanges,
        heap_kind: HeapKind,
        all_leaf_stacks: &mut Vec<StackId>,
    ) {
        for (_, _, change) in record.changes() {
            if let HeapChange::Allocate(block) = change {
                let leaf_stack = self.leaf_stacks.add(block.stack, all_leaf_stacks) as usize;
                if heap_kind == HeapKind::Native {
                    self.sizes.resize(self.sizes.len().max(leaf_stack + 1), None);
                    widen(&mut self.sizes[leaf_stack], Some((block.size, block.size)));
                }
                let longest = match heap_kind {
                    HeapKind::Native => &mut self.native_interval,
                    HeapKind::Managed(_) => &mut self.managed_interval,
                };
                *longest = Some(block.interval).max(*longest);
            }
        }
        self.dropped = self.dropped.saturating_add(record.dropped);
        self.records.push((record, heap_kind));
    }

    /// Call this once all records are added.
    pub(crate) fn finish(&mut self, source: HeapSource) {
        (self.source, self.managed_interval) =
            (source, self.managed_interval.map(|it| source.interval(it)));
        self.interval = self.native_interval.max(self.managed_interval).unwrap_or(0);
    }

    /// Whether it has any native block.
    pub(crate) fn has_blocks(&self) -> bool {
        self.native_interval.is_some()
    }
}

/// The smallest and the largest block.
pub(crate) type Sizes = (u64, u64);

/// Extends a range of sizes to include another.
pub(crate) fn widen(sizes: &mut Option<Sizes>, more: Option<Sizes>) {
    *sizes = sizes.iter().copied().chain(more).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
}
