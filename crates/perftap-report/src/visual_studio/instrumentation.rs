//! The reports on code for a traced recording. Times are in milliseconds.

use std::cmp::Reverse;
use std::hash::Hash;

use anyhow::Result;
use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::code::*;
use crate::model::ROOT;
use crate::query::Cost;
use crate::table::Rows;
use crate::trace::{Figures, Paths, Spread};
use crate::views::flat::module_key;
use crate::views::timeline::fields;
use crate::{Cell, Layout, Selection, Table};

type Column<'p> = (String, Box<dyn Fn(&Figures) -> Cell<'p>>);
type Kind = (&'static str, fn(&Figures) -> &Spread);

/// The first two are shares of the elapsed time, and the others of the application time.
const KINDS: [Kind; 4] = [
    ("Elapsed Inclusive Time", |it| &it.elapsed),
    ("Elapsed Exclusive Time", |it| &it.own_elapsed),
    ("Application Inclusive Time", |it| &it.application),
    ("Application Exclusive Time", |it| &it.own_application),
];

/// All the chosen elapsed time, and all the application time.
fn totals<'a>(figures: impl Iterator<Item = &'a Figures>) -> [Nanos; 2] {
    figures
        .fold([0, 0], |sum, it| [sum[0] + it.own_elapsed.total, sum[1] + it.own_application.total])
}

/// The columns of figures in Visual Studio's order. Those not in `shown` are for XML only.
fn figure_columns<'p>(
    figures: Vec<Figures>,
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
        let figures: [(_, fn(&Spread) -> _); 3] =
            [("Min", Spread::least), ("Avg", Spread::mean), ("Max", Spread::most)];
        for (prefix, figure) in figures {
            // Its readers need a number even for a call that never returned, such as that of `exit`.
            let time =
                move |it: &Figures| figure(kind(it)).unwrap_or(kind(it).total / it.calls.max(1));
            columns
                .push((format!("{prefix} {name}"), Box::new(move |it| Cell::Duration(time(it)))));
        }
    }
    columns.push(("Number of Calls".into(), Box::new(|it| Cell::Count(it.calls))));
    let place =
        |header: &str| shown.map_or(Some(0), |shown| shown.iter().position(|it| *it == header));
    columns.sort_by_key(|(header, _)| place(header));
    let mut rows = Rows::new(figures);
    for (header, cell) in columns {
        let layout = if place(&header).is_some() { Layout::Plain } else { Layout::Hidden };
        rows = rows.laid_out(layout, header.replace(' ', "").replace('%', "Percent"), header, cell);
    }
    rows.table()
}

/// Puts figures after the first `place` columns of a table.
fn with_figures<'p>(mut table: Table<'p>, place: usize, figures: Table<'p>) -> Table<'p> {
    table.columns.splice(place..place, figures.columns);
    table
}

fn process_of(selection: &Selection, thread: ThreadId) -> u32 {
    selection.profile.threads[thread.index()].process.0
}

/// A row for each process and each key of a node, the costliest first.
fn tally<K: Copy + Eq + Hash>(
    selection: &Selection,
    key: impl Fn(u32) -> Option<K>,
    row: impl Fn(K) -> Row,
) -> Vec<(Row, Figures)> {
    let rows = selection
        .figures(|it| process_of(selection, it), |process, node| Some((process, key(node)?)));
    let mut rows: Vec<_> =
        rows.into_iter().map(|((process, key), it)| (Row { process, ..row(key) }, it)).collect();
    rows.sort_by_key(|(_, figures)| Reverse(figures.elapsed.total));
    rows
}

fn by_function(selection: &Selection) -> Vec<(Row, Figures)> {
    tally(selection, |node| Some(selection.site(node).function), row_of)
}

pub(super) fn functions<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (rows, figures): (_, Vec<_>) = by_function(selection).into_iter().unzip();
    let totals = totals(figures.iter());
    let names = table(selection, "Function", rows, &[&[NAME], &DEFINITION, &OWNER], &[]);
    with_figures(names, 1, figure_columns(figures, totals, None))
}

pub(super) fn modules<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (code, members) = (selection.code(), module_members(selection));
    let key = |node| Some(module_key(code, selection.site(node).function));
    let (rows, figures): (_, Vec<_>) =
        tally(selection, key, |key| row_of(members[&key])).into_iter().unzip();
    let totals = totals(figures.iter());
    let names = table(selection, "Module", rows, &[&[MODULE_OR_ENTRY], &OWNER], &[]);
    with_figures(names, 1, figure_columns(figures, totals, None))
}

