//! The differential flame graph.

use std::borrow::Cow;
use std::io::{self, Write};

use super::{Comparison, difference};
use crate::Head;
use crate::export::flame::{Block, NARROWEST_PERCENT, draw};
use crate::model::{Link, ROOT};
use crate::query::Tree;
use crate::render::units;

const LEGEND: &str = "A frame's width is its cost in both runs together. Red costs more now, blue less; grey is within sampling noise.";

impl Comparison<'_, '_> {
    /// Writes one flame graph of both recordings, so that paths which came or went are both seen.
    /// Paths below `min_percent` of both together are not drawn.
    pub fn svg(&self, min_percent: f64, out: &mut impl Write) -> io::Result<()> {
        let (both, base) = self.united();
        let (total, unit) = (both.total[ROOT as usize], self.sides[0].metric.unit());
        let least = (total as f64 * min_percent.max(NARROWEST_PERCENT) / 100.0) as u64;
        let branches = both.branches(least, |node| self.matching.name(both.label(node)));
        let blocks = branches.iter().filter_map(|branch| {
            let before = base[branch.node? as usize];
            let costs = [before, branch.cost.total - before];
            let strength = difference(costs).abs() as f64 / costs[0].max(costs[1]) as f64;
            let pale = (215.0 - 100.0 * strength) as u8;
            let color = match self.noise.explains_cost(costs) {
                true => [225, 225, 225],
                false if costs[1] > costs[0] => [255, pale, pale],
                false => [pale, pale + 25, 255],
            };
            let [before, after] = costs.map(|cost| units::cost(cost, unit));
            let details = format!("{before} → {after}, {}", self.noise.verdict(costs));
            let name = self.matching.name(branch.label);
            Some(Block { depth: branch.depth, name, cost: branch.cost.total, details, color })
        });
        let mut heading = vec![self.overall()];
        for (label, head) in ["Base", "New"].into_iter().zip(self.sides.map(Head::of)) {
            let lines = std::iter::once(head.title()).chain(head.warnings());
            heading.extend(lines.map(|line| format!("{label}: {line}")));
        }
        heading.push(LEGEND.into());
        draw(&heading, &blocks.collect::<Vec<_>>(), total, out)
    }

    /// The call tree of both sides together, and the base's part of each node's inclusive cost.
    pub(super) fn united(&self) -> (Tree<'static>, Vec<u64>) {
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
        (both, base)
    }
}
