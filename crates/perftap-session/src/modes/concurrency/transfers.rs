//! Gathers each thread's reads and writes into records.

use perftap_format::{
    Nanos, Operation, ResourceId, SegmentBuilder, ThreadId, TransferCall, TransferCalls, Transfers,
};
use rustc_hash::FxHashMap;

/// A record is written once it has this many bytes, so that it fits a chunk however many calls
/// come.
const MAX_RECORD_SIZE: usize = 64 << 10;

type Key = (ThreadId, ResourceId, Operation);

/// The calls that have not been written yet.
#[derive(Default)]
pub(super) struct PendingTransfers(FxHashMap<Key, TransferCalls>);

impl PendingTransfers {
    pub(super) fn add(&mut self, key: Key, call: TransferCall, writer: &mut SegmentBuilder) {
        let new = || TransferCalls::new(key.0, key.1, key.2, call.time);
        let calls = self.0.entry(key).or_insert_with(new);
        calls.push(call);
        if calls.size() >= MAX_RECORD_SIZE {
            self.0.remove(&key).into_iter().for_each(|calls| write(calls, writer));
        }
    }

    pub(super) fn write(&mut self, writer: &mut SegmentBuilder) {
        self.0.drain().for_each(|(_, calls)| write(calls, writer));
    }
}

/// The summary record is for older readers, which skip the record of individual calls.
fn write(record: TransferCalls, writer: &mut SegmentBuilder) {
    let TransferCalls { thread, resource, operation, .. } = record;
    let (start, end) = (record.start(), record.end());
    let (mut calls, mut bytes, mut latency, mut longest) = (0, 0, 0, 0);
    for call in record.calls() {
        (calls, bytes) = (calls + 1, bytes + call.bytes);
        (latency, longest) = (latency + call.latency, Nanos::max(longest, call.latency));
    }
    writer.add(record);
    writer.add(Transfers {
        start,
        end,
        thread,
        resource,
        operation,
        calls,
        bytes,
        latency,
        longest,
    });
}
