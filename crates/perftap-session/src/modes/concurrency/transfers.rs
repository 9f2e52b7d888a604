//! Adds up each thread's reads and writes over a period.

use std::fs::File;

use perftap_format::{Nanos, Operation, ResourceId, ThreadId, Transfers, Writer};
use perftap_stacks::Transfer;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Sums(FxHashMap<(ThreadId, ResourceId, Operation), Transfers>);

impl Sums {
    /// `start` is when the thread's part in the period began.
    pub(super) fn add(
        &mut self,
        (thread, resource): (ThreadId, ResourceId),
        start: Nanos,
        &Transfer { operation, bytes, .. }: &Transfer,
        latency: Nanos,
    ) {
        let sum = self.0.entry((thread, resource, operation)).or_insert_with(|| {
            let (end, calls, bytes, latency, longest) = Default::default();
            Transfers { start, end, thread, resource, operation, calls, bytes, latency, longest }
        });
        (sum.calls, sum.bytes) = (sum.calls + 1, sum.bytes + bytes);
        (sum.latency, sum.longest) = (sum.latency + latency, sum.longest.max(latency));
    }

    /// Ends the period.
    pub(super) fn write(&mut self, end: Nanos, writer: &mut Writer<File>) {
        self.0
            .drain()
            .for_each(|(_, sum)| writer.add(Transfers { end: end.max(sum.start), ..sum }));
    }
}
