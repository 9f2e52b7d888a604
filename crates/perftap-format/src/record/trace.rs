//! Records of trace mode.

use serde::{Deserialize, Serialize};

use super::Nanos;
use crate::{StackId, ThreadId};

/// A batch of one thread's calls, as a sequence of [`Move`]s.
///
/// It continues from the thread's previous record. Calls that are still open after the last record
/// end with the thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    /// Who made them.
    pub thread: ThreadId,
    /// What one probe cost, in picoseconds. The times include the probes.
    pub probe_cost: u32,
    /// How many events the thread has dropped since its record before.
    pub dropped: u64,
    start: Nanos,
    end: Nanos,
    /// Event codes and time deltas in nanoseconds, as LEB128 numbers. They are separate columns
    /// because the codes are repetitive and compress well, while the deltas are noise.
    #[serde(with = "serde_bytes")]
    codes: Vec<u8>,
    #[serde(with = "serde_bytes")]
    time_deltas: Vec<u8>,
}

/// What a reader needs of a [`Calls`] record before it replays that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are those of the record")]
pub struct CallsHeader {
    pub thread: ThreadId,
    pub probe_cost: u32,
    pub dropped: u64,
    pub end: Nanos,
}

/// A trace event of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// It calls a function. The stack is that of its innermost call, with this one's frame added.
    Enter(StackId),
    /// It is found to be in a call that began while collection was paused.
    Rejoin(StackId),
    /// Its innermost call ends.
    Leave,
    /// Tracking of all its open calls is lost.
    Cut,
    /// It runs a probe that changes nothing. This has the same time as the previous move.
    Probe,
    /// It begins to wait for perftap, or to drop events.
    Stall,
    /// The stall ends.
    Resume,
    /// It is switched out.
    Off,
    /// It is switched in.
    On,
}

/// The moves without a stack, indexed by code. Higher codes come in pairs, one pair for each stack.
const PLAIN: [Move; 7] =
    [Move::Leave, Move::Probe, Move::Cut, Move::Stall, Move::Resume, Move::Off, Move::On];
const FIRST_STACK_CODE: u64 = 8;

impl Calls {
    /// A record without moves, none of which will be earlier than `start`.
    pub fn new(thread: ThreadId, start: Nanos, probe_cost: u32) -> Self {
        let (codes, time_deltas) = Default::default();
        Self { thread, probe_cost, dropped: 0, start, end: start, codes, time_deltas }
    }

    /// Adds a move. Times are monotonic: an earlier time is clamped to that of the previous move.
    #[inline(always)]
    pub fn push(&mut self, time: Nanos, change: Move) {
        let code = match change {
            Move::Enter(stack) => FIRST_STACK_CODE + 2 * u64::from(stack.0),
            Move::Rejoin(stack) => FIRST_STACK_CODE + 2 * u64::from(stack.0) + 1,
            plain => PLAIN.iter().position(|it| *it == plain).unwrap_or_default() as u64,
        };
        write_uleb128(code, &mut self.codes);
        if change != Move::Probe {
            write_uleb128(time.saturating_sub(self.end), &mut self.time_deltas);
            self.end = self.end.max(time);
        }
    }

    /// No move is earlier than this.
    pub fn start(&self) -> Nanos {
        self.start
    }

    /// The time of its last move.
    pub fn end(&self) -> Nanos {
        self.end
    }

    /// Its size in bytes, before compression.
    #[inline]
    pub fn size(&self) -> usize {
        self.codes.len() + self.time_deltas.len()
    }

    /// All but its moves.
    pub fn header(&self) -> CallsHeader {
        let Self { thread, probe_cost, dropped, end, .. } = *self;
        CallsHeader { thread, probe_cost, dropped, end }
    }

    /// Its moves, each with its time. In a damaged record they end early.
    #[inline]
    pub fn moves(&self) -> impl Iterator<Item = (Nanos, Move)> {
        let (mut codes, mut time_deltas, mut time) =
            (&self.codes[..], &self.time_deltas[..], self.start);
        std::iter::from_fn(move || {
            let code = read_uleb128(&mut codes)?;
            let change = match code.checked_sub(FIRST_STACK_CODE) {
                None => *PLAIN.get(code as usize)?,
                Some(code) if code % 2 == 0 => Move::Enter(StackId((code / 2).try_into().ok()?)),
                Some(code) => Move::Rejoin(StackId((code / 2).try_into().ok()?)),
            };
            if change != Move::Probe {
                time = time
                    .checked_add(read_uleb128(&mut time_deltas)?)
                    .filter(|&time| time <= self.end)?;
            }
            Some((time, change))
        })
    }

    /// Whether its moves decode up to its end time, and use only stack ids below `stacks`.
    pub(crate) fn is_valid(&self, stacks: u32) -> bool {
        let last = self.moves().try_fold(self.start, |_, (time, change)| match change {
            Move::Enter(stack) | Move::Rejoin(stack) => (stack.0 < stacks).then_some(time),
            _ => Some(time),
        });
        last == Some(self.end)
    }
}

#[inline(always)]
pub(super) fn write_uleb128(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
pub(super) fn read_uleb128(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// A function that was selected for tracing, but not instrumented.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Skipped {
    /// The name of its file.
    pub module: String,
    /// Its name.
    pub function: String,
    /// Why.
    pub reason: String,
}

/// Overflows of a performance counter. Each belongs to the calls that its thread was in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterOverflows {
    /// The event's name, or the user's label for it.
    pub name: String,
    /// How many events each overflow stands for.
    pub interval: u64,
    /// Where and when. A record without any only says that the event is counted.
    pub list: Vec<(ThreadId, Nanos)>,
}
