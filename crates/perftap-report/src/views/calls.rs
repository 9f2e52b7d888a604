//! The views of trace mode: figures for each function and path, each call, and what was skipped.

use std::cmp::Reverse;
use std::rc::Rc;

use anyhow::{Result, ensure};
use perftap_format::Nanos;

use super::Detail;
use crate::query::Branch;
use crate::render::units;
use crate::table::Rows;
use crate::trace::{Figures, Paths, TracedCall};
use crate::{Cell, Layout, Metric, Report, Selection, Table};

/// The most entries and exits that are listed: for a person, and at all.
const BRIEF_LIST: usize = 1000;
const LONGEST_LIST: usize = 10_000_000;

/// A column: its key, its heading if text shows it, and its value.
type Column = (&'static str, &'static str, fn(&Figures, Metric) -> Option<Nanos>);

const TIMES: [Column; 13] = [
    ("elapsed_ns", "Elapsed", |it, _| Some(it.elapsed.total)),
    ("elapsed_self_ns", "Self", |it, _| Some(it.own_elapsed.total)),
    ("application_ns", "On CPU", |it, _| Some(it.application.total)),
    ("application_self_ns", "", |it, _| Some(it.own_application.total)),
    ("min_ns", "Min", |it, metric| it.spread(metric).least()),
    ("mean_ns", "Mean", |it, metric| it.spread(metric).mean()),
    ("p50_ns", "Median", |it, metric| it.percentile(metric, 50)),
    ("p90_ns", "", |it, metric| it.percentile(metric, 90)),
    ("p99_ns", "99%", |it, metric| it.percentile(metric, 99)),
    ("max_ns", "Max", |it, metric| it.spread(metric).most()),
    ("overhead_ns", "", |it, _| Some(it.overhead)),
    ("overhead_self_ns", "", |it, _| Some(it.own_overhead)),
    ("stalled_ns", "", |it, _| Some(it.stalled)),
];

/// The columns for each row's figures. Text shows the calls, and the times with `is_shown` keys.
fn figure_columns<'p>(
    metric: Metric,
    figures: Vec<Option<Figures>>,
    is_shown: fn(&str) -> bool,
) -> Table<'p> {
    let mut rows = Rows::new(figures)
        .column("calls", "Calls", |it| it.as_ref().map(|it| Cell::Count(it.calls)));
    for (key, heading, time) in TIMES {
        let layout =
            if !heading.is_empty() && is_shown(key) { Layout::Plain } else { Layout::Hidden };
        rows = rows.laid_out(layout, key, heading, move |it| {
            time(it.as_ref()?, metric).map(Cell::Duration)
        });
    }
    rows.table()
}

/// Adds any figures to a general view's table, ahead of its modules and names.
pub(super) fn add_figures<'p>(
    table: &mut Table<'p>,
    selection: &Selection,
    figures: Option<Vec<Option<Figures>>>,
) {
    let Some(figures) = figures else { return };
    let place = table.columns.iter().position(|it| it.key == "module").unwrap_or(0);
    let added = figure_columns(selection.metric, figures, |key| key == "mean_ns");
    table.columns.splice(place..place, added.columns);
}

impl Selection<'_> {
    /// The figures of some functions.
    pub(super) fn figures_of_functions(
        &self,
        functions: impl Iterator<Item = u32>,
    ) -> Vec<Option<Figures>> {
        let found = self.figures(|_| 0, |_, node| Some(self.site(node).function));
        let mut found: rustc_hash::FxHashMap<_, _> = found.into_iter().collect();
        functions.map(|function| found.remove(&function)).collect()
    }

    /// The figures of the rows of [`tree_by_program`](Self::tree_by_program).
    pub(super) fn figures_of_paths(&self, rows: &[Branch]) -> Vec<Option<Figures>> {
        let programs = self.programs();
        Paths::new(self).figures(self, rows, |thread| {
            programs[self.profile.threads[thread.index()].process.index()]
        })
    }

    fn require_trace(&self, view: &str) -> Result<()> {
        ensure!(
            self.profile.is_trace(),
            "the view {view} needs a recording made with `--mode trace`"
        );
        Ok(())
    }
}

/// The calls of each function: how many, and how long they took.
pub fn statistics<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    selection.require_trace("statistics")?;
    let (metric, least) = (selection.metric, selection.share(detail.min_percent));
    let cost =
        |it: &Figures| if metric == Metric::Calls { it.calls } else { it.spread(metric).total };
    let mut rows = selection.figures(|_| 0, |_, node| Some(selection.site(node).function));
    rows.retain(|(_, figures)| cost(figures) >= least);
    rows.sort_by_key(|(function, figures)| (Reverse(cost(figures)), *function));
    let (functions, figures): (Vec<u32>, Vec<_>) =
        rows.into_iter().map(|(key, it)| (key, Some(it))).unzip();
    let mut table = figure_columns(metric, figures, |_| true);
    table
        .columns
        .extend(Rows::new(functions).function(selection.code(), |&key| key).table().columns);
    Ok(Report::new("statistics", selection, vec![table]))
}

