//! Reads the messages that the allocator hooks write to a ring.

use std::sync::atomic::Ordering::{Relaxed, Release};

use perftap_binary::unwind::Found;
use perftap_stacks::{FrameChain, HeapEvent, HeapEventKind, Request, Unwound};

use super::stacks::{MappedImage, Unwinder, seed};
use crate::clock::TscClock;
use crate::layout::*;
use crate::shared::{Pool, Ring, SharedMemory};

/// Reads the heap messages of one agent and its forks.
pub(crate) struct HeapReader {
    interval: u32,
    unwinder: Unwinder,
    has_frame_chain: bool,
}

impl HeapReader {
    /// Enables the hooks, with one sample per `interval` bytes on average.
    pub fn new(shared: &SharedMemory, interval: u32) -> Self {
        shared.word(HEAP_INTERVAL).store(interval.into(), Relaxed);
        shared.word(HEAP_SEED).store(seed(), Relaxed);
        shared.word(HEAP_EPOCH).store(seed(), Release);
        Self { interval, unwinder: Unwinder::default(), has_frame_chain: false }
    }

    /// Has the frames of an interpreter captured too. A thread may be following the chain, so only
    /// the first one counts.
    pub fn follow_interpreter(&mut self, shared: &SharedMemory, chain: &FrameChain) {
        if !std::mem::replace(&mut self.has_frame_chain, true) {
            super::frame_chain::publish(chain, shared);
        }
    }

    /// Registers files that a process has mapped.
    pub fn load(&mut self, shared: &SharedMemory, files: impl Iterator<Item = MappedImage>) {
        files.for_each(|it| self.unwinder.load(it, shared));
    }

    /// Publishes to the agent the unwind rules learnt from a process's stacks.
    pub fn publish(&mut self, shared: &SharedMemory, pool: &mut Pool, pid: u32) {
        self.unwinder.tables.publish(shared, pool, pid);
    }

    /// Adds a thread's events from before `until`, and returns whether any came with a new stack.
    ///
    /// If `until` is in the past before any ring is read, then every message that causally precedes
    /// one of these events is already in its ring.
    pub fn read(
        &mut self,
        ring: &mut Ring,
        (pid, tid): (u32, u32),
        clock: &TscClock,
        until: u64,
        steps: &mut Vec<HeapEvent>,
    ) -> bool {
        let (mut count, mut has_stacks) = (0, false);
        steps.reserve(ring.left() as usize);
        while count < ring.left() {
            ring.prefetch(count);
            let word = |index: u64| ring.word(2 * count + index);
            let (time, second) = (clock.time(word(0) >> STAMP_BITS), word(1));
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
                    (0, Some(Box::new(Unwound { frames, ..Unwound::default() })))
                }
                _ => (key, None),
            };
            count += events;
            // No address has more bits, and sums of larger sizes could overflow.
            let request = Request { size: size % (1 << 48), key, stack };
            let kind = match kind {
                MESSAGE_ALLOCATE => HeapEventKind::Allocate(request, self.interval),
                MESSAGE_FREE => HeapEventKind::Free(detail != 0),
                MESSAGE_REALLOC_BEGIN => HeapEventKind::Moving(detail != 0),
                MESSAGE_REALLOC_END => HeapEventKind::Moved(detail != 0),
                MESSAGE_MAP => HeapEventKind::Allocate(request, 0),
                MESSAGE_UNMAP => HeapEventKind::Unmap(size),
                MESSAGE_REMAP_BEGIN => HeapEventKind::Remapping(size),
                MESSAGE_REMAP => HeapEventKind::Remap(request),
                _ => continue,
            };
            steps.push(HeapEvent { time, pid, tid, address: second >> 16, kind });
        }
        ring.skip(count);
        has_stacks
    }
}
