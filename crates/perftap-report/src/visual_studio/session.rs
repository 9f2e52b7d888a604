//! The reports on the session: its settings, tasks, marks, counters and events.

use perftap_format::{Nanos, ProcessId, ThreadId};

use crate::analysis::advice;
use crate::analysis::timeline::fields;
use crate::report::Rows;
use crate::{Cell, Filter, Header, Metric, Selection, Table};

pub(super) fn header<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (header, origin) = (Header::of(selection), &selection.profile.origin);
    let mut rows: Vec<(_, Cell)> = vec![
        (
            "Collection Method",
            if selection.profile.holds.calls {
                "Instrumentation"
            } else if selection.profile.holds.waits {
                "Concurrency"
            } else {
                "Sampling"
            }
            .into(),
        ),
        ("Collector", header.collector.clone().into()),
        ("Sampling Event", header.label.clone().or(header.event.clone()).into()),
        ("Sampling Interval", Cell::Count(header.interval)),
        (
            if selection.profile.holds.calls { "Total Calls" } else { "Total Samples" },
            Cell::Count(header.samples),
        ),
        ("Total Elapsed Time", Cell::Time(header.duration_ns)),
        ("Number of Processors", Cell::Count(origin.cpus.into())),
        ("Architecture", origin.architecture.as_str().into()),
        ("Kernel", origin.kernel.as_str().into()),
        ("Perftap Version", origin.version.as_str().into()),
    ];
    rows.extend(header.warnings().into_iter().map(|warning| ("Data Quality", warning.into())));
    let rows =
        Rows::new(rows)
            .column("Name", "Name", |row| row.0)
            .column("Value", "Value", |row| row.1.clone());
    Table { key: "Header", ..rows.table() }
}

struct Task<'p> {
    process: ProcessId,
    kind: &'static str,
    id: u32,
    name: &'p str,
    lifetime: (Nanos, Option<Nanos>),
}

/// Each process, followed by its threads.
pub(super) fn tasks<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (profile, scope) = (selection.profile, &selection.scope);
    let mut rows = Vec::new();
    for (process, it) in (0..).map(ProcessId).zip(&profile.processes) {
        if scope.has_process(process) {
            rows.push(Task {
                process,
                kind: "Process",
                id: it.pid,
                name: &it.name,
                lifetime: (it.start, it.end),
            });
        }
    }
    for (thread, it) in (0..).map(ThreadId).zip(&profile.threads) {
        if scope.has_thread(thread) && it.tid != 0 {
            let lifetime = (it.start, it.end.or(profile.process_of(thread).end));
            rows.push(Task {
                process: it.process,
                kind: "Thread",
                id: it.tid,
                name: &it.name,
                lifetime,
            });
        }
    }
    rows.sort_by_key(|row| row.process);
    let rows = Rows::new(rows.into_iter().zip(0..).collect())
        .column("UniqueID", "Unique ID", |(_, number)| Cell::Id(*number))
        .column("ID", "ID", |(task, _)| Cell::Id(task.id.into()))
        .column("Name", "Name", |(task, _)| task.name)
        .column("BeginTime", "Begin Time", |(task, _)| Cell::Time(task.lifetime.0))
        .column("EndTime", "End Time", |(task, _)| {
            Cell::Time(task.lifetime.1.unwrap_or(profile.duration))
        })
        .column("Type", "Type", |(task, _)| task.kind);
    Table { key: "ProcessThread", ..rows.table() }
}

/// A mark's id, name and time, and the counters that were read then.
struct Mark<'p>(i64, &'p str, Nanos, Vec<Option<f64>>);

fn mark_rows<'p>(selection: &Selection<'p>, mut rows: Vec<Mark<'p>>) -> Rows<'p, Mark<'p>> {
    let (from, to) = selection.period();
    let marks = selection.timeline_markers().into_iter().filter(|marker| marker.end.is_none());
    rows.insert(0, Mark(0, "Start of Program", from, vec![]));
    rows.extend(marks.map(|mark| Mark(mark.id.unwrap_or(0), mark.text, mark.start, vec![])));
    rows.push(Mark(0, "End of Program", to, vec![]));
    rows.sort_by_key(|mark| mark.2);
    Rows::new(rows)
        .column("MarkID", "Mark ID", |mark| Cell::Id(mark.0))
        .column("MarkName", "Mark Name", |mark| mark.1)
        .column("Timestamp", "Timestamp", |mark| Cell::Time(mark.2))
}

/// The marks, between one for the start and one for the end.
pub fn marks<'p>(selection: &Selection<'p>) -> Table<'p> {
    Table { key: "Mark", ..mark_rows(selection, Vec::new()).table() }
}

/// The marks, and an automatic one for each reading, with a column for each counter.
pub(super) fn counters<'p>(selection: &Selection<'p>) -> Table<'p> {
    let counters = &selection.profile.counters;
    let readings = selection.readings();
    let marks = readings.chunk_by(|a, b| a.0 == b.0).map(|readings| {
        let mut values = vec![None; counters.len()];
        readings.iter().for_each(|&(_, id, value)| values[id.index()] = Some(value));
        Mark(0, "AutoMark", readings[0].0, values)
    });
    let mut rows = mark_rows(selection, marks.collect());
    for (index, counter) in counters.iter().enumerate() {
        let name =
            counter.pid.map_or(counter.name.clone(), |pid| format!("{} ({pid})", counter.name));
        let value = move |mark: &Mark| mark.3.get(index).copied().flatten().map(Cell::Number);
        rows = rows.column(format!("Counter{}", index + 1), name, value);
    }
    Table { key: "Counter", ..rows.table() }
}

pub(super) fn events<'p>(selection: &Selection<'p>) -> Table<'p> {
    let profile = selection.profile;
    let rows = Rows::new(selection.logged_events().collect())
        .column("Timestamp", "Timestamp", |event| Cell::Time(event.time))
        .column("PID", "Process ID", |event| Cell::Id(profile.process_of(event.thread).pid.into()))
        .column("TID", "Thread ID", |event| {
            Cell::Id(profile.threads[event.thread.index()].tid.into())
        })
        .column("Name", "Name", |event| &*profile.event_types[event.kind.index()].name)
        .column("Fields", "Fields", |event| fields(profile, event));
    Table { key: "ETW", ..rows.table() }
}

/// The data's quality, and the summary's advice on the whole recording in its own metric.
pub(super) fn warnings<'p>(selection: &Selection<'p>) -> Table<'p> {
    let profile = selection.profile;
    let mut rows: Vec<_> =
        Header::of(selection).warnings().into_iter().map(|it| ("Quality", it)).collect();
    // Waits get their advice from the bottleneck, so the other advice is on the CPU samples.
    let metric =
        if profile.holds.waits { Metric::sampled(profile) } else { Metric::available(profile)[0] };
    if let Ok(whole) = Selection::new(profile, metric, &Filter::default()) {
        rows.extend(
            crate::analysis::concurrency::bottleneck(&whole).map(|it| ("Advice", it.sentence)),
        );
        let advice = advice::about(&whole, &whole.by_site(|site| site.function));
        rows.extend(advice.into_iter().map(|advice| ("Advice", advice)));
    }
    let rows = Rows::new(rows).column("RuleID", "Rule ID", |row| row.0).column(
        "Description",
        "Description",
        |row| row.1.clone(),
    );
    Table { key: "RuleWarning", ..rows.table() }
}
