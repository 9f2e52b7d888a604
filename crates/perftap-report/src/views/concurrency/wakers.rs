//! Wake-ups, by waker and woken thread.

use perftap_format::{ThreadId, Waker, WakerId};
use rustc_hash::FxHashMap;

use super::{Detail, link_to_waiter, report, top};
use crate::report::{Part, Rows};
use crate::{Cell, Report, Selection};

/// For each waker and each thread that it woke, with the function of each: the waits that it ended.
pub fn wakers<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, schedule) = (selection.profile, &selection.profile.schedule);
    // Merge wakers with the same thread and function, or the same other cause, into the first of
    // them.
    let mut first = FxHashMap::default();
    let alike = (0..).map(WakerId).zip(&schedule.wakers).map(|(id, waker)| {
        *first.entry((waker.thread().ok_or(&waker.cause), waker.stack.function)).or_insert(id)
    });
    let alike: Vec<_> = alike.collect();
    let mut rows = selection.waits_by(|it, wait| {
        let waker = alike[it.waker.filter(|_| !it.ends_after_range)?.index()];
        Some((waker, it.thread, wait.stack.function, wait.reason))
    });
    let title = top(&mut rows, "Wake-ups, by the time that they ended", detail, |row| row.1.time);
    let thread = |id: ThreadId| &profile.threads[id.index()];
    let table = Rows::new(rows)
        .stats_columns(|row| row.1)
        .column("kind", "Kind", |row| row.0.3.name())
        .hidden("waker_kind", |row| match schedule.waker(row.0.0).cause {
            Waker::Thread { .. } => "thread",
            Waker::Timer => "timer",
            Waker::Interrupt => "interrupt",
            Waker::Outside(_) => "outside",
        })
        .hidden("waker_tid", move |row| {
            schedule.waker(row.0.0).thread().map(|id| Cell::id(thread(id).tid))
        })
        .column("waker", "Waker", |row| profile.waker_label(row.0.0))
        .optional_function(profile, ["waker_function", "In"], |row| {
            schedule.waker(row.0.0).stack.function
        })
        .thread(profile, |row| row.0.1)
        .optional_function(profile, ["function", "Waited in"], |row| row.0.2)
        .row_links(|&((_, thread, function, reason), _)| {
            Some(link_to_waiter(function, reason, None).of(Some(Part::Thread(thread))))
        });
    report("wakers", selection, vec![table.table().titled("rows", title)])
}
