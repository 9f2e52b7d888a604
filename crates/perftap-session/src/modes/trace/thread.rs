//! One traced thread: the steps that wait for their time, and the calls that are open.

use std::collections::VecDeque;
use std::fs::File;

use perftap_stacks::{CallStack, CallWriter, Steps};

use crate::switches::Switches;

#[derive(Default)]
pub(super) struct Thread {
    pub(super) waiting: VecDeque<Steps>,
    /// How many steps of the first batch have been written.
    written: usize,
    /// Once it has made a call.
    pub(super) calls: Option<CallStack>,
}

impl Thread {
    /// Writes the steps up to a time, and returns how many calls that has recorded.
    pub(super) fn write(
        &mut self,
        until: u64,
        switches: &Switches,
        out: &mut CallWriter<File>,
    ) -> u64 {
        let mut count = 0;
        while let Some(batch @ &Steps { pid, tid, .. }) = self.waiting.front() {
            let steps = &batch.steps[self.written..];
            let due = &steps[..steps.partition_point(|step| step.time <= until)];
            if self.calls.is_none() && (!due.is_empty() || steps.is_empty()) {
                let time = due.first().map_or(until, |step| step.time);
                let (thread, start) =
                    (out.recorder.thread(pid, tid, time), out.recorder.relative(time));
                self.calls = thread.map(|id| CallStack::new(id, start, switches.is_on(pid, tid)));
            }
            let is_finished = due.len() == steps.len();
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
