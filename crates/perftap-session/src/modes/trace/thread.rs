//! One traced thread: its pending call events, and its open calls.

use std::collections::VecDeque;

use perftap_stacks::{CallEventBatch, CallStack, CallWriter};

use crate::enable_state::EnableState;

#[derive(Default)]
pub(super) struct Thread {
    pub(super) waiting: VecDeque<CallEventBatch>,
    /// Where its probes' code is mapped.
    pub(super) agent_base: u64,
    /// How many events of the first batch have been written.
    written: usize,
    /// `None` until it has made a call.
    pub(super) calls: Option<CallStack>,
}

impl Thread {
    /// Writes the events up to a time, and returns how many calls that has recorded.
    pub(super) fn write(
        &mut self,
        until: u64,
        enable_state: &EnableState,
        out: &mut CallWriter,
    ) -> u64 {
        let mut count = 0;
        while let Some(batch @ &CallEventBatch { pid, tid, .. }) = self.waiting.front() {
            let events = &batch.steps[self.written..];
            let due = &events[..events.partition_point(|event| event.time <= until)];
            if self.calls.is_none() && (!due.is_empty() || events.is_empty()) {
                let time = due.first().map_or(until, |event| event.time);
                let (thread, start) =
                    (out.recorder.thread(pid, tid, time), out.recorder.relative(time));
                self.calls =
                    thread.map(|id| CallStack::new(id, start, enable_state.is_on(pid, tid)));
            }
            let is_finished = due.len() == events.len();
            if let Some(calls) = &mut self.calls {
                count += calls.apply(due, batch.probe_cost, out);
                calls.count_dropped(if is_finished { batch.dropped } else { 0 });
            }
            if !is_finished {
                self.written += due.len();
                break;
            }
            self.written = 0;
            self.waiting.pop_front();
        }
        count
    }
}
