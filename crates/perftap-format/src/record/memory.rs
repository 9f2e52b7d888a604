//! Records of memory mode.

use serde::{Deserialize, Serialize};

use super::Nanos;
use super::trace::{read_uleb128, write_uleb128};
use crate::{Definitions, StackId, ThreadId};

/// A batch of [`HeapChange`]s of all processes. It continues from the previous record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapChanges {
    /// How many allocations and frees have gone unrecorded since the record before.
    pub dropped: u64,
    start: Nanos,
    /// The state after the last change, against which the next is delta-encoded.
    last: Context,
    /// LEB128 numbers, in columns so that they compress well.
    #[serde(with = "serde_bytes")]
    codes: Vec<u8>,
    #[serde(with = "serde_bytes")]
    blocks: Vec<u8>,
    #[serde(with = "serde_bytes")]
    time_deltas: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Context {
    time: Nanos,
    slot: u32,
    thread: u32,
    interval: u32,
}

/// Allocation stacks, each with the number of its innermost frames that are allocator wrappers:
/// functions that take the size from their caller and return the block. The first record may be
/// empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wrappers(pub Vec<(StackId, u8)>);

/// An allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The allocating thread.
    pub thread: ThreadId,
    /// The allocation stack. The innermost frame is the allocator's caller.
    pub stack: StackId,
    /// The bytes that were asked for.
    pub size: u64,
    /// The mean number of bytes between samples; 1 if every block is recorded, and 0 for a mapping,
    /// since all mappings are recorded.
    pub interval: u32,
}

/// What happens to the block in a slot. A slot is reused once its block is gone, and a new slot
/// takes the next number, so a reader needs no more slots than the peak number of live blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapChange {
    /// It is allocated.
    Allocate(Block),
    /// It is freed.
    Free,
    /// It is freed by its own thread, which has allocated nothing since.
    FreeAtOnce,
    /// This many of its bytes are unmapped, and the rest stays.
    Trim(u64),
    /// It is still alive as its process ends or is detached.
    Abandon,
}

const PLAIN: [HeapChange; 3] = [HeapChange::Free, HeapChange::FreeAtOnce, HeapChange::Abandon];
const TRIM: u64 = 3;
const ALLOCATE: u64 = 4;
/// An allocation whose thread or interval differs from the previous one's.
const ALLOCATE_WITH_CONTEXT: u64 = 5;

impl HeapChanges {
    /// A record without changes, none of which will be earlier than `start`.
    pub fn new(start: Nanos) -> Self {
        Self { start, last: Context { time: start, ..Context::default() }, ..Self::default() }
    }

    /// Adds a change. Times are monotonic: an earlier time is clamped to that of the previous
    /// change.
    #[inline(always)]
    pub fn push(&mut self, time: Nanos, slot: u32, change: HeapChange) {
        let last = &mut self.last;
        let code = match change {
            HeapChange::Allocate(Block { thread, stack, size, interval }) => {
                write_uleb128(stack.0.into(), &mut self.blocks);
                write_uleb128(size, &mut self.blocks);
                if (last.thread, last.interval) == (thread.0, interval) {
                    ALLOCATE
                } else {
                    (last.thread, last.interval) = (thread.0, interval);
                    write_uleb128(thread.0.into(), &mut self.blocks);
                    write_uleb128(interval.into(), &mut self.blocks);
                    ALLOCATE_WITH_CONTEXT
                }
            }
            HeapChange::Trim(bytes) => {
                write_uleb128(bytes, &mut self.blocks);
                TRIM
            }
            plain => PLAIN.iter().position(|it| *it == plain).unwrap_or_default() as u64,
        };
        let step = slot.wrapping_sub(last.slot) as i32;
        write_uleb128(u64::from(((step << 1) ^ (step >> 31)) as u32) << 3 | code, &mut self.codes);
        write_uleb128(time.saturating_sub(last.time), &mut self.time_deltas);
        (last.slot, last.time) = (slot, last.time.max(time));
    }

    /// No change is earlier than this.
    pub fn start(&self) -> Nanos {
        self.start
    }

    /// The time of its last change.
    pub fn end(&self) -> Nanos {
        self.last.time
    }

    /// Its size in bytes, before compression.
    pub fn size(&self) -> usize {
        self.codes.len() + self.blocks.len() + self.time_deltas.len()
    }

    /// Its changes, each with its time and slot. In a damaged record they end early.
    #[inline]
    pub fn changes(&self) -> impl Iterator<Item = (Nanos, u32, HeapChange)> {
        let (mut codes, mut blocks, mut time_deltas) =
            (&self.codes[..], &self.blocks[..], &self.time_deltas[..]);
        let mut last = Context { time: self.start, ..Context::default() };
        let narrow = |bytes: &mut &[u8]| u32::try_from(read_uleb128(bytes)?).ok();
        std::iter::from_fn(move || {
            let code = read_uleb128(&mut codes)?;
            let step = (code >> 3) as u32;
            last.slot = last.slot.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
            last.time = last
                .time
                .checked_add(read_uleb128(&mut time_deltas)?)
                .filter(|&it| it <= self.end())?;
            let change = match code & 7 {
                code @ (ALLOCATE | ALLOCATE_WITH_CONTEXT) => {
                    let (stack, size) = (StackId(narrow(&mut blocks)?), read_uleb128(&mut blocks)?);
                    if code == ALLOCATE_WITH_CONTEXT {
                        (last.thread, last.interval) = (narrow(&mut blocks)?, narrow(&mut blocks)?);
                    }
                    let (thread, interval) = (ThreadId(last.thread), last.interval);
                    HeapChange::Allocate(Block { thread, stack, size, interval })
                }
                TRIM => HeapChange::Trim(read_uleb128(&mut blocks)?),
                code => *PLAIN.get(code as usize)?,
            };
            Some((last.time, last.slot, change))
        })
    }

    /// If it is valid: the number of slots after it, and an upper bound on the bytes that it
    /// represents. `u32::MAX` slots allow any.
    pub(crate) fn check(&self, defined: &Definitions, mut slots: u32) -> Option<(u32, u64)> {
        let (mut reached, mut bytes) = (self.start, 0u64);
        for (time, slot, change) in self.changes() {
            if let HeapChange::Allocate(it) = change {
                (it.thread.0 < defined.threads && it.stack.0 < defined.stacks).then_some(())?;
                bytes = bytes.checked_add(it.size)?.checked_add(u64::from(it.interval) + 2)?;
                slots = slots.checked_add((slot == slots).into())?;
            }
            reached = (slot < slots).then_some(time)?;
        }
        (reached == self.end()).then_some((slots, bytes))
    }
}
