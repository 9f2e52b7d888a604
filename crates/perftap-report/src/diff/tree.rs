//! The call paths of two recordings, side by side.

use std::borrow::Cow;

use super::Comparison;
use crate::model::{Link, ROOT};
use crate::query::Tree;
use crate::table::Rows;
use crate::{Cell, Layout, Report};

impl<'p> Comparison<'_, 'p> {
    /// Each call path of either recording, depth first and by name, with its inclusive cost in both.
    /// Paths below `min_percent` of both together are left out.
    pub fn calltree(&self, min_percent: f64) -> Report<'p> {
        let ((both, measured), noise, scaling) = (self.united(), self.noise, self.scaling);
        let least = (both.total[ROOT as usize] as f64 * min_percent / 100.0) as u64;
        let branches = both.branches(least, |node| self.matching.name(both.label(node)));
        let paths = branches.iter().filter_map(|branch| {
            Some((branch.depth, self.matching.name(branch.label), measured[branch.node? as usize]))
        });
        let rows = Rows::new(paths.collect())
            .hidden("depth", |row| Cell::Count(row.0.into()))
            .column("base", "Base", |row| Cell::Cost(row.2[0]))
            .column("new", "New", |row| Cell::Cost(row.2[1]))
            .laid_out(scaling.layout(), "new_scaled", "Scaled", move |row| {
                Cell::Cost(scaling.apply(row.2)[1])
            })
            .column("verdict", "Verdict", move |row| noise.verdict(row.1, row.2))
            .laid_out(Layout::Function, "function", "Function", |row| row.1);
        self.report_of(rows.table())
    }

    /// The call tree of both sides together, with the new side scaled; and each node's inclusive
    /// cost on each side, as it was measured.
    pub(super) fn united(&self) -> (Tree<'static>, Vec<[u64; 2]>) {
        let (mut links, mut own) = (Vec::new(), Vec::new());
        for (index, side) in self.sides.into_iter().enumerate() {
            let offset = links.len() as u32;
            links.extend(side.stacks.links.iter().map(|link| Link {
                parent: if link.parent == ROOT { ROOT } else { link.parent + offset },
                label: self.matching.id(index, side.code().site(link.label).function),
            }));
            own.extend(&side.stacks.own);
        }
        let (both, places) = Tree::new(Cow::Owned(links), own).merged(|id| id);
        let mut base = vec![0; both.links.len()];
        for (place, cost) in places.into_iter().zip(&self.sides[0].stacks.own) {
            base[place as usize] += cost;
        }
        let base = Tree::new(Cow::Borrowed(&both.links), base).total;
        let measured: Vec<_> =
            base.into_iter().zip(&both.total).map(|(base, sum)| [base, sum - base]).collect();
        // Inclusive costs are scaled, since the rounding of many small self costs would add up.
        let scaled = |node: u32| self.scaling.apply(measured[node as usize]).iter().sum::<u64>();
        let mut own: Vec<_> = (0..measured.len() as u32).map(scaled).collect();
        for node in both.nodes() {
            let parent = &mut own[both.parent(node) as usize];
            *parent = parent.saturating_sub(scaled(node));
        }
        (Tree::new(both.links, own), measured)
    }
}
