//! Tracks live heap blocks, and writes their allocations and frees. Freed blocks are forgotten.

use std::collections::BTreeMap;

use perftap_format::{
    Block, HeapChange, HeapChanges, Nanos, PreviousSegment, SegmentBuilder, ThreadId,
};
use perftap_sys::page_size;
use rustc_hash::FxHashMap;

use super::MAX_RECORD_SIZE;
use super::event::{HeapEvent, HeapEventKind};
use super::stacks::{ForkGroup, HeapStacks};
use crate::recorder::Recorder;

/// Evidence that a process has used allocator entry points that are not hooked.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnmatchedHeapEvents {
    /// All recorded allocations.
    pub allocations: u64,
    /// Those at the address of a block that was never seen to be freed.
    pub reused: u64,
    /// The frees of blocks that were never seen to be allocated, while every allocation is
    /// recorded.
    pub unknown: u64,
}

/// The live blocks of all processes.
#[derive(Default)]
pub struct HeapTable {
    processes: FxHashMap<u32, Heap>,
    stacks: HeapStacks,
    slots: Slots,
    /// The thread that allocated last, with its pid and tid.
    latest: Option<((u32, u32), ThreadId)>,
}

#[derive(Default)]
struct Slots {
    record: HeapChanges,
    /// The remaining bytes of each slot.
    sizes: Vec<u64>,
    free_slots: Vec<u32>,
}

#[derive(Default)]
struct Heap {
    blocks: FxHashMap<u64, u32>,
    /// The end and the slot of each piece of a mapping, by its start.
    pieces: BTreeMap<u64, (u64, u32)>,
    /// What each thread is moving.
    moves: FxHashMap<u32, Move>,
    /// An estimate of the live bytes, and of their peak.
    live: u64,
    peak: u64,
    interval: u32,
    unmatched: UnmatchedHeapEvents,
    fork_group: ForkGroup,
}

enum Move {
    Block(u32, bool),
    Pieces(Vec<(u64, (u64, u32))>),
}

impl HeapTable {
    /// Applies some events of one thread, takes their stacks, and returns how many allocations it has
    /// recorded. Frees count even if the thread's collection is off.
    pub fn apply(&mut self, events: &mut [HeapEvent], is_on: bool, out: &mut Recorder) -> u64 {
        let Some(&HeapEvent { pid, tid, .. }) = events.first() else { return 0 };
        let (heap, slots) = (self.processes.entry(pid).or_default(), &mut self.slots);
        let mut recorded = 0;
        // A copy of each event would stall on its stores.
        for &mut HeapEvent { time, address, ref mut kind, .. } in events {
            let at = out.relative(time);
            if slots.record.size() >= MAX_RECORD_SIZE {
                slots.write(out.writer());
            }
            let (request, interval, is_on) = match kind {
                HeapEventKind::Allocate(request, interval) => (request, *interval, is_on),
                HeapEventKind::Remap(request) => {
                    let was_followed = heap.moves.remove(&tid).is_some();
                    (request, 0, is_on && was_followed)
                }
                ending => {
                    heap.release(at, tid, address, ending, slots);
                    continue;
                }
            };
            let (size, given) = (request.size, request.stack.take());
            let stack = self.stacks.id((pid, time), &heap.fork_group, request.key, given, out);
            if interval == 0 {
                heap.release(at, tid, address, &HeapEventKind::Unmap(size), slots);
            }
            if is_on && self.latest.is_none_or(|it| it.0 != (pid, tid)) {
                self.latest = out.thread(pid, tid, time).map(|id| ((pid, tid), id));
            }
            if let Some((_, thread)) = self.latest.filter(|_| is_on) {
                heap.allocate(at, address, Block { thread, stack, size, interval }, slots);
                recorded += 1;
            }
        }
        recorded
    }