/// The same for each call path.
pub fn path_statistics<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    selection.require_trace("path-statistics")?;
    let mut rows =
        selection.tree_by_program().branches_by_cost(selection.share(detail.min_percent));
    rows.retain(|row| !row.is_pool());
    let (profile, mut table) = (
        selection.profile,
        figure_columns(selection.metric, selection.figures_of_paths(&rows), |_| true),
    );
    let names = Rows::new(rows)
        .hidden("depth", |row| Cell::Count(row.depth.into()))
        .module(&profile.code, Branch::function)
        .laid_out(Layout::Function, "function", "Function", |row| row.name(profile))
        .qualified(&profile.code, Branch::function);
    table.columns.extend(names.table().columns);
    Ok(Report::new("path-statistics", selection, vec![table]))
}

/// An entry or an exit.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(crate) call: Rc<TracedCall>,
    pub(crate) is_exit: bool,
}

impl Edge {
    pub(crate) fn time(&self) -> Nanos {
        if self.is_exit { self.call.end } else { self.call.start }
    }
}

impl Selection<'_> {
    /// The first `most` entries and exits of the calls that take at least `least`, in order of time,
    /// and whether there are more.
    pub(crate) fn edges(&self, least: Nanos, most: usize) -> (Vec<Edge>, bool) {
        let (mut edges, mut has_more) = (Vec::new(), false);
        // Those of one moment keep their thread's order.
        let mut keep_first = |edges: &mut Vec<(Nanos, u64, Edge)>| {
            edges.sort_unstable_by_key(|it| (it.0, it.1));
            has_more |= edges.len() > most;
            edges.truncate(most);
            edges.last().filter(|_| has_more).map_or(Nanos::MAX, |it| it.0)
        };
        let (mut number, mut entries, mut latest) = (0, Vec::new(), Nanos::MAX);
        for thread in self.traced_threads() {
            self.for_each_call(thread, |call, is_left| {
                number += 1;
                if !is_left {
                    return entries.push(number);
                }
                let entry = entries.pop().unwrap_or_default();
                if call.inclusive.elapsed >= least && call.start <= latest {
                    let call = Rc::new(*call);
                    let seen = [(call.begins, false, entry), (call.ends, true, number)];
                    edges.extend(seen.into_iter().filter(|it| it.0).map(|(_, is_exit, number)| {
                        let edge = Edge { call: call.clone(), is_exit };
                        (edge.time(), number, edge)
                    }));
                }
                if edges.len() > most + most / 2 {
                    latest = keep_first(&mut edges);
                }
            });
        }
        keep_first(&mut edges);
        (edges.into_iter().map(|it| it.2).collect(), has_more)
    }

    /// All entries and exits, unless they are too many for a list.
    pub(crate) fn all_edges(&self, least: Nanos) -> Result<Vec<Edge>> {
        let too_many = || {
            format!(
                "a list holds {} entries and exits at most; choose a shorter time, or one thread",
                units::count(LONGEST_LIST as u64)
            )
        };
        ensure!(least > 0 || self.samples <= LONGEST_LIST as u64 / 2, too_many());
        let (edges, has_more) = self.edges(least, LONGEST_LIST);
        ensure!(!has_more, too_many());
        Ok(edges)
    }
}

/// Each entry and exit, in order of time.
pub fn calls<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    selection.require_trace("calls")?;
    let profile = selection.profile;
    let least =
        if selection.metric == Metric::Calls { 0 } else { selection.share(detail.min_percent) };
    let (edges, has_more) = match detail.brief {
        true => selection.edges(least, BRIEF_LIST),
        false => (selection.all_edges(least)?, false),
    };
    let on_exit = |time: fn(&TracedCall) -> Nanos| {
        move |row: &Edge| row.is_exit.then(|| Cell::Duration(time(&row.call)))
    };
    let table = Rows::new(edges)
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
            "These are the first {BRIEF_LIST}. Choose others with --from, --tid or --min-percent, or all with --format csv."
        ));
    }
    Ok(report)
}

/// The functions that were selected and could not be traced, with the reasons.
pub fn skipped<'p>(selection: &Selection<'p>) -> Result<Report<'p>> {
    selection.require_trace("skipped")?;
    let mut rows: Vec<_> = selection.profile.trace.skipped.iter().collect();
    rows.sort_by_key(|it| (&it.module, &it.function));
    let table = Rows::new(rows)
        .column("reason", "Reason", |it| &*it.reason)
        .column("module", "Module", |it| &*it.module)
        .laid_out(Layout::Function, "function", "Function", |it| &*it.function);
    Ok(Report::new("skipped", selection, vec![table.table()]))
}
