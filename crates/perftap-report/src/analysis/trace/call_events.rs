//! The entries and exits of calls, in time order.

use std::rc::Rc;

use anyhow::{Result, ensure};
use perftap_format::Nanos;

use super::TracedCall;
use crate::Selection;
use crate::display::units;

/// The maximum number of entries and exits in a list.
const MAX_CALL_EVENTS: usize = 10_000_000;

/// An entry or an exit.
#[derive(Clone)]
pub(crate) struct CallEvent {
    pub(crate) call: Rc<TracedCall>,
    pub(crate) is_exit: bool,
}

impl CallEvent {
    pub(crate) fn time(&self) -> Nanos {
        if self.is_exit { self.call.end } else { self.call.start }
    }
}

impl Selection<'_> {
    /// The first `max_rows` entries and exits of the calls that take at least `min_cost`, in time
    /// order, and whether there are more.
    pub(crate) fn call_events(&self, min_cost: Nanos, max_rows: usize) -> (Vec<CallEvent>, bool) {
        let (mut call_events, mut has_more) = (Vec::new(), false);
        // Events with equal timestamps keep their order within the thread.
        let mut keep_first = |call_events: &mut Vec<(Nanos, u64, CallEvent)>| {
            call_events.sort_unstable_by_key(|it| (it.0, it.1));
            has_more |= call_events.len() > max_rows;
            call_events.truncate(max_rows);
            call_events.last().filter(|_| has_more).map_or(Nanos::MAX, |it| it.0)
        };
        let (mut number, mut entries, mut latest) = (0, Vec::new(), Nanos::MAX);
        for thread in self.traced_threads() {
            self.for_each_call(thread, |call, is_exit| {
                number += 1;
                if !is_exit {
                    return entries.push(number);
                }
                let entry = entries.pop().unwrap_or_default();
                if call.inclusive.elapsed >= min_cost && call.start <= latest {
                    let call = Rc::new(*call);
                    let seen = [(call.begins, false, entry), (call.ends, true, number)];
                    call_events.extend(seen.into_iter().filter(|it| it.0).map(
                        |(_, is_exit, number)| {
                            let call_event = CallEvent { call: call.clone(), is_exit };
                            (call_event.time(), number, call_event)
                        },
                    ));
                }
                if call_events.len() > max_rows + max_rows / 2 {
                    latest = keep_first(&mut call_events);
                }
            });
        }
        keep_first(&mut call_events);
        (call_events.into_iter().map(|it| it.2).collect(), has_more)
    }

    /// All entries and exits, unless they are too many for a list.
    pub(crate) fn all_call_events(&self, min_cost: Nanos) -> Result<Vec<CallEvent>> {
        let too_many = || {
            format!(
                "a list holds {} entries and exits at most; choose a shorter time, or one thread",
                units::count(MAX_CALL_EVENTS as u64)
            )
        };
        ensure!(min_cost > 0 || self.samples <= MAX_CALL_EVENTS as u64 / 2, too_many());
        let (call_events, has_more) = self.call_events(min_cost, MAX_CALL_EVENTS);
        ensure!(!has_more, too_many());
        Ok(call_events)
    }
}
