//! The call tree, from the roots down and from the leaves up.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;

use super::Detail;
use crate::model::ROOT;
use crate::query::{Cost, TreeRow};
use crate::report::Rows;
use crate::{Cell, Report, Selection};

/// The cost of each call path, under a row for each program.
pub fn calltree<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    calltree_report(selection, detail, selection.metric.is_traced())
}

/// [`calltree`] without the statistics of a trace's calls, for which each call must be replayed.
pub fn calltree_costs<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    calltree_report(selection, detail, false)
}

fn calltree_report<'p>(selection: &Selection<'p>, detail: Detail, has_stats: bool) -> Report<'p> {
    let (profile, min_cost) = (selection.profile, selection.cost_at_percent(detail.min_percent));
    let mut rows = selection.tree_by_program().rows_by_cost(min_cost);
    let advice = drop_small_pools(&mut rows, selection, detail);
    let call_stats = has_stats.then(|| selection.call_stats_by_path(&rows));
    let mut table = costs(selection, rows)
        .module(&profile.code, TreeRow::function)
        .function_or_program(profile, |&row| row)
        .table();
    super::calls::add_call_stats(&mut table, selection, call_stats);
    Report { advice, ..Report::new("calltree", selection, vec![table]) }
}

/// Each function's exclusive cost, split by its callers, their callers, and so on.
pub fn inverted<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    selection.check_written_frames()?;
    let mut rows = inverted_rows(selection, selection.cost_at_percent(detail.min_percent));
    let advice = drop_small_pools(&mut rows, selection, detail);
    let table = costs(selection, rows).function(selection.code(), |row| row.label).table();
    Ok(Report { advice, ..Report::new("inverted", selection, vec![table]) })
}

/// For brief output. Returns the advice that says so.
fn drop_small_pools(rows: &mut Vec<TreeRow>, selection: &Selection, detail: Detail) -> Vec<String> {
    if !detail.brief || !rows.iter().any(TreeRow::is_pool) {
        return Vec::new();
    }
    let min_cost = selection.cost_at_percent(detail.min_percent);
    rows.retain(|row| row.cost.total >= min_cost);
    vec![format!(
        "Paths below {}% are pooled or left out; --min-percent 0 shows all.",
        detail.min_percent
    )]
}

fn costs<'p>(selection: &Selection, rows: Vec<TreeRow>) -> Rows<'p, TreeRow> {
    Rows::new(rows)
        .hidden("depth", |row| Cell::Count(row.depth.into()))
        .total_cost(selection.total, |row| row.cost.total)
        .own_cost(selection.total, |row| row.cost.own)
}

/// Walks all stacks from leaf to root together, stopping where the cost falls below `min_cost`.
fn inverted_rows(selection: &Selection, min_cost: u64) -> Vec<TreeRow> {
    let stacks = &selection.stacks;
    let function = |node| (node != ROOT).then(|| selection.site(node).function);
    // For each stack: the function and node that it has been followed to, and its cost.
    let start = |node| (function(node), node, stacks.cost(node).own);
    let mut cursors: Vec<_> = stacks.nodes().map(start).filter(|cursor| cursor.2 > 0).collect();
    let mut tree_rows = Vec::new();
    let mut pending: Vec<(TreeRow, Range<usize>)> = Vec::new();
    let (mut run, mut depth) = (0..cursors.len(), 0);
    loop {
        let cost_of = |total| Cost { own: if depth == 0 { total } else { 0 }, total };
        let (first, mut start, mut rest) = (pending.len(), run.start, 0);
        cursors[run.clone()].sort_unstable();
        for group in cursors[run].chunk_by(|a, b| a.0 == b.0) {
            let total = group.iter().map(|cursor| cursor.2).sum();
            match group[0].0 {
                Some(label) if total >= min_cost => {
                    let tree_row =
                        TreeRow { depth, label, node: Some(group[0].1), cost: cost_of(total) };
                    pending.push((tree_row, start..start + group.len()));
                }
                Some(_) => rest += total,
                None => {}
            }
            start += group.len();
        }
        if rest > 0 {
            pending.push((TreeRow::pool(depth, cost_of(rest)), 0..0));
        }
        pending[first..].sort_by_key(|(it, _)| (!it.is_pool(), it.cost.total, Reverse(it.label)));
        let Some((tree_row, next)) = pending.pop() else { return tree_rows };
        for cursor in &mut cursors[next.clone()] {
            let caller = stacks.parent(cursor.1);
            *cursor = (function(caller), caller, cursor.2);
        }
        tree_rows.push(tree_row);
        (run, depth) = (next, tree_row.depth + 1);
    }
}
