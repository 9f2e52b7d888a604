//! The call paths of two recordings, side by side.

use std::borrow::Cow;

use super::{Comparison, Costs};
use crate::model::{Link, ROOT};
use crate::query::Tree;
use crate::report::Rows;
use crate::{Cell, Layout, Report};

impl<'p> Comparison<'_, 'p> {
    /// Each call path of either recording, depth first and by name, with its inclusive cost in
    /// both. Paths below `min_percent` of both together are left out.
    pub fn calltree(&self, min_percent: f64) -> Report<'p> {
        let ((both, costs), noise) = (self.merged_tree(), self.noise);
        let min_cost = (both.total[ROOT as usize] as f64 * min_percent / 100.0) as u64;
        let tree_rows = both.rows(min_cost, |node| self.matching.display_name(both.label(node)));
        let paths = tree_rows.iter().filter_map(|tree_row| {
            let (name, qualified) =
                (self.matching.name(tree_row.label), self.matching.qualified_name(tree_row.label));
            Some((tree_row.depth, name, costs[tree_row.node? as usize], qualified))
        });
        let rows = Rows::new(paths.collect())
            .hidden("depth", |row| Cell::Count(row.0.into()))
            .compared_costs(self, |row| row.2)
            .column("verdict", "Verdict", move |row| noise.verdict(row.1, row.2))
            .laid_out(Layout::Function, "function", "Function", |row| row.1)
            .qualified_as(|row| row.3.clone());
        self.report_of(rows.table())
    }

    /// The call tree of both sides together, with the new side scaled; and each node's inclusive
    /// costs.
    pub(super) fn merged_tree(&self) -> (Tree<'static>, Vec<Costs>) {
        let (mut links, mut own) = (Vec::new(), Vec::new());
        for (index, side) in self.sides.into_iter().enumerate() {
            let offset = links.len() as u32;
            links.extend(side.stacks.links.iter().map(|link| Link {
                parent: if link.parent == ROOT { ROOT } else { link.parent + offset },
                label: self.matching.id(index, side.code().site(link.label).function),
            }));
            own.extend(&side.stacks.own);
        }
        let (both, node_map) = Tree::new(Cow::Owned(links), own).merged(|id| id);
        let node_map: [&[u32]; 2] = node_map.split_at(self.sides[0].stacks.links.len()).into();
        let inclusive = |side: usize, tree: &Tree| {
            let mut own = vec![0; both.links.len()];
            node_map[side].iter().zip(&tree.own).for_each(|(&at, cost)| own[at as usize] += cost);
            Tree::new(Cow::Borrowed(&both.links), own).total
        };
        let measured = [0, 1].map(|side| inclusive(side, &self.sides[side].stacks));
        let idle = [0, 1].map(|side| inclusive(side, &self.idle[side]));
        let of_node = |node: usize| Costs {
            measured: measured.each_ref().map(|it| it[node]),
            idle: idle.each_ref().map(|it| it[node]),
        };
        let costs: Vec<Costs> = (0..both.links.len()).map(of_node).collect();
        // Scale the inclusive costs, because rounding errors of many small self costs would
        // accumulate.
        let scaled = |node: u32| self.scaling.apply(costs[node as usize]).iter().sum::<u64>();
        let mut own: Vec<_> = (0..costs.len() as u32).map(scaled).collect();
        for node in both.nodes() {
            let parent = &mut own[both.parent(node) as usize];
            *parent = parent.saturating_sub(scaled(node));
        }
        (Tree::new(both.links, own), costs)
    }
}
