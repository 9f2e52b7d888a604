//! Divides a thread's counted events among its calls.

use super::TracedCall;
use crate::model::CallCounter;
use crate::query::Cost;

/// Follows the entries and exits of one thread.
pub(super) struct CallCounts<'p> {
    counters: &'p [CallCounter],
    /// For each open call and each counter, the events in its callees so far.
    in_callees: Vec<u64>,
    last: Vec<Cost>,
}

impl<'p> CallCounts<'p> {
    pub(super) fn new(counters: &'p [CallCounter]) -> Self {
        Self { counters, in_callees: vec![0; counters.len()], last: Vec::new() }
    }

    /// At an exit, returns the call's events for each counter.
    #[inline]
    pub(super) fn visit(&mut self, call: &TracedCall, is_exit: bool) -> &[Cost] {
        let width = self.counters.len();
        if width > 0 && is_exit {
            let start = self.in_callees.len() - width;
            let (outer, own) = self.in_callees.split_at_mut(start);
            self.last.clear();
            for ((counter, in_callees), of_caller) in
                self.counters.iter().zip(own).zip(&mut outer[start - width..])
            {
                let total = counter.count(call.thread, call.start..call.end);
                self.last.push(Cost { own: total.saturating_sub(*in_callees), total });
                *of_caller = of_caller.saturating_add(total);
            }
            self.in_callees.truncate(start);
        } else if width > 0 {
            self.in_callees.resize(self.in_callees.len() + width, 0);
        }
        &self.last
    }
}
