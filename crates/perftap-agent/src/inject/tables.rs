//! The sizes of the agent's tables.

use std::ops::Range;

use crate::arch::PAGE;
use crate::layout::*;
use crate::shared::SharedMemory;

const MIN_SLOTS: u64 = 64;
const BUCKET_SIZE: u64 = 8 * BUCKET_WORDS;
const STACK_CACHE_SIZE: u64 = CACHED_STACK_SIZE << STACK_CACHE_BITS;

/// In bytes, except `slots`. Each is a power of two, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TableSizes {
    pub slots: u64,
    threads: u64,
    filter: u64,
    buckets: u64,
    stack_caches: u64,
}

impl TableSizes {
    /// Sizes the tables for a process's thread count and RSS. `interval` is memory mode's sampling
    /// interval. No table exceeds an eighth of `allowance`, unless its minimum size does.
    pub fn new(thread_count: u64, resident: u64, interval: Option<u32>, allowance: u64) -> Self {
        let fit = |wanted: u64, min_size: u64, max_size: u64| {
            let allowed = (allowance / 8 + 1).next_power_of_two() / 2;
            wanted.next_power_of_two().min(allowed).clamp(min_size.min(max_size), max_size)
        };
        // The thread table is half empty.
        let per_slot = 2 << THREAD_SIZE_BITS;
        let min_size = per_slot * (2 * thread_count).next_power_of_two().max(MIN_SLOTS);
        let threads = fit(u64::MAX >> 1, min_size, 1 << MAX_THREADS_BITS);
        let sizes = Self { slots: threads / per_slot, threads, ..Self::default() };
        match interval.map(u64::from) {
            None => sizes,
            Some(1) => {
                let stack_caches =
                    fit(u64::MAX >> 1, STACK_CACHE_SIZE, MAX_STACK_CACHES * STACK_CACHE_SIZE);
                Self { filter: PAGE, buckets: PAGE, stack_caches, ..sizes }
            }
            Some(interval) => {
                // A quarter full once the heap has doubled. An overflow costs time, and loses
                // nothing.
                let sampled = 2 * resident.max(512 << 20) / interval;
                Self {
                    filter: fit(u64::MAX >> 1, PAGE, 1 << MAX_FILTER_BITS),
                    buckets: fit(4 * 8 * sampled, PAGE, MAX_BUCKETS * BUCKET_SIZE),
                    stack_caches: fit((1 << 32) / interval, 0, MAX_STACK_CACHES * STACK_CACHE_SIZE)
                        / STACK_CACHE_SIZE
                        * STACK_CACHE_SIZE,
                    ..sizes
                }
            }
        }
    }

    /// Reads the sizes from an agent's state.
    pub(super) fn read(word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let size = |offset, unit: u64, max_size: u64| {
            Some(word(offset)?.checked_add(1)?.checked_mul(unit)?.min(max_size))
                .map(|it| if it < PAGE { 0 } else { it })
        };
        let threads = word(STATE_THREAD_MASK)?
            .saturating_add(1 << THREAD_SIZE_BITS)
            .min(1 << MAX_THREADS_BITS);
        Some(Self {
            slots: word(STATE_SLOT_COUNT)?.min(MAX_SLOTS),
            threads: if threads < PAGE { 0 } else { threads },
            filter: size(STATE_FILTER_MASK, 1, 1 << MAX_FILTER_BITS)?,
            buckets: size(STATE_BUCKET_MASK, BUCKET_SIZE, MAX_BUCKETS * BUCKET_SIZE)?,
            stack_caches: word(STATE_STACK_CACHE_COUNT)?.min(MAX_STACK_CACHES) * STACK_CACHE_SIZE,
        })
    }

    /// The words of the state that describe them.
    pub(super) fn state(&self) -> [(u64, u64); 5] {
        [
            (STATE_SLOT_COUNT, self.slots),
            (STATE_THREAD_MASK, self.threads - (1 << THREAD_SIZE_BITS)),
            (STATE_FILTER_MASK, self.filter.saturating_sub(1)),
            (STATE_BUCKET_MASK, (self.buckets / BUCKET_SIZE).saturating_sub(1)),
            (STATE_STACK_CACHE_COUNT, self.stack_caches / STACK_CACHE_SIZE),
        ]
    }

    /// No table ever shrinks: a preempted coroutine may hold an address in it.
    pub(super) fn max(self, other: Self) -> Self {
        Self {
            slots: self.slots.max(other.slots),
            threads: self.threads.max(other.threads),
            filter: self.filter.max(other.filter),
            buckets: self.buckets.max(other.buckets),
            stack_caches: self.stack_caches.max(other.stack_caches),
        }
    }

    /// The address ranges of the private tables, for an agent at `base`.
    pub(super) fn ranges(&self, base: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let tables = [
            (THREADS, self.threads),
            (ADDRESS_FILTER, self.filter),
            (BUCKETS, self.buckets),
            (STACK_CACHES, self.stack_caches),
        ];
        tables
            .into_iter()
            .filter(|it| it.1 > 0)
            .map(move |(offset, size)| base + offset..base + offset + size)
    }

    /// The memory of an agent with these tables and no ring.
    pub fn total(&self) -> u64 {
        STATE_END
            + self.ranges(0).map(|it| it.end - it.start).sum::<u64>()
            + SharedMemory::slots_end(self.slots)
    }
}
