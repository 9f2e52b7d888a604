//! A thread's slot, and the ring of its events.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Allocation, Id, SharedMemory, TSC_BITS};
use crate::layout::*;

/// What a probe has recorded.
#[derive(Clone, Copy)]
pub(crate) struct RawEvent {
    pub tick: u64,
    pub site: u32,
    /// The stack pointer in words, without its highest bits.
    pub stack: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot<'a> {
    shared: &'a SharedMemory,
    pub index: u64,
}

impl<'a> Slot<'a> {
    pub(super) fn new(shared: &'a SharedMemory, index: u64) -> Self {
        Self { shared, index }
    }

    /// `None` while it is free.
    pub fn owner(&self) -> Option<Id> {
        Some(self.field(SLOT_OWNER).load(Acquire)).filter(|&id| id != 0).map(Id)
    }

    /// How many events the thread has dropped in all.
    pub fn dropped(&self) -> u64 {
        self.field(SLOT_DROPPED).load(Relaxed)
    }

    /// How many events are reserved and not yet read. Call this before [`Self::uses`].
    pub fn backlog(&self) -> u64 {
        self.field(SLOT_HEAD).load(Acquire).wrapping_sub(self.field(SLOT_TAIL).load(Relaxed))
    }

    pub fn uses(&self, ring: Allocation) -> bool {
        self.field(SLOT_RING).load(Acquire) == ring.word()
    }

    pub fn has_refused(&self, ring: Allocation) -> bool {
        self.field(SLOT_REFUSED_RING).load(Acquire) == ring.word()
    }

    /// The number of events that the thread is waiting to have room for.
    pub fn wanted(&self) -> Option<u64> {
        Some(self.field(SLOT_WANTED).load(Acquire)).filter(|&events| events != 0)
    }

    /// Tells the thread that no other offer will come.
    pub fn answer(&self) {
        self.field(SLOT_WANTED).store(0, Release);
    }

    pub fn offer(&self, ring: Option<Allocation>) {
        self.field(SLOT_OFFERED_RING).store(ring.map_or(0, Allocation::word), Release);
    }

    /// A reader for the next `backlog` events, which are in `ring`.
    pub fn ring(&self, ring: Allocation, backlog: u64) -> Ring<'a> {
        let (tail, events) = (self.field(SLOT_TAIL), self.shared.units(ring));
        Ring { events, first: tail.load(Relaxed), tail, left: backlog.min(ring.units()) }
    }

    /// Frees the slot of an exited thread for reuse.
    pub fn free(self) {
        self.field(SLOT_TAIL).store(self.field(SLOT_HEAD).load(Acquire), Relaxed);
        for field in [SLOT_DROPPED, SLOT_RING, SLOT_WANTED, SLOT_REFUSED_RING] {
            self.field(field).store(0, Relaxed);
        }
        self.field(SLOT_OWNER).store(0, Release);
    }

    fn field(&self, offset: u64) -> &'a AtomicU64 {
        self.shared.word(SLOTS + self.index * SLOT_SIZE + offset)
    }
}

/// The unread events of one thread.
pub(crate) struct Ring<'a> {
    events: &'a [[AtomicU64; 2]],
    tail: &'a AtomicU64,
    first: u64,
    left: u64,
}

impl Ring<'_> {
    pub fn left(&self) -> u64 {
        self.left
    }

    pub fn capacity(&self) -> u64 {
        self.events.len() as u64
    }

    /// Passes up to `max` events to `take`, stopping at the first incomplete one. Returns how many.
    #[inline]
    pub fn read(&mut self, max: u64, mut take: impl FnMut(RawEvent)) -> u64 {
        let mut count = 0;
        while count < max.min(self.left)
            && let Some(event) = self.complete_event(count)
        {
            self.prefetch(count);
            take(event);
            count += 1;
        }
        self.skip(count);
        count
    }

    /// Call this for each event that is read. It leaves alone the lines that the thread has yet to write.
    #[inline]
    pub fn prefetch(&self, index: u64) {
        let ahead = self.first.wrapping_add(self.left.min(index + PREFETCH_DISTANCE));
        perftap_sys::arch::prefetch(&self.events[ahead as usize & (self.events.len() - 1)]);
    }

    /// Whether a probe has reserved an event, and has not written it.
    pub fn has_unwritten_event(&self) -> bool {
        (0..self.left).any(|index| self.complete_event(index).is_none())
    }

    #[inline]
    fn complete_event(&self, index: u64) -> Option<RawEvent> {
        let index = self.first.wrapping_add(index);
        let [first, second] = &self.events[index as usize & (self.events.len() - 1)];
        let (first, second) = (first.load(Acquire), second.load(Relaxed));
        (first != 0 && (first ^ (index >> STAMP_SHIFT)) << TSC_BITS == 0).then_some(RawEvent {
            tick: first >> STAMP_BITS,
            site: (second % (1 << SITE_BITS)) as u32,
            stack: second >> SITE_BITS,
        })
    }

    /// The word at `index` of the unread events. Each event has two words.
    #[inline]
    pub fn word(&self, index: u64) -> u64 {
        let event = self.first.wrapping_add(index / 2) as usize & (self.events.len() - 1);
        self.events[event][index as usize % 2].load(Relaxed)
    }

    /// Consumes events, which frees their room in the ring.
    pub fn skip(&mut self, count: u64) {
        let count = count.min(self.left);
        (self.first, self.left) = (self.first.wrapping_add(count), self.left - count);
        self.tail.store(self.first, Release);
    }
}
