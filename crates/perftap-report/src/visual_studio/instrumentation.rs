//! The reports on code for a traced recording. Times are in milliseconds.

use std::cmp::Reverse;
use std::hash::Hash;

use anyhow::Result;
use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::code::*;
use crate::analysis::sites::module_key;
use crate::analysis::timeline::fields;
use crate::analysis::trace::{CallStats, Paths, TimeStats};
use crate::model::ROOT;
use crate::query::Cost;
use crate::report::Rows;
use crate::{Cell, Layout, Selection, Table};

type Column<'p> = (String, Box<dyn Fn(&CallStats) -> Cell<'p>>);
type Kind = (&'static str, fn(&CallStats) -> &TimeStats);

/// The first two are shares of the elapsed time, and the others of the application time.
const KINDS: [Kind; 4] = [
    ("Elapsed Inclusive Time", |it| &it.elapsed),
    ("Elapsed Exclusive Time", |it| &it.own_elapsed),
    ("Application Inclusive Time", |it| &it.application),
    ("Application Exclusive Time", |it| &it.own_application),
];

/// All the selected elapsed time, and all the application time.
fn totals<'a>(call_stats: impl Iterator<Item = &'a CallStats>) -> [Nanos; 2] {
    call_stats
        .fold([0, 0], |sum, it| [sum[0] + it.own_elapsed.total, sum[1] + it.own_application.total])
}

/// The call statistics columns in Visual Studio's order. Those not in `shown` are for XML only.
fn call_stats_columns<'p>(
    selection: &Selection,
    call_stats: Vec<CallStats>,
    totals: [Nanos; 2],
    shown: Option<&[&str]>,
) -> Table<'p> {
    let mut columns: Vec<Column<'p>> = Vec::new();
    for (name, kind) in KINDS {
        columns.push((name.into(), Box::new(move |it| Cell::Duration(kind(it).total))));
    }
    for (index, (name, kind)) in KINDS.into_iter().enumerate() {
        columns.push((
            format!("{name} %"),
            Box::new(move |it| Cell::percent(kind(it).total, totals[index / 2])),
        ));
    }
    columns
        .push(("Time Inclusive Probe Overhead".into(), Box::new(|it| Cell::Duration(it.overhead))));
    columns.push((
        "Time Exclusive Probe Overhead".into(),
        Box::new(|it| Cell::Duration(it.own_overhead)),
    ));
    for (name, kind) in KINDS {
        let call_stats: [(_, fn(&TimeStats) -> _); 3] =
            [("Min", TimeStats::min), ("Avg", TimeStats::mean), ("Max", TimeStats::max)];
        for (prefix, measure) in call_stats {
            // Consumers of this format need a number even for a call that never returned, such as
            // `exit`.
            let time =
                move |it: &CallStats| measure(kind(it)).unwrap_or(kind(it).total / it.calls.max(1));
            columns
                .push((format!("{prefix} {name}"), Box::new(move |it| Cell::Duration(time(it)))));
        }
    }
    columns.push(("Number of Calls".into(), Box::new(|it| Cell::Count(it.calls))));
    let position =
        |header: &str| shown.map_or(Some(0), |shown| shown.iter().position(|it| *it == header));
    columns.sort_by_key(|(header, _)| position(header));
    let mut rows = Rows::new(call_stats);
    for (header, cell) in columns {
        let layout = if position(&header).is_some() { Layout::Plain } else { Layout::Hidden };
        rows = rows.laid_out(layout, header.replace(' ', "").replace('%', "Percent"), header, cell);
    }
    for (index, counter) in selection.profile.trace.counters.iter().enumerate() {
        let (number, name) = (index + 1, &counter.name);
        rows = rows
            .column(format!("Counter{number}Inclusive"), format!("{name} Inclusive"), move |it| {
                Cell::Count(it.count(index).total)
            })
            .column(format!("Counter{number}Exclusive"), format!("{name} Exclusive"), move |it| {
                Cell::Count(it.count(index).own)
            });
    }
    rows.table()
}

/// Inserts call statistics after the first `position` columns of a table.
fn with_call_stats<'p>(mut table: Table<'p>, position: usize, call_stats: Table<'p>) -> Table<'p> {
    table.columns.splice(position..position, call_stats.columns);
    table
}

fn process_of(selection: &Selection, thread: ThreadId) -> u32 {
    selection.profile.threads[thread.index()].process.0
}

/// A row for each process and each key of a node, the costliest first.
fn aggregate<K: Copy + Eq + Hash>(
    selection: &Selection,
    key: impl Fn(u32) -> Option<K>,
    row: impl Fn(K) -> Row,
) -> Vec<(Row, CallStats)> {
    let rows = selection
        .call_stats(|it| process_of(selection, it), |process, node| Some((process, key(node)?)));
    let mut rows: Vec<_> =
        rows.into_iter().map(|((process, key), it)| (Row { process, ..row(key) }, it)).collect();
    rows.sort_by_key(|(_, call_stats)| Reverse(call_stats.elapsed.total));
    rows
}

fn by_function(selection: &Selection) -> Vec<(Row, CallStats)> {
    aggregate(selection, |node| Some(selection.site(node).function), row_of)
}

pub(super) fn functions<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (rows, call_stats): (_, Vec<_>) = by_function(selection).into_iter().unzip();
    let totals = totals(call_stats.iter());
    let names = table(selection, "Function", rows, &[&[NAME], &DEFINITION, &OWNER], &[]);
    with_call_stats(names, 1, call_stats_columns(selection, call_stats, totals, None))
}

