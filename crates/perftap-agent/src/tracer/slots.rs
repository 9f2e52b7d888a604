//! Gives each thread a ring, and a larger one once it is busy.

use crate::budget::Priority;
use crate::shared::{Allocation, Pool, SharedMemory, Slot};

/// Our own record of one slot's rings. The copy in shared memory is not trusted.
#[derive(Clone, Copy, Default)]
pub(super) struct SlotRings {
    /// The one that holds the events.
    pub current: Option<Allocation>,
    /// One that the thread has yet to switch to.
    offered: Option<Allocation>,
    /// Whether its process has failed to map one.
    has_refused: bool,
    /// The number of events read recently, and the start of that period.
    recent: (u64, u64),
}

impl SlotRings {
    /// Has a ring ready in a free slot, so that a new thread need not wait for one.
    pub fn prepare(&mut self, slot: Slot, shared: &SharedMemory, pool: &mut Pool, pid: u32) {
        if self.offered.is_none() {
            self.offer(slot, pool.first_ring(shared, pid, Priority::Optional));
        }
    }

    /// Handles a change of rings, and answers a thread that is waiting for room. Returns whether it
    /// was waiting.
    pub fn update(&mut self, slot: Slot, shared: &SharedMemory, pool: &mut Pool, pid: u32) -> bool {
        if let Some(new) = self.offered.take_if(|it| slot.uses(*it)) {
            self.current.replace(new).into_iter().for_each(|old| pool.free(old));
        } else if let Some(refused) = self.offered.take_if(|it| slot.has_refused(*it)) {
            slot.offer(None);
            pool.free(refused);
            self.has_refused = true;
        }
        let wanted = slot.wanted();
        match (self.current, wanted) {
            _ if self.offered.is_some() || self.has_refused => {}
            (None, _) => self.offer(slot, pool.first_ring(shared, pid, Priority::Required)),
            (Some(old), Some(events)) => {
                self.offer(slot, pool.larger_ring(shared, pid, old, events))
            }
            // At this rate it would overflow if perftap were descheduled for a second.
            (Some(old), None) if self.recent.0 > old.units() / 2 => {
                self.recent.0 = 0;
                self.offer(slot, pool.larger_ring(shared, pid, old, 0));
            }
            (Some(_), None) => {}
        }
        wanted.inspect(|_| slot.answer()).is_some()
    }

    /// Notes that events have been read.
    pub fn count(&mut self, events: u64, now: u64) {
        const PERIOD: u64 = 500_000_000;
        let (count, since) = self.recent;
        self.recent = if now - since > PERIOD { (events, now) } else { (count + events, since) };
    }

    /// Frees the slot of a thread that has ended.
    pub fn release(&mut self, slot: Slot, pool: &mut Pool) {
        slot.offer(None);
        let Self { current, offered, .. } = std::mem::take(self);
        current.into_iter().chain(offered).for_each(|ring| pool.free(ring));
        slot.free();
    }

    fn offer(&mut self, slot: Slot, ring: Option<Allocation>) {
        if ring.is_some() {
            self.offered = ring;
            slot.offer(ring);
        }
    }
}
