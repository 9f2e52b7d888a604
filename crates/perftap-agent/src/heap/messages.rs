//! Reads what the heap's hooks have put into a ring.

use std::sync::atomic::Ordering::{Relaxed, Release};

use perftap_binary::unwind::Found;
use perftap_stacks::{HeapStep, HeapStepKind, Request};

use super::stacks::{Loaded, Unwinder, seed};
use crate::arena::{Arena, Ring, TICK_BITS};
use crate::clock::TickClock;
use crate::layout::*;

/// Our end of one arena's heap hooks.
pub(crate) struct Mail {
    interval: u32,
    unwinder: Unwinder,
}

impl Mail {
    /// Turns the hooks on, with a sample in about every `interval` bytes.
    pub fn new(arena: &Arena, interval: u32) -> Self {
        arena.word(HEAP_INTERVAL).store(interval.into(), Relaxed);
        arena.word(HEAP_SEED).store(seed(), Relaxed);
        arena.word(HEAP_EPOCH).store(seed(), Release);
        Self { interval, unwinder: Unwinder::default() }
    }

    /// Takes note of files that a process has mapped.
    pub fn load(&mut self, arena: &Arena, files: impl Iterator<Item = Loaded>) {
        files.for_each(|it| self.unwinder.load(it, arena));
    }

    /// Adds a thread's steps from before `until`, and returns whether the thread may be waiting for us.
    ///
    /// If `until` has passed before any ring is read, then whatever caused one of these steps is in
    /// its ring by now.
    pub fn read(
        &mut self,
        ring: &Ring,
        (pid, tid): (u32, u32),
        clock: &TickClock,
        until: u64,
        steps: &mut Vec<HeapStep>,
    ) -> bool {
        let ((waiting, capacity), event) = (ring.backlog(), ring.events());
        let (mut count, mut has_parcels) = (0, false);
        steps.reserve(waiting as usize);
        while count < waiting {
            let ([first, second], is_whole) = event(count);
            let (time, kind) =
                (clock.time(first >> STAMP_BITS, TICK_BITS), second & (MESSAGE_HAS_PARCEL - 1));
            if !is_whole || time >= until {
                break;
            }
            let [size, key] = if kind >= MESSAGE_UNMAP { event(count + 1).0 } else { [0; 2] };
            count += 1 + u64::from(kind >= MESSAGE_UNMAP);
            let detail = second >> 8 & 0xff;
            let (key, stack) = if second & MESSAGE_HAS_PARCEL != 0 {
                (key, Some(Box::new(self.unwinder.open(ring.arena(), detail % PARCEL_COUNT, pid))))
            } else if kind >= MESSAGE_UNMAP && detail == DETAIL_ONLY_CALLER {
                (0, Some(Box::new((vec![(key.wrapping_sub(1), Found::ByTable)], false))))
            } else {
                (key, None)
            };
            has_parcels |= stack.is_some();
            // No address has more bits, and sums of larger sizes could overflow.
            let request = Request { size: size % (1 << 48), key, stack };
            let kind = match kind {
                MESSAGE_ALLOCATE => HeapStepKind::Allocate(request, self.interval),
                MESSAGE_FREE => HeapStepKind::Free(detail != 0),
                MESSAGE_MOVING => HeapStepKind::Moving(detail != 0),
                MESSAGE_MOVED => HeapStepKind::Moved(detail != 0),
                MESSAGE_MAP => HeapStepKind::Allocate(request, 0),
                MESSAGE_UNMAP => HeapStepKind::Unmap(size),
                MESSAGE_REMAPPING => HeapStepKind::Remapping(size),
                MESSAGE_REMAP => HeapStepKind::Remap(request),
                _ => continue,
            };
            steps.push(HeapStep { time, pid, tid, address: second >> 16, kind });
        }
        ring.skip(count.min(waiting));
        has_parcels || waiting > capacity / 16
    }
}
