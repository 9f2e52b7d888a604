//! What the listings of source and of machine code share.

use super::Detail;
use crate::Selection;
use crate::query::Cost;

/// A listing up to this long is shown whole.
const SHORT_LISTING: usize = 50;
/// The rows that stay on each side of a costly one.
const CONTEXT: usize = 3;

/// In brief output, replaces each long run of cheap rows with one row, which `elision` builds from
/// their self cost.
pub(super) fn abridge<R>(
    selection: &Selection,
    detail: Detail,
    rows: Vec<R>,
    cost: impl Fn(&R) -> Cost,
    elision: impl Fn(Cost) -> R,
) -> Vec<R> {
    if !detail.brief || rows.len() <= SHORT_LISTING {
        return rows;
    }
    let min_cost = selection.cost_at_percent(detail.min_percent).max(1);
    let is_shown = |index: usize| {
        let around = index.saturating_sub(CONTEXT)..rows.len().min(index + CONTEXT + 1);
        index == 0 || rows[around].iter().any(|row| cost(row).total >= min_cost)
    };
    let shown: Vec<_> = (0..rows.len()).map(is_shown).collect();
    let mut rows = rows.into_iter();
    let mut abridged = Vec::new();
    for run in shown.chunk_by(|a, b| a == b) {
        let part = rows.by_ref().take(run.len());
        match run[0] || run.len() == 1 {
            true => abridged.extend(part),
            false => {
                let own = part.map(|row| cost(&row).own).sum();
                abridged.push(elision(Cost { own, total: own }));
            }
        }
    }
    abridged
}
