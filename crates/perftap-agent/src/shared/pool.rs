//! Allocates rings and tables in the shared memory, as they are needed and as the budget allows.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, fallocate};

use super::{MAX_SHARED_SIZE, SharedMemory};
use crate::budget::{MemoryAccount, Priority};
use crate::layout::*;

const MIN_RING: u64 = EVENT_SIZE << STAMP_SHIFT;
/// The sizes to which rings grow, and how many may have each. Most programs have few busy threads.
const RING_SIZES: [(u64, u64); 3] = [(64 << 10, 64), (512 << 10, 64), (4 << 20, 8)];
/// After the budget refuses an allocation, it is not retried for this long.
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Its size is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Allocation {
    pub offset: u64,
    pub size: u64,
}

impl Allocation {
    pub fn units(self) -> u64 {
        self.size / 16
    }

    /// The encoding that the agent reads.
    pub fn word(self) -> u64 {
        self.offset << 32 | (self.units() - 1)
    }
}

pub(crate) struct Pool {
    account: MemoryAccount,
    end: u64,
    /// By size.
    free: FxHashMap<u64, Vec<u64>>,
    /// How many rings have been made for each of the `RING_SIZES`.
    ring_counts: [u64; 3],
    /// For each priority, the smallest size that the budget has refused, and when.
    refused: FxHashMap<Priority, (u64, Instant)>,
}

impl Pool {
    pub fn new(shared: &SharedMemory, account: MemoryAccount) -> Self {
        let (free, ring_counts, refused) = Default::default();
        Self {
            account,
            end: SharedMemory::slots_end(shared.slot_count),
            free,
            ring_counts,
            refused,
        }
    }

    pub fn account(&mut self) -> &mut MemoryAccount {
        &mut self.account
    }

    /// Allocates the first ring for a thread. A spare ring for a free slot is `Priority::Optional`.
    pub fn first_ring(
        &mut self,
        shared: &SharedMemory,
        pid: u32,
        priority: Priority,
    ) -> Option<Allocation> {
        let larger =
            self.account.has_spare_memory().then(|| self.ring(shared, pid, RING_SIZES[0].0));
        larger.flatten().or_else(|| self.allocate(shared, pid, MIN_RING, priority))
    }

    /// A larger ring than `old`, if possible one that holds `events` events.
    pub fn larger_ring(
        &mut self,
        shared: &SharedMemory,
        pid: u32,
        old: Allocation,
        events: u64,
    ) -> Option<Allocation> {
        let sizes = RING_SIZES.map(|it| it.0);
        let best =
            sizes.into_iter().find(|&it| it > old.size && it / EVENT_SIZE * 3 / 4 >= events)?;
        let halves = std::iter::successors(Some(best), |size| Some(size / 2));
        halves.take_while(|&size| size > old.size).find_map(|size| self.ring(shared, pid, size))
    }

    fn ring(&mut self, shared: &SharedMemory, pid: u32, size: u64) -> Option<Allocation> {
        let class = RING_SIZES.iter().position(|it| it.0 >= size)?;
        let is_new = self.free.get(&size).is_none_or(Vec::is_empty);
        (!is_new || self.ring_counts[class] < RING_SIZES[class].1).then_some(())?;
        let ring = self.allocate(shared, pid, size, Priority::Optional)?;
        self.ring_counts[class] += u64::from(is_new);
        Some(ring)
    }

    /// Returns zeroed memory.
    pub fn allocate(
        &mut self,
        shared: &SharedMemory,
        pid: u32,
        size: u64,
        priority: Priority,
    ) -> Option<Allocation> {
        if let Some(offset) = self.free.get_mut(&size).and_then(Vec::pop) {
            let reused = Allocation { offset, size };
            shared.units(reused).as_flattened().iter().for_each(|word| word.store(0, Relaxed));
            return Some(reused);
        }
        let is_refused = |it: &(u64, Instant)| size >= it.0 && it.1.elapsed() < RETRY_DELAY;
        if self.end + size > MAX_SHARED_SIZE || self.refused.get(&priority).is_some_and(is_refused)
        {
            return None;
        }
        // A page is charged to the cgroup that first touches it, which should be ours, not the
        // target's.
        if self.account.charge(pid, size, priority).is_err()
            || fallocate(&shared.file, FallocateFlags::empty(), self.end, size).is_err()
        {
            self.refused.insert(priority, (size, Instant::now()));
            return None;
        }
        self.end += size;
        Some(Allocation { offset: self.end - size, size })
    }

    pub fn free(&mut self, allocation: Allocation) {
        self.free.entry(allocation.size).or_default().push(allocation.offset);
    }
}
