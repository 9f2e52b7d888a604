//! The first thing to read: the hot path, the top functions and threads, and advice.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::flat::function_table;
use super::tasks::thread_table;
use super::{Detail, advice};
use crate::model::{FunctionKey, ROOT};
use crate::query::{Branch, Cost};
use crate::table::Rows;
use crate::{Layout, Report, Selection, Table};

const TOP_FUNCTIONS: usize = 10;
const TOP_THREADS: usize = 5;
/// The most rows of the hot path that a person is shown.
const HOT_PATH_ROWS: usize = 12;
/// The hot path follows no call that costs less than this percentage.
const HOT_PATH_PERCENT: f64 = 5.0;
const SIDE_BRANCH_PERCENT: f64 = 2.0;
/// How the names of the C library's functions above every `main` and every thread begin.
const START_UP: [&str; 5] = ["_start", "__libc_start", "__clone", "clone", "start_thread"];

/// The summary.
pub fn summary<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    if selection.metric.is_timed() {
        return super::concurrency::summary(selection, detail);
    }
    let least = selection.share(detail.min_percent).max(1);
    let mut functions = selection.by_site(|site| site.function);
    let advice = advice::about(selection, &functions);
    let by_own = functions.iter().filter(|row| row.1.own >= least).take(TOP_FUNCTIONS).copied();
    let is_managed = selection.metric.is_of_heap() && selection.profile.has_managed_heap();
    let by_own = match is_managed {
        true => super::memory::top_sites(selection, detail, TOP_FUNCTIONS),
        false => function_table(selection, by_own.collect()),
    };

    let own = match selection.metric.is_of_heap() {
        true => "Functions that allocate the most themselves",
        false => "Functions that do the most work themselves",
    };
    let path = hot_path(selection);
    functions.retain(|row| row.1.total >= least);
    if detail.brief {
        keep_side_branches(selection, &path, &mut functions);
    }
    functions.sort_by_key(|row| Reverse(row.1.total));
    functions.truncate(if detail.brief { TOP_FUNCTIONS / 2 } else { TOP_FUNCTIONS });
    let mut tables = vec![
        hot_path_table(selection, path, detail).titled("hot_path", "Hot path"),
        by_own.titled("top_self", own),
        function_table(selection, functions)
            .titled("top_total", "Costliest calls off the hot path"),
        thread_table(selection, least, TOP_THREADS).titled("threads", "Threads"),
    ];
    if selection.metric.is_of_heap() {
        tables.splice(..0, super::memory::overview(selection, detail));
    }
    if is_managed {
        tables.splice(..0, super::managed::overview(selection, detail));
    }
    Report { advice, ..Report::new("summary", selection, tables) }
}

/// Keeps the callers that say something new: those that are off the hot path, and that do not merely
/// take over all the cost of their own caller.
fn keep_side_branches(
    selection: &Selection,
    path: &[Branch],
    functions: &mut Vec<(FunctionKey, Cost)>,
) {
    let stacks = &selection.stacks;
    let totals: FxHashMap<_, _> = functions.iter().map(|(key, cost)| (*key, cost.total)).collect();
    let least = selection.share(SIDE_BRANCH_PERCENT);
    let function = |node| {
        Some(selection.site(node).function)
            .filter(|key| node != ROOT && totals.get(key) >= Some(&least))
    };
    let mut known: FxHashSet<_> = path.iter().filter_map(Branch::function).collect();
    for ((caller, callee), call) in
        stacks.tally(|node| Some((function(stacks.parent(node))?, function(node)?)))
    {
        if caller != callee
            && call.total >= totals[&caller].max(totals[&callee]) / 10 * 9
            && totals[&caller] >= totals[&callee]
        {
            known.insert(callee);
        }
    }
    functions
        .retain(|(key, cost)| cost.total >= least && cost.total > cost.own && !known.contains(key));
}

/// From the costliest program, the costliest call of each function, until one does more itself.
fn hot_path(selection: &Selection) -> Vec<Branch> {
    let branches = selection.tree_by_program().branches_by_cost(selection.share(HOT_PATH_PERCENT));
    let mut path: Vec<Branch> = Vec::new();
    for branch in branches {
        let goes_on =
            |last: &Branch| branch.depth > last.depth && branch.cost.total >= last.cost.own;
        if branch.is_pool() || !path.last().is_none_or(goes_on) {
            break;
        }
        path.push(branch);
    }
    path
}

fn hot_path_table<'p>(selection: &Selection<'p>, path: Vec<Branch>, detail: Detail) -> Table<'p> {
    let (profile, code) = (selection.profile, selection.code());
    let mut steps: Vec<_> = (0..path.len()).collect();
    if detail.brief {
        let is_start_up =
            |step: &&Branch| START_UP.iter().any(|it| step.name(profile).starts_with(it));
        let module = |step: usize| code.function(path.get(step)?.function()?).module;
        // All that lies above a managed program's first method is its host's start.
        let is_managed =
            |step| module(step).is_some_and(|it| code.modules[it.index()].is_assembly());
        let start_up = (1..path.len()).position(is_managed);
        let start_up =
            start_up.unwrap_or_else(|| path.iter().skip(1).take_while(is_start_up).count());
        let start_up = start_up.min(path.len().saturating_sub(2));
        steps.retain(|&step| step == 0 || step > start_up);
        // What matters of a long path: its ends, where it changes module, and where cost leaves it.
        steps.sort_by_key(|&step| {
            let leaving = path[step].cost.total - path.get(step + 1).map_or(0, |it| it.cost.total);
            let is_end = step <= start_up + 1 || step + 1 == path.len();
            let is_border = module(step) != module(step + 1);
            Reverse((is_end, is_border, leaving))
        });
        steps.truncate(HOT_PATH_ROWS);
        steps.sort_unstable();
    }
    let skipped = |index: usize| index.checked_sub(1).map_or(0, |it| steps[index] - steps[it] - 1);
    let rows = (0..steps.len()).map(|index| (path[steps[index]], skipped(index))).collect();
    let mut rows = Rows::new(rows)
        .costs(selection.total, |row: &(Branch, usize)| row.0.cost)
        .module(code, |row| row.0.function());
    if detail.brief {
        rows = rows.column("skipped", "", |row| (row.1 > 0).then_some("…"));
    }
    rows.laid_out(Layout::Function, "function", "Function", |row| row.0.name(profile)).table()
}