    /// Notes a fork. The child's agent refers to the stacks that its parent and its siblings have sent.
    pub fn fork(&mut self, parent: u32, child: u32) {
        let fork_group = self.processes.entry(parent).or_default().fork_group.clone();
        self.processes.entry(child).or_default().fork_group = fork_group;
    }

    /// Continues in a new segment. The buffered records have been written to the previous one.
    pub fn begin_segment(&mut self, previous: &mut PreviousSegment, out: &mut SegmentBuilder) {
        self.latest = None;
        self.stacks.begin_segment(previous, out);
    }

    /// Notes that allocations and frees were dropped.
    pub fn count_dropped(&mut self, count: u64) {
        self.slots.record.dropped = self.slots.record.dropped.saturating_add(count);
    }

    /// Notes that a thread has ended, since another may get its id.
    pub fn end_thread(&mut self) {
        self.latest = None;
    }

    /// Ends the tracking of a process that has exited, has called exec or is detached.
    pub fn end_process(&mut self, pid: u32, time: Nanos, writer: &mut SegmentBuilder) {
        self.latest = None;
        let Some(Heap { blocks, pieces, moves, .. }) = self.processes.remove(&pid) else { return };
        let mut alive: Vec<u32> = blocks.into_values().collect();
        alive.extend(pieces.into_values().map(|it| it.1));
        alive.extend(moves.into_values().filter_map(|it| match it {
            Move::Block(slot, _) => Some(slot),
            Move::Pieces(_) => None,
        }));
        alive.sort_unstable();
        alive.dedup();
        for slot in alive {
            self.slots.free_slot(time, slot, HeapChange::Abandon);
            if self.slots.record.size() >= MAX_RECORD_SIZE {
                self.write(writer);
            }
        }
    }

    /// Roughly the most memory that a process's live blocks have taken.
    pub fn peak(&self, pid: u32) -> u64 {
        self.processes.get(&pid).map_or(0, |heap| heap.peak)
    }

    /// The unmatched allocations and frees of a process.
    pub fn unmatched(&self, pid: u32) -> UnmatchedHeapEvents {
        self.processes.get(&pid).map_or_else(UnmatchedHeapEvents::default, |heap| heap.unmatched)
    }

    /// Writes the buffered records.
    pub fn write(&mut self, writer: &mut SegmentBuilder) {
        self.stacks.write(writer);
        self.slots.write(writer);
    }
}

/// Roughly the memory that a recorded block stands for, with an allocator's header and rounding.
#[inline]
fn footprint(size: u64, interval: u32) -> u64 {
    let blocks = if interval > 1 { u64::from(interval) / size.max(1) } else { 1 };
    size.saturating_add(32).saturating_mul(blocks.max(1))
}

impl Heap {
    fn grow(&mut self, bytes: u64) {
        self.live = self.live.saturating_add(bytes);
        self.peak = self.peak.max(self.live);
    }

    #[inline(always)]
    fn allocate(&mut self, at: Nanos, address: u64, block: Block, slots: &mut Slots) {
        let (Block { size, interval, .. }, slot) = (block, slots.allocate(at, block));
        if interval == 0 {
            self.pieces.insert(address, (address.saturating_add(size), slot));
            return self.grow(size);
        }
        self.interval = interval;
        self.grow(footprint(size, interval));
        self.unmatched.allocations += 1;
        if let Some(old) = self.blocks.insert(address, slot) {
            self.unmatched.reused += 1;
            self.free(at, old, false, slots);
        }
    }

