//! Reads what the heap's hooks have put into a ring.

use std::sync::atomic::Ordering::{Relaxed, Release};

use perftap_binary::unwind::Found;
use perftap_stacks::{HeapStep, HeapStepKind, Request, Unwound};

use super::stacks::{Loaded, Unwinder, seed};
use crate::clock::TickClock;
use crate::layout::*;
use crate::shared::{Pool, Ring, SharedMemory, TICK_BITS};

/// Our end of the heap hooks of one agent and its forks.
pub(crate) struct HeapReader {
    interval: u32,
    unwinder: Unwinder,
}

impl HeapReader {
    /// Turns the hooks on, with a sample in about every `interval` bytes.
    pub fn new(shared: &SharedMemory, interval: u32) -> Self {
        shared.word(HEAP_INTERVAL).store(interval.into(), Relaxed);
        shared.word(HEAP_SEED).store(seed(), Relaxed);
        shared.word(HEAP_EPOCH).store(seed(), Release);
        Self { interval, unwinder: Unwinder::default() }
    }

    /// Takes note of files that a process has mapped.
    pub fn load(&mut self, shared: &SharedMemory, files: impl Iterator<Item = Loaded>) {
        files.for_each(|it| self.unwinder.load(it, shared));
    }

    /// Tells the agent what has been learnt from the stacks of a process.
    pub fn publish(&mut self, shared: &SharedMemory, pool: &mut Pool, pid: u32) {
        self.unwinder.tables.publish(shared, pool, pid);
    }

    /// Adds a thread's steps from before `until`, and returns whether any came with a new stack.
    ///
    /// If `until` has passed before any ring is read, then whatever caused one of these steps is in
    /// its ring by now.
    pub fn read(
        &mut self,
        ring: &mut Ring,
        (pid, tid): (u32, u32),
        clock: &TickClock,
        until: u64,
        steps: &mut Vec<HeapStep>,
    ) -> bool {
        let (mut count, mut has_stacks) = (0, false);
        while count < ring.left() {
            let word = |index: u64| ring.word(2 * count + index);
            let (time, second) = (clock.time(word(0) >> STAMP_BITS, TICK_BITS), word(1));
            if time >= until {
                break;
            }
            let (kind, detail) = (second & 0xff, second >> 8 & 0xff);
            let (size, key) = if kind >= MESSAGE_UNMAP { (word(2), word(3)) } else { (0, 0) };
            let mut events = 1 + u64::from(kind >= MESSAGE_UNMAP);
            let (key, stack) = match detail {
                DETAIL_HAS_STACK if kind >= MESSAGE_UNMAP => {
                    let room = 2 * (ring.left() - count).saturating_sub(2);
                    let (stack, words) =
                        self.unwinder.read_stack(|index| word(4 + index), room, pid);
                    (events, has_stacks) = (events + words.div_ceil(2), true);
                    (key, Some(Box::new(stack)))
                }
                DETAIL_ONLY_CALLER if kind >= MESSAGE_UNMAP => {
                    let frames = vec![(key.wrapping_sub(1), Found::ByTable)];
                    (0, Some(Box::new(Unwound { frames, is_whole: false, wrappers: 0 })))
                }
                _ => (key, None),
            };
            count += events;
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
        ring.skip(count);
        has_stacks
    }
}