pub(super) fn callers<'p>(selection: &Selection<'p>) -> Table<'p> {
    let function = |node| (node != ROOT).then(|| selection.site(node).function);
    let key = |node| Some((function(selection.stacks.parent(node))?, function(node)?));
    let calls = tally(selection, key, |(caller, callee)| Row {
        relation: ("Callee", caller),
        ..row_of(callee)
    });
    let roots = by_function(selection);
    let totals = totals(roots.iter().map(|it| &it.1));
    let related = relate(&roots, &calls, |it| it.0);
    let (rows, figures) = related.map(|(row, it)| (row, it.1.clone())).unzip();
    let names = table(selection, "CallerCallee", rows, &[&[TYPE, NAME], &RELATION], &[]);
    with_figures(names, 2, figure_columns(figures, totals, None))
}

pub(super) fn calltree<'p>(selection: &Selection<'p>) -> Table<'p> {
    const SHOWN: [&str; 5] = [
        "Number of Calls",
        "Elapsed Inclusive Time %",
        "Elapsed Exclusive Time %",
        "Avg Elapsed Inclusive Time",
        "Avg Elapsed Exclusive Time",
    ];
    let (branches, rows) = tree_rows(selection);
    let figures =
        Paths::new(selection).figures(selection, &branches, |it| process_of(selection, it));
    let mut figures: Vec<Figures> = figures.into_iter().map(Option::unwrap_or_default).collect();
    let totals = totals(figures.iter());
    // A process's row has the time of the rows beneath it.
    let mut sums = FxHashMap::<u32, Cost>::default();
    for (row, it) in rows.iter().zip(&figures) {
        let sum = sums.entry(row.process).or_default();
        (sum.total, sum.own) =
            (sum.total + it.own_elapsed.total, sum.own + it.own_application.total);
    }
    for (row, it) in rows.iter().zip(&mut figures).filter(|(row, _)| row.level == 0) {
        Cost { total: it.elapsed.total, own: it.application.total } = sums[&row.process];
    }
    let names = table(selection, "CallTree", rows, &[&[LEVEL, NAME, MODULE]], &TREE_EXTRAS);
    with_figures(names, 2, figure_columns(figures, totals, Some(&SHOWN)))
}

/// What `/calltrace` lists: each entry, exit, mark and logged event.
pub fn calltrace<'p>(selection: &Selection<'p>) -> Result<Table<'p>> {
    struct Line<'p> {
        time: Nanos,
        kind: &'static str,
        thread: Option<ThreadId>,
        name: Cell<'p>,
        edge: Option<crate::views::calls::Edge>,
    }
    let (profile, scope) = (selection.profile, &selection.scope);
    let edges = selection.all_edges(0)?.into_iter().map(|edge| Line {
        time: edge.time(),
        kind: if edge.is_exit { "Exit" } else { "Enter" },
        thread: Some(edge.call.thread),
        name: profile.code.export_name(edge.call.function).into(),
        edge: Some(edge),
    });
    let marks = profile
        .marks
        .iter()
        .filter(|it| scope.has_time(it.time) && it.thread.is_none_or(|it| scope.has_thread(it)));
    let marks = marks.map(|it| {
        let name =
            it.id.filter(|_| it.text.is_empty()).map_or(it.text.clone(), |id| id.to_string());
        Line { time: it.time, kind: "Mark", thread: it.thread, name: name.into(), edge: None }
    });
    let events = selection.logged_events().map(|it| {
        let name = format!("{} {}", profile.event_types[it.kind.index()].name, fields(profile, it));
        Line {
            time: it.time,
            kind: "Event",
            thread: Some(it.thread),
            name: name.into(),
            edge: None,
        }
    });
    let mut lines: Vec<Line> = edges.chain(marks).chain(events).collect();
    lines.sort_by_key(|line| line.time);
    let on_exit =
        |line: &Line| line.edge.as_ref().filter(|it| it.is_exit).map(|it| it.call.inclusive);
    let table = Rows::new(lines)
        .column("Type", "Type", |it| it.kind)
        .column("Timestamp", "Timestamp", |it| Cell::Duration(it.time))
        .column("PID", "Process ID", |it| it.thread.map(|it| Cell::id(profile.process_of(it).pid)))
        .column("TID", "Thread ID", |it| {
            it.thread.map(|it| Cell::id(profile.threads[it.index()].tid))
        })
        .column("Level", "Level", |it| {
            it.edge.as_ref().map(|it| Cell::Count(u64::from(it.call.depth) + 1))
        })
        .column("Name", "Name", |it| it.name.clone())
        .column("ModuleName", "Module Name", |it| {
            it.edge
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
