//! The call paths of two recordings, side by side.

use super::Comparison;
use crate::model::ROOT;
use crate::table::Rows;
use crate::{Cell, Head, Layout, Report};

impl<'p> Comparison<'_, 'p> {
    /// Each call path of either recording, depth first and by name, with its inclusive cost in both.
    /// Paths below `min_percent` of both together are left out.
    pub fn calltree(&self, min_percent: f64) -> Report<'p> {
        let ((both, base), noise) = (self.united(), self.noise);
        let least = (both.total[ROOT as usize] as f64 * min_percent / 100.0) as u64;
        let branches = both.branches(least, |node| self.matching.name(both.label(node)));
        let paths = branches.iter().filter_map(|branch| {
            let before = base[branch.node? as usize];
            let costs = [before, branch.cost.total - before];
            Some((branch.depth, self.matching.name(branch.label), costs))
        });
        let rows = Rows::new(paths.collect())
            .hidden("depth", |row| Cell::Count(row.0.into()))
            .column("base", "Base", |row| Cell::Cost(row.2[0]))
            .column("new", "New", |row| Cell::Cost(row.2[1]))
            .column("verdict", "Verdict", move |row| noise.verdict(row.2))
            .laid_out(Layout::Function, "function", "Function", |row| row.1);
        Report {
            base: Some(Head::of(self.sides[0])),
            advice: vec![self.overall()],
            ..Report::new("diff", self.sides[1], vec![rows.table()])
        }
    }
}
