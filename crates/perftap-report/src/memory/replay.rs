//! Follows each block from its birth to its end.

use perftap_format::{Block, Generation, HeapChange, Nanos, ThreadId};

use super::{Heap, Keeper};

/// A block that is freed sooner than this is short-lived.
const SHORT_LIFE: Nanos = 100_000_000;

/// A block, or the part of a mapping that has one fate.
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub(crate) thread: ThreadId,
    pub(crate) tip: u32,
    /// The bytes that were asked for.
    pub(crate) size: u64,
    pub(crate) is_mapping: bool,
    /// How many bytes and allocations it stands for. Only a mapping's last part counts as one.
    pub(crate) bytes: u64,
    pub(crate) count: u64,
    pub(crate) born: Nanos,
    /// The number of the change that began it. Changes may share a time.
    pub(crate) birth: u64,
}

/// How a life ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It was freed before its thread allocated again.
    Temporary,
    ShortLived,
    LongLived,
    /// It outlasted its process's part in the recording.
    Alive,
    /// A garbage collector reclaimed it from a generation.
    Gen0,
    Gen1,
    Gen2,
    Large,
    /// The recorder lost track of it.
    Unknown,
}

impl Fate {
    pub(crate) const COUNT: usize = Self::Unknown as usize + 1;

    fn collected_from(generation: Generation) -> Self {
        [Self::Gen0, Self::Gen1, Self::Gen2, Self::Large][generation as usize]
    }
}

/// What a replay tells of a life.
#[derive(Clone, Copy)]
pub(crate) enum Turn {
    Born,
    /// At a time, and with the change that has this number.
    Ended(Fate, Nanos, u64),
}

impl Heap {
    /// Visits every birth and end, in order. What is left alive ends at the latest time there is.
    #[inline]
    pub(crate) fn replay(&self, mut visit: impl FnMut(&Life, Turn)) {
        let (mut slots, mut number) = ([Vec::<Option<Life>>::new(), Vec::new()], 0);
        for &(ref record, keeper) in &self.records {
            let slots = &mut slots[usize::from(keeper != Keeper::Program)];
            for (time, slot, change) in record.changes() {
                number += 1;
                if slot as usize == slots.len() {
                    slots.push(None);
                }
                let slot = &mut slots[slot as usize];
                if let Some(life) = slot {
                    let fate = match change {
                        HeapChange::Abandon => Fate::Alive,
                        _ if let Keeper::Collector(generation) = keeper => {
                            generation.map_or(Fate::Unknown, Fate::collected_from)
                        }
                        _ if time.saturating_sub(life.born) >= SHORT_LIFE => Fate::LongLived,
                        HeapChange::FreeAtOnce => Fate::Temporary,
                        _ => Fate::ShortLived,
                    };
                    let end = Turn::Ended(fate, time, number);
                    if let HeapChange::Trim(bytes) = change {
                        let part = Life { bytes: bytes.min(life.bytes), count: 0, ..*life };
                        life.bytes -= part.bytes;
                        visit(&part, end);
                        continue;
                    }
                    visit(life, end);
                    *slot = None;
                }
                if let HeapChange::Allocate(block) = change {
                    visit(slot.insert(self.life(block, time, number)), Turn::Born);
                }
            }
        }
        for life in slots.iter().flatten().flatten() {
            visit(life, Turn::Ended(Fate::Alive, Nanos::MAX, u64::MAX));
        }
    }

    #[inline]
    fn life(
        &self,
        Block { thread, stack, size, interval }: Block,
        born: Nanos,
        birth: u64,
    ) -> Life {
        let (bytes, count) = if interval <= 1 { (size, 1) } else { weigh(size, interval, birth) };
        let (tip, is_mapping) = (self.tips.of(stack), interval == 0);
        Life { thread, tip, size, is_mapping, bytes, count, born, birth }
    }
}

/// A sample stands for as many blocks as its chance of being taken is below 1. Whether that is rounded
/// up or down varies from one to the next, so that sums have no bias.
fn weigh(size: u64, interval: u32, birth: u64) -> (u64, u64) {
    let blocks = -1.0 / (-(size.max(1) as f64) / f64::from(interval)).exp_m1();
    let dither = (birth.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as f64 / f64::from(1 << 24);
    ((size as f64 * blocks).round() as u64, (blocks + dither) as u64)
}
