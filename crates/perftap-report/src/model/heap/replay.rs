//! Replays heap changes, tracking each block from allocation to free.

use perftap_format::{Block, Generation, HeapChange, Nanos, ThreadId};

use super::{Heap, HeapKind};

/// A block that is freed sooner than this is short-lived.
const SHORT_LIVED_THRESHOLD: Nanos = 100_000_000;

/// A block, or a part of a mapping that is unmapped at one time.
#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    pub(crate) thread: ThreadId,
    pub(crate) leaf_stack: u32,
    /// The bytes that were asked for.
    pub(crate) size: u64,
    pub(crate) is_mapping: bool,
    /// The estimated bytes and allocations that it represents. Only a mapping's last part counts as
    /// an allocation.
    pub(crate) bytes: u64,
    pub(crate) count: u64,
    pub(crate) allocated_at: Nanos,
    /// The sequence number of the change that allocated it. Timestamps are not unique.
    pub(crate) sequence: u64,
}

/// How an allocation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LifetimeClass {
    /// It was freed before its thread allocated again.
    Temporary,
    ShortLived,
    LongLived,
    /// It was still live when recording of its process ended.
    Alive,
    /// A garbage collector reclaimed it from a generation.
    Gen0,
    Gen1,
    Gen2,
    Large,
    /// It was collected from an unknown generation, or the recorder lost track of it.
    Unknown,
}

impl LifetimeClass {
    pub(crate) const COUNT: usize = Self::Unknown as usize + 1;

    fn collected_from(generation: Generation) -> Self {
        [Self::Gen0, Self::Gen1, Self::Gen2, Self::Large][generation as usize]
    }
}

/// An event that a replay reports for an allocation.
#[derive(Clone, Copy)]
pub(crate) enum AllocationEvent {
    Allocated,
    /// With the time and the sequence number of the change that ended it.
    Ended(LifetimeClass, Nanos, u64),
}

impl Heap {
    /// Visits the start and end of every allocation, in order. Those still live end at
    /// `Nanos::MAX`.
    #[inline]
    pub(crate) fn replay(&self, mut visit: impl FnMut(&Allocation, AllocationEvent)) {
        let (mut slots, mut number) = ([Vec::<Option<Allocation>>::new(), Vec::new()], 0);
        for &(ref record, heap_kind) in &self.records {
            let slots = &mut slots[usize::from(heap_kind != HeapKind::Native)];
            for (time, slot, change) in record.changes() {
                number += 1;
                if slot as usize == slots.len() {
                    slots.push(None);
                }
                let slot = &mut slots[slot as usize];
                if let Some(allocation) = slot {
                    let lifetime = match change {
                        HeapChange::Abandon => LifetimeClass::Alive,
                        _ if let HeapKind::Managed(generation) = heap_kind => {
                            generation.map_or(LifetimeClass::Unknown, LifetimeClass::collected_from)
                        }
                        _ if time.saturating_sub(allocation.allocated_at)
                            >= SHORT_LIVED_THRESHOLD =>
                        {
                            LifetimeClass::LongLived
                        }
                        HeapChange::FreeAtOnce => LifetimeClass::Temporary,
                        _ => LifetimeClass::ShortLived,
                    };
                    let end = AllocationEvent::Ended(lifetime, time, number);
                    if let HeapChange::Trim(bytes) = change {
                        let part = Allocation {
                            bytes: bytes.min(allocation.bytes),
                            count: 0,
                            ..*allocation
                        };
                        allocation.bytes -= part.bytes;
                        visit(&part, end);
                        continue;
                    }
                    visit(allocation, end);
                    *slot = None;
                }
                if let HeapChange::Allocate(block) = change {
                    visit(
                        slot.insert(self.allocation(block, time, number)),
                        AllocationEvent::Allocated,
                    );
                }
            }
        }
        for allocation in slots.iter().flatten().flatten() {
            visit(allocation, AllocationEvent::Ended(LifetimeClass::Alive, Nanos::MAX, u64::MAX));
        }
    }

    #[inline]
    fn allocation(
        &self,
        Block { thread, stack, size, interval }: Block,
        allocated_at: Nanos,
        sequence: u64,
    ) -> Allocation {
        let (bytes, count) =
            if interval <= 1 { (size, 1) } else { estimate_weight(size, interval, sequence) };
        let (leaf_stack, is_mapping) = (self.leaf_stacks.of(stack), interval == 0);
        Allocation { thread, leaf_stack, size, is_mapping, bytes, count, allocated_at, sequence }
    }
}

/// A sample represents 1/p blocks, where p is its probability of being sampled. The count is
/// rounded with dithering, so that sums are unbiased.
fn estimate_weight(size: u64, interval: u32, sequence: u64) -> (u64, u64) {
    let blocks = -1.0 / (-(size.max(1) as f64) / f64::from(interval)).exp_m1();
    let dither = (sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as f64 / f64::from(1 << 24);
    ((size as f64 * blocks).round() as u64, (blocks + dither) as u64)
}