    /// Memory that was never recorded, such as a block from before the attach, changes nothing.
    #[inline]
    fn release(
        &mut self,
        at: Nanos,
        tid: u32,
        address: u64,
        kind: &HeapEventKind,
        slots: &mut Slots,
    ) {
        match *kind {
            HeapEventKind::Free(is_latest) => match self.blocks.remove(&address) {
                Some(slot) => self.free(at, slot, is_latest, slots),
                None => self.unmatched.unknown += u64::from(self.interval <= 1),
            },
            HeapEventKind::Unmap(length) => {
                let pieces = self.cut(address, length);
                self.unmap(at, &pieces, slots);
            }
            HeapEventKind::Moving(is_latest) => {
                let moved = self.blocks.remove(&address).map(|it| Move::Block(it, is_latest));
                self.begin_move(tid, moved);
            }
            HeapEventKind::Remapping(length) => {
                let pieces = Some(self.cut(address, length)).filter(|it| !it.is_empty());
                self.begin_move(tid, pieces.map(Move::Pieces));
            }
            HeapEventKind::Moved(has_stayed) => match self.moves.remove(&tid) {
                Some(Move::Block(slot, _)) if has_stayed => drop(self.blocks.insert(address, slot)),
                Some(Move::Block(slot, is_latest)) => self.free(at, slot, is_latest, slots),
                Some(Move::Pieces(pieces)) => {
                    match has_stayed {
                        true => self.pieces.extend(pieces),
                        false => self.unmap(at, &pieces, slots),
                    }
                    // This tells the `Remap` that it is of a mapping which we follow.
                    self.moves.insert(tid, Move::Pieces(Vec::new()));
                }
                None => {}
            },
            HeapEventKind::Allocate(..) | HeapEventKind::Remap(_) => {}
        }
    }

    fn begin_move(&mut self, tid: u32, moved: Option<Move>) {
        match moved {
            Some(moved) => self.moves.insert(tid, moved),
            None => self.moves.remove(&tid),
        };
    }

    #[inline]
    fn free(&mut self, at: Nanos, slot: u32, is_latest: bool, slots: &mut Slots) {
        self.live = self.live.saturating_sub(footprint(slots.sizes[slot as usize], self.interval));
        slots.free_slot(
            at,
            slot,
            if is_latest { HeapChange::FreeAtOnce } else { HeapChange::Free },
        );
    }

    fn unmap(&mut self, at: Nanos, pieces: &[(u64, (u64, u32))], slots: &mut Slots) {
        for &(start, (end, slot)) in pieces {
            self.live = self.live.saturating_sub(end - start);
            let left = &mut slots.sizes[slot as usize];
            *left = left.saturating_sub(end - start);
            match left {
                0 => slots.free_slot(at, slot, HeapChange::Free),
                _ => slots.record.push(at, slot, HeapChange::Trim(end - start)),
            }
        }
    }

    /// Removes and returns the pieces in the pages of a range.
    fn cut(&mut self, start: u64, length: u64) -> Vec<(u64, (u64, u32))> {
        // The kernel rejects a range that overflows or is not page-aligned.
        let end = start.checked_add(length).and_then(|it| it.checked_next_multiple_of(page_size()));
        let Some(end) = end.filter(|_| start.is_multiple_of(page_size())) else {
            return Vec::new();
        };
        for border in [start, end] {
            let before = self.pieces.range_mut(..border).next_back().map(|it| it.1);
            if let Some(piece) = before.filter(|piece| piece.0 > border) {
                let rest = std::mem::replace(piece, (border, piece.1));
                self.pieces.insert(border, rest);
            }
        }
        self.pieces.extract_if(start..end, |_, _| true).collect()
    }
}

impl Slots {
    #[inline(always)]
    fn allocate(&mut self, at: Nanos, block: Block) -> u32 {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.sizes.push(0);
            self.sizes.len() as u32 - 1
        });
        self.sizes[slot as usize] = block.size;
        self.record.push(at, slot, HeapChange::Allocate(block));
        slot
    }

    #[inline]
    fn free_slot(&mut self, at: Nanos, slot: u32, change: HeapChange) {
        self.record.push(at, slot, change);
        self.free_slots.push(slot);
    }

    fn write(&mut self, writer: &mut SegmentBuilder) {
        if self.record.size() > 0 || self.record.dropped > 0 {
            let next = HeapChanges::new(self.record.end());
            writer.add(std::mem::replace(&mut self.record, next));
        }
    }
}
