//! Writes the overflows of a trace's counters.

use perftap_format::{CounterOverflows, Nanos, SegmentBuilder, ThreadId};

const MAX_OVERFLOWS_IN_RECORD: usize = 16 << 10;

pub(super) struct OverflowWriter {
    /// The next record of each.
    pending: Vec<CounterOverflows>,
    /// Whether this segment has their names. One that never overflows still gets its columns.
    are_named: bool,
}

impl OverflowWriter {
    pub(super) fn new(names: impl Iterator<Item = String>) -> Self {
        let pending = names.map(|name| CounterOverflows { name, interval: 1, list: Vec::new() });
        Self { pending: pending.collect(), are_named: false }
    }

    pub(super) fn add(&mut self, index: usize, interval: u64, at: Option<(ThreadId, Nanos)>) {
        self.pending[index].interval = interval;
        self.pending[index].list.extend(at);
    }

    pub(super) fn begin_segment(&mut self) {
        self.are_named = false;
    }

    pub(super) fn write(&mut self, writer: &mut SegmentBuilder) {
        for record in &mut self.pending {
            let all = std::mem::take(&mut record.list);
            let empty = (!self.are_named).then_some(&[][..]);
            for list in all.chunks(MAX_OVERFLOWS_IN_RECORD).chain(empty) {
                writer.add(CounterOverflows { list: list.into(), ..record.clone() });
            }
        }
        self.are_named = true;
    }
}
