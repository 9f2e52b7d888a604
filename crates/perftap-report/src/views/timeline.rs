//! The lists of marks and of logged events.

use crate::analysis::timeline::fields;
use crate::report::{Hyperlink, Part, Rows};
use crate::{Cell, Layout, Report, Selection};

/// The marks, spans, pauses and collections.
pub fn marks<'p>(selection: &Selection<'p>) -> Report<'p> {
    let profile = selection.profile;
    let table = Rows::new(selection.timeline_markers())
        .column("time_ns", "Time (s)", |row| Cell::Time(row.start))
        .column("duration_ns", "Length", |row| row.end.map(|end| Cell::Duration(end - row.start)))
        .column("kind", "Kind", |row| row.kind)
        .column("id", "Id", |row| row.id.map(Cell::Id))
        .column("pid", "PID", |row| {
            Some(Cell::id(profile.processes[row.process(profile)?.index()].pid))
        })
        .column("tid", "TID", |row| Some(Cell::id(profile.threads[row.thread()?.index()].tid)))
        .column("text", "Text", |row| row.text)
        .row_links(|row| {
            let next_mark = || {
                let later = profile.marks.partition_point(|it| it.time <= row.start);
                profile.marks.get(later).map(|it| it.time)
            };
            let end = row.end.or_else(next_mark).unwrap_or(profile.duration + 1);
            (row.start < end).then(|| Hyperlink::stacks_of(Part::Period(row.start..end)))
        });
    advise_if_empty(
        Report::new("marks", selection, vec![table.table()]),
        "marks",
        "`perftap mark TEXT` sets one",
    )
}

/// The tracepoints that were logged.
pub fn events<'p>(selection: &Selection<'p>) -> Report<'p> {
    let profile = selection.profile;
    let table = Rows::new(selection.logged_events().collect())
        .column("time_ns", "Time (s)", |event| Cell::Time(event.time))
        .column("pid", "PID", |event| Cell::id(profile.process_of(event.thread).pid))
        .column("tid", "TID", |event| Cell::id(profile.threads[event.thread.index()].tid))
        .hidden("thread", |event| &*profile.threads[event.thread.index()].name)
        .column("name", "Event", |event| &*profile.event_types[event.kind.index()].name)
        .laid_out(Layout::Code, "fields", "Fields", |event| fields(profile, event))
        .row_links(|event| Some(Hyperlink::stacks_of(Part::Thread(event.thread))));
    advise_if_empty(
        Report::new("events", selection, vec![table.table()]),
        "events",
        "--log-events records them",
    )
}

/// If the report has no rows, adds advice on how to record some.
pub(super) fn advise_if_empty<'p>(mut report: Report<'p>, what: &str, remedy: &str) -> Report<'p> {
    if report.tables.iter().all(|table| table.rows == 0) {
        report.advice.push(format!("There are no {what} here; {remedy}."));
    }
    report
}
