//! Concurrency mode's record of single reads and writes.

use serde::{Deserialize, Serialize};

use super::trace::{read_uleb128, write_uleb128};
use super::{Nanos, Operation};
use crate::{ResourceId, ThreadId};

/// Some of one thread's reads of, or writes to, one resource, in order of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransferCalls {
    /// Who made the calls.
    pub thread: ThreadId,
    /// The file, pipe or socket.
    pub resource: ResourceId,
    /// What the calls did.
    pub operation: Operation,
    start: Nanos,
    end: Nanos,
    /// A LEB128 number for each call: the nanoseconds since the one before returned.
    #[serde(with = "serde_bytes")]
    time_deltas: Vec<u8>,
    #[serde(with = "serde_bytes")]
    latencies: Vec<u8>,
    #[serde(with = "serde_bytes")]
    sizes: Vec<u8>,
}

/// One read, write or flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransferCall {
    /// When it returned.
    pub time: Nanos,
    /// Its time from entry to return.
    pub latency: Nanos,
    /// The bytes that it moved.
    pub bytes: u64,
}

impl TransferCalls {
    /// A record without calls, none of which will return before `start`.
    pub fn new(thread: ThreadId, resource: ResourceId, operation: Operation, start: Nanos) -> Self {
        let (time_deltas, latencies, sizes) = Default::default();
        Self { thread, resource, operation, start, end: start, time_deltas, latencies, sizes }
    }

    /// Adds a call. Times are monotonic: an earlier time is clamped to that of the previous call.
    pub fn push(&mut self, call: TransferCall) {
        write_uleb128(call.time.saturating_sub(self.end), &mut self.time_deltas);
        write_uleb128(call.latency, &mut self.latencies);
        write_uleb128(call.bytes, &mut self.sizes);
        self.end = self.end.max(call.time);
    }

    /// No call returned before this time.
    pub fn start(&self) -> Nanos {
        self.start
    }

    /// When its last call returned.
    pub fn end(&self) -> Nanos {
        self.end
    }

    /// Its size in bytes, before compression.
    pub fn size(&self) -> usize {
        self.time_deltas.len() + self.latencies.len() + self.sizes.len()
    }

    /// Its calls. In a damaged record they end early.
    pub fn calls(&self) -> impl Iterator<Item = TransferCall> {
        let (mut time_deltas, mut latencies) = (&self.time_deltas[..], &self.latencies[..]);
        let (mut sizes, mut time) = (&self.sizes[..], self.start);
        std::iter::from_fn(move || {
            time = time
                .checked_add(read_uleb128(&mut time_deltas)?)
                .filter(|&time| time <= self.end)?;
            Some(TransferCall {
                time,
                latency: read_uleb128(&mut latencies)?,
                bytes: read_uleb128(&mut sizes)?,
            })
        })
    }

    /// Whether its calls decode up to its end time.
    pub(crate) fn is_valid(&self) -> bool {
        self.calls().last().is_some_and(|call| call.time == self.end)
    }
}