pub(super) fn modules<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (code, members) = (selection.code(), module_representatives(selection));
    let key = |node| Some(module_key(code, selection.site(node).function));
    let (rows, call_stats): (_, Vec<_>) =
        aggregate(selection, key, |key| row_of(members[&key])).into_iter().unzip();
    let totals = totals(call_stats.iter());
    let names = table(selection, "Module", rows, &[&[MODULE_OR_PSEUDO_FRAME], &OWNER], &[]);
    with_call_stats(names, 1, call_stats_columns(selection, call_stats, totals, None))
}

pub(super) fn callers<'p>(selection: &Selection<'p>) -> Table<'p> {
    let function = |node| (node != ROOT).then(|| selection.site(node).function);
    let key = |node| Some((function(selection.stacks.parent(node))?, function(node)?));
    let calls = aggregate(selection, key, |(caller, callee)| Row {
        relation: ("Callee", caller),
        ..row_of(callee)
    });
    let roots = by_function(selection);
    let totals = totals(roots.iter().map(|it| &it.1));
    let related = relate(&roots, &calls, |it| it.0);
    let (rows, call_stats) = related.map(|(row, it)| (row, it.1.clone())).unzip();
    let names = table(selection, "CallerCallee", rows, &[&[TYPE, NAME], &RELATION], &[]);
    with_call_stats(names, 2, call_stats_columns(selection, call_stats, totals, None))
}

pub(super) fn calltree<'p>(selection: &Selection<'p>) -> Table<'p> {
    const SHOWN: [&str; 5] = [
        "Number of Calls",
        "Elapsed Inclusive Time %",
        "Elapsed Exclusive Time %",
        "Avg Elapsed Inclusive Time",
        "Avg Elapsed Exclusive Time",
    ];
    let (tree_rows, rows) = tree_rows(selection);
    let call_stats =
        Paths::new(selection).call_stats(selection, &tree_rows, |it| process_of(selection, it));
    let mut call_stats: Vec<CallStats> =
        call_stats.into_iter().map(Option::unwrap_or_default).collect();
    let totals = totals(call_stats.iter());
    // A process's row has the time of the rows beneath it.
    let mut sums = FxHashMap::<u32, Cost>::default();
    for (row, it) in rows.iter().zip(&call_stats) {
        let sum = sums.entry(row.process).or_default();
        (sum.total, sum.own) =
            (sum.total + it.own_elapsed.total, sum.own + it.own_application.total);
    }
    for (row, it) in rows.iter().zip(&mut call_stats).filter(|(row, _)| row.level == 0) {
        Cost { total: it.elapsed.total, own: it.application.total } = sums[&row.process];
    }
    let names = table(selection, "CallTree", rows, &[&[LEVEL, NAME, MODULE]], &TREE_EXTRAS);
    with_call_stats(names, 2, call_stats_columns(selection, call_stats, totals, Some(&SHOWN)))
}

/// What `/calltrace` lists: each entry, exit, mark and logged event.
pub fn calltrace<'p>(selection: &Selection<'p>) -> Result<Table<'p>> {
    struct Line<'p> {
        time: Nanos,
        kind: &'static str,
        thread: Option<ThreadId>,
        name: Cell<'p>,
        call_event: Option<crate::analysis::trace::CallEvent>,
    }
    let (profile, scope) = (selection.profile, &selection.scope);
    let call_events = selection.all_call_events(0)?.into_iter().map(|call_event| Line {
        time: call_event.time(),
        kind: if call_event.is_exit { "Exit" } else { "Enter" },
        thread: Some(call_event.call.thread),
        name: profile.code.export_name(call_event.call.function).into(),
        call_event: Some(call_event),
    });
    let marks = profile
        .marks
        .iter()
        .filter(|it| scope.has_time(it.time) && it.thread.is_none_or(|it| scope.has_thread(it)));
    let marks = marks.map(|it| {
        let name =
            it.id.filter(|_| it.text.is_empty()).map_or(it.text.clone(), |id| id.to_string());
        Line { time: it.time, kind: "Mark", thread: it.thread, name: name.into(), call_event: None }
    });
    let events = selection.logged_events().map(|it| {
        let name = format!("{} {}", profile.event_types[it.kind.index()].name, fields(profile, it));
        Line {
            time: it.time,
            kind: "Event",
            thread: Some(it.thread),
            name: name.into(),
            call_event: None,
        }
    });
    let mut lines: Vec<Line> = call_events.chain(marks).chain(events).collect();
    lines.sort_by_key(|line| line.time);
    let on_exit =
        |line: &Line| line.call_event.as_ref().filter(|it| it.is_exit).map(|it| it.call.inclusive);
    let table = Rows::new(lines)
        .column("Type", "Type", |it| it.kind)
        .column("Timestamp", "Timestamp", |it| Cell::Duration(it.time))
        .column("PID", "Process ID", |it| it.thread.map(|it| Cell::id(profile.process_of(it).pid)))
        .column("TID", "Thread ID", |it| {
            it.thread.map(|it| Cell::id(profile.threads[it.index()].tid))
        })
        .column("Level", "Level", |it| {
            it.call_event.as_ref().map(|it| Cell::Count(u64::from(it.call.depth) + 1))
        })
        .column("Name", "Name", |it| it.name.clone())
        .column("ModuleName", "Module Name", |it| {
            it.call_event
                .as_ref()
                .and_then(|it| profile.code.module_of(it.call.function))
                .map_or("", |it| &it.name)
        })
        .column("ElapsedInclusiveTime", KINDS[0].0, move |it| {
            on_exit(it).map(|it| Cell::Duration(it.elapsed))
        })
        .column("ApplicationInclusiveTime", KINDS[2].0, move |it| {
            on_exit(it).map(|it| Cell::Duration(it.application))
        });
    Ok(Table { key: "CallTrace", ..table.table() })
}
