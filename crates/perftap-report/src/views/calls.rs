//! The views of trace mode: statistics by function and by path, individual calls, and skipped
//! functions.

use std::cmp::Reverse;

use anyhow::Result;
use perftap_format::Nanos;

use super::Detail;
use crate::analysis::trace::{CallEvent, CallStats, Paths, TracedCall};
use crate::model::CallCounter;
use crate::query::TreeRow;
use crate::report::{Hyperlink, Page, Rows};
use crate::{Cell, Layout, Metric, Report, Selection, Table};

/// The maximum number of entries and exits in brief output.
const MAX_BRIEF_CALL_EVENTS: usize = 1000;

/// A column: its key, its heading if text shows it, and its value.
type Column = (&'static str, &'static str, fn(&CallStats, Metric) -> Option<Nanos>);

const TIMES: [Column; 13] = [
    ("elapsed_ns", "Elapsed", |it, _| Some(it.elapsed.total)),
    ("elapsed_self_ns", "Self", |it, _| Some(it.own_elapsed.total)),
    ("application_ns", "On CPU", |it, _| Some(it.application.total)),
    ("application_self_ns", "", |it, _| Some(it.own_application.total)),
    ("min_ns", "Min", |it, metric| it.time_stats(metric).min()),
    ("mean_ns", "Mean", |it, metric| it.time_stats(metric).mean()),
    ("p50_ns", "Median", |it, metric| it.percentile(metric, 50)),
    ("p90_ns", "", |it, metric| it.percentile(metric, 90)),
    ("p99_ns", "99%", |it, metric| it.percentile(metric, 99)),
    ("max_ns", "Max", |it, metric| it.time_stats(metric).max()),
    ("overhead_ns", "", |it, _| Some(it.overhead)),
    ("overhead_self_ns", "", |it, _| Some(it.own_overhead)),
    ("stalled_ns", "", |it, _| Some(it.stalled)),
];

/// The call statistics columns. Text shows the call count, the counters, and the times whose keys pass
/// `is_shown`.
fn call_stats_columns<'p>(
    selection: &Selection,
    call_stats: Vec<Option<CallStats>>,
    is_shown: fn(&str) -> bool,
) -> Table<'p> {
    let metric = selection.metric;
    let mut rows = Rows::new(call_stats)
        .column("calls", "Calls", |it| it.as_ref().map(|it| Cell::Count(it.calls)));
    for (key, heading, time) in TIMES {
        let layout =
            if !heading.is_empty() && is_shown(key) { Layout::Plain } else { Layout::Hidden };
        rows = rows.laid_out(layout, key, heading, move |it| {
            time(it.as_ref()?, metric).map(Cell::Duration)
        });
        if key == "max_ns" && layout == Layout::Plain {
            rows = rows.cell_links(|it| {
                let (thread, period) = it.as_ref()?.slowest.clone()?;
                Some(Hyperlink::to(Page::Call(thread, period)))
            });
        }
    }
    for (index, CallCounter { name, .. }) in selection.profile.trace.counters.iter().enumerate() {
        let count = move |it: &Option<CallStats>| it.as_ref().map(|it| it.count(index));
        rows = rows
            .column(format!("count_{}", index + 1), name.clone(), move |it| {
                count(it).map(|it| Cell::Count(it.total))
            })
            .column(format!("count_{}_self", index + 1), format!("{name} self"), move |it| {
                count(it).map(|it| Cell::Count(it.own))
            });
    }
    rows.table()
}

/// Adds call statistics, if any, to a general view's table.
pub(super) fn add_call_stats<'p>(
    table: &mut Table<'p>,
    selection: &Selection,
    call_stats: Option<Vec<Option<CallStats>>>,
) {
    let Some(call_stats) = call_stats else { return };
    insert_columns(table, call_stats_columns(selection, call_stats, |key| key == "mean_ns"));
}

/// Inserts them before the module and name columns.
pub(super) fn insert_columns<'p>(table: &mut Table<'p>, added: Table<'p>) {
    let position = table.columns.iter().position(|it| it.key == "module").unwrap_or(0);
    table.columns.splice(position..position, added.columns);
}

