//! The differential flame graph.

use std::io::{self, Write};

use super::Comparison;
use crate::Header;
use crate::display::units;
use crate::export::flame::{FlameFrame, MIN_DRAWN_PERCENT, draw};
use crate::model::ROOT;

const LEGEND: &str = "A frame's width is its cost in both runs together. Red costs more now, blue \
     less; grey is within sampling noise.";

impl Comparison<'_, '_> {
    /// Writes one flame graph of both recordings, so that both added and removed paths are visible.
    /// Paths below `min_percent` of the combined total are not drawn.
    pub fn svg(&self, min_percent: f64, out: &mut impl Write) -> io::Result<()> {
        let (both, all_costs) = self.merged_tree();
        let (total, unit) = (both.total[ROOT as usize], self.sides[0].metric.unit());
        let min_cost = (total as f64 * min_percent.max(MIN_DRAWN_PERCENT) / 100.0) as u64;
        let tree_rows = both.rows(min_cost, |node| self.matching.display_name(both.label(node)));
        let frames = tree_rows.iter().filter_map(|tree_row| {
            let name = self.matching.display_name(tree_row.label);
            let costs = all_costs[tree_row.node? as usize];
            let (costs, verdict) = (self.scaling.apply(costs), self.noise.verdict(name, costs));
            let strength = costs[0].abs_diff(costs[1]) as f64 / costs[0].max(costs[1]) as f64;
            let pale = (215.0 - 100.0 * strength) as u8;
            let color = match verdict {
                "more" => [255, pale, pale],
                "less" => [pale, pale + 25, 255],
                _ => [225, 225, 225],
            };
            let [before, after] = costs.map(|cost| units::cost(cost, unit));
            let details = format!("{before} → {after}{}, {verdict}", self.scaling.qualifier());
            Some(FlameFrame {
                depth: tree_row.depth,
                name,
                cost: tree_row.cost.total,
                details,
                color,
            })
        });
        let mut heading = self.conclusions();
        for (label, header) in ["Base", "New"].into_iter().zip(self.sides.map(Header::of)) {
            let lines = std::iter::once(header.title()).chain(header.warnings());
            heading.extend(lines.map(|line| format!("{label}: {line}")));
        }
        // Headings are not wrapped, so put each sentence on its own line.
        heading.extend(self.scaling.sentence().split_inclusive(". ").map(Into::into));
        heading.push(LEGEND.into());
        draw(&heading, &frames.collect::<Vec<_>>(), total, out)
    }
}
