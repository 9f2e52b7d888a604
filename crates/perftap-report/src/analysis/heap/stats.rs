//! Totals over a set of allocations.

use crate::model::{Allocation, LifetimeClass};

/// Totals over a set of allocations.
#[derive(Clone, Copy, Default)]
pub(crate) struct AllocationStats {
    /// Indexed by lifetime class.
    pub(crate) counts: [u64; LifetimeClass::COUNT],
    pub(crate) bytes: [u64; LifetimeClass::COUNT],
    /// The smallest and the largest size.
    pub(crate) sizes: Option<(u64, u64)>,
}

impl AllocationStats {
    pub(crate) fn add(&mut self, allocation: &Allocation, lifetime: LifetimeClass) {
        self.counts[lifetime as usize] += allocation.count;
        self.bytes[lifetime as usize] += allocation.bytes;
        self.widen((allocation.size, allocation.size));
    }

    pub(crate) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(crate) fn total(&self) -> u64 {
        self.bytes.iter().sum()
    }

    pub(crate) fn live_count(&self) -> u64 {
        self.counts[LifetimeClass::Alive as usize]
    }

    /// Their sum, if there are any.
    pub(crate) fn pooled<'a>(parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        parts.copied().reduce(|mut sum, part| {
            sum.merge(&part);
            sum
        })
    }

    pub(crate) fn live(&self) -> u64 {
        self.bytes[LifetimeClass::Alive as usize]
    }

    fn widen(&mut self, (low, high): (u64, u64)) {
        self.sizes = Some(self.sizes.map_or((low, high), |it| (it.0.min(low), it.1.max(high))));
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for lifetime in 0..self.counts.len() {
            self.counts[lifetime] += other.counts[lifetime];
            self.bytes[lifetime] += other.bytes[lifetime];
        }
        other.sizes.inspect(|&sizes| self.widen(sizes));
    }
}
