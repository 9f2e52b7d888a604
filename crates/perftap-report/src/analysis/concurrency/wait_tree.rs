//! The call paths of waits.

use super::WaitSummary;
use crate::Selection;
use crate::query::{Cost, TreeRow};

impl<'p> Selection<'p> {
    /// The call paths of some waits, under a row for each group. Each row has its time and its
    /// count.
    pub(crate) fn wait_tree(
        &self,
        waits: impl Iterator<Item = (u32, WaitSummary<'p>)>,
        min_percent: f64,
    ) -> Vec<(TreeRow, Cost)> {
        let placed = |(group, it): (u32, WaitSummary)| {
            Some((group, self.node_of(it.wait.stack.leaf_stack)?, it.stats))
        };
        let mut waits: Vec<_> = waits.filter_map(placed).collect();
        waits.sort_by_key(|it| (it.0, it.1));
        // Both trees are built from the same list, so their node indices match.
        let [time, count] = [false, true].map(|counts| {
            let costs: Vec<_> = waits
                .iter()
                .map(|it| (it.0, it.1, if counts { it.2.count } else { it.2.time }))
                .collect();
            self.stacks.regrouped(&costs, |site| self.code().site(site).function)
        });
        let min_cost = (time.total[0] as f64 * min_percent / 100.0).ceil() as u64;
        let row = |tree_row: TreeRow| {
            (tree_row, tree_row.node.map_or(Cost::default(), |node| count.cost(node)))
        };
        time.rows_by_cost(min_cost).into_iter().map(row).collect()
    }
}