impl Selection<'_> {
    /// The call statistics of the given functions.
    pub(super) fn call_stats_by_function(
        &self,
        functions: impl Iterator<Item = u32>,
    ) -> Vec<Option<CallStats>> {
        let found = self.call_stats(|_| 0, |_, node| Some(self.site(node).function));
        let mut found: rustc_hash::FxHashMap<_, _> = found.into_iter().collect();
        functions.map(|function| found.remove(&function)).collect()
    }

    /// The call statistics for the rows of [`tree_by_program`](Self::tree_by_program).
    pub(super) fn call_stats_by_path(&self, rows: &[TreeRow]) -> Vec<Option<CallStats>> {
        let programs = self.programs();
        Paths::new(self).call_stats(self, rows, |thread| {
            programs[self.profile.threads[thread.index()].process.index()]
        })
    }
}

/// The calls of each function: how many, and how long they took.
pub(super) fn statistics<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (metric, min_cost) = (selection.metric, selection.cost_at_percent(detail.min_percent));
    let cost = |it: &CallStats| {
        if metric == Metric::Calls { it.calls } else { it.time_stats(metric).total }
    };
    let mut rows = selection.call_stats(|_| 0, |_, node| Some(selection.site(node).function));
    rows.retain(|(_, call_stats)| cost(call_stats) >= min_cost);
    rows.sort_by_key(|(function, call_stats)| (Reverse(cost(call_stats)), *function));
    let (functions, call_stats): (Vec<u32>, Vec<_>) =
        rows.into_iter().map(|(key, it)| (key, Some(it))).unzip();
    let mut table = call_stats_columns(selection, call_stats, |_| true);
    table
        .columns
        .extend(Rows::new(functions).function(selection.code(), |&key| key).table().columns);
    Report::new("statistics", selection, vec![table])
}

/// The call statistics of each call path.
pub(super) fn path_statistics<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let mut rows =
        selection.tree_by_program().rows_by_cost(selection.cost_at_percent(detail.min_percent));
    rows.retain(|row| !row.is_pool());
    let (profile, mut table) = (
        selection.profile,
        call_stats_columns(selection, selection.call_stats_by_path(&rows), |_| true),
    );
    let names = Rows::new(rows)
        .hidden("depth", |row| Cell::Count(row.depth.into()))
        .module(&profile.code, TreeRow::function)
        .function_or_program(profile, |&row| row);
    table.columns.extend(names.table().columns);
    Report::new("path-statistics", selection, vec![table])
}

/// Each entry and exit, in time order.
pub(super) fn calls<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    let profile = selection.profile;
    let min_cost = if selection.metric == Metric::Calls {
        0
    } else {
        selection.cost_at_percent(detail.min_percent)
    };
    let (call_events, has_more) = match detail.brief {
        true => selection.call_events(min_cost, MAX_BRIEF_CALL_EVENTS),
        false => (selection.all_call_events(min_cost)?, false),
    };
    let on_exit = |time: fn(&TracedCall) -> Nanos| {
        move |row: &CallEvent| row.is_exit.then(|| Cell::Duration(time(&row.call)))
    };
    let table = Rows::new(call_events)
        .column("time_ns", "Time (s)", |row| Cell::Time(row.time()))
        .hidden("pid", |row| Cell::id(profile.process_of(row.call.thread).pid))
        .column("tid", "Thread", |row| Cell::id(profile.threads[row.call.thread.index()].tid))
        .column("kind", "", |row| if row.is_exit { "exit" } else { "enter" })
        .column("elapsed_ns", "Elapsed", on_exit(|call| call.inclusive.elapsed))
        .hidden("application_ns", on_exit(|call| call.inclusive.application))
        .column("level", "Level", |row| Cell::Count(row.call.depth.into()))
        .function(selection.code(), |row| row.call.function);
    let mut report = Report::new("calls", selection, vec![table.table()]);
    if has_more {
        report.advice.push(format!(
            "These are the first {MAX_BRIEF_CALL_EVENTS}. Choose others with --from, --tid or \
             --min-percent, or all with --format csv."
        ));
    }
    Ok(report)
}

/// The functions that were selected and could not be traced, with the reasons.
pub(super) fn skipped<'p>(selection: &Selection<'p>) -> Report<'p> {
    let mut rows: Vec<_> = selection.profile.trace.skipped.iter().collect();
    rows.sort_by_key(|it| (&it.module, &it.function));
    let table = Rows::new(rows)
        .column("reason", "Reason", |it| &*it.reason)
        .column("module", "Module", |it| &*it.module)
        .laid_out(Layout::Function, "function", "Function", |it| &*it.function);
    let table = table.table();
    let advice = Vec::from_iter((table.rows == 0).then(|| "No function was skipped.".into()));
    Report { advice, ..Report::new("skipped", selection, vec![table]) }
}
