//! Compares two recordings.

mod flame;
mod matching;
mod noise;
mod tree;

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use perftap_format::SourceLine;
use rustc_hash::FxHashMap;

use self::matching::Matching;
use self::noise::Noise;
use crate::model::{Code, Entry, FunctionKey, base_name};
use crate::render::{short_name, units};
use crate::table::Rows;
use crate::views::flat::{module_key, module_name};
use crate::{Cell, Head, Layout, Metric, Report, Selection};

/// What the rows of a comparison are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    /// Functions.
    Function,
    /// Modules.
    Module,
    /// Source lines, counted from the start of their function so that code may move in its file.
    Line,
}

/// Two selections that measure the same thing. In each pair, the base comes first.
pub struct Comparison<'s, 'p> {
    sides: [&'s Selection<'p>; 2],
    matching: Matching<'p>,
    noise: Noise,
}

/// The costs of one function, module or line in both recordings.
#[derive(Clone)]
pub(crate) struct Change<'p> {
    pub(crate) costs: [u64; 2],
    /// The function's name, or the module's.
    pub(crate) name: &'p str,
    pub(crate) module: Option<&'p str>,
    /// The file and line, in the new recording if it has them.
    pub(crate) line: Option<(&'p str, u32)>,
}

fn difference([base, new]: [u64; 2]) -> i64 {
    new as i64 - base as i64
}

impl<'s, 'p> Comparison<'s, 'p> {
    /// Fails if the two count different things.
    pub fn new(base: &'s Selection<'p>, new: &'s Selection<'p>) -> Result<Self> {
        let subject = |side: &Selection| match (&side.profile.setup, Metric::sampled(side.profile))
        {
            _ if side.metric.is_timed() || side.metric.is_traced() => side.metric.noun().to_owned(),
            _ if side.metric.is_of_heap() => side.metric.noun().to_owned(),
            (Some(setup), Metric::Events) => {
                crate::render::escape::printable(&setup.event).into_owned()
            }
            (_, metric) => metric.noun().into(),
        };
        ensure!(
            base.metric == new.metric && subject(base) == subject(new),
            "the base measures {} and the new recording {}; record both with the same --mode and --event",
            subject(base),
            subject(new)
        );
        let sides = [base, new];
        Ok(Self { sides, matching: Matching::new(sides), noise: Noise::new(sides) })
    }

    pub(crate) fn totals(&self) -> [u64; 2] {
        self.sides.map(|side| side.total)
    }

    /// Every row: those beyond noise first, then by the size of the change.
    pub(crate) fn changes(&self, by: By, inclusive: bool) -> Vec<Change<'p>> {
        let (mut changes, mut known) = (Vec::<Change>::new(), FxHashMap::default());
        for (index, side) in self.sides.into_iter().enumerate() {
            let code = side.code();
            let key_of = |node| {
                let site = side.site(node);
                let id = self.matching.id(index, site.function);
                match by {
                    By::Function => (id, "", 0),
                    By::Module => (
                        0,
                        matching::module_stem(module_name(code, module_key(code, site.function))),
                        0,
                    ),
                    By::Line => {
                        let (file, offset) = line_in_function(code, site.function, site.at);
                        (id, file, offset)
                    }
                }
            };
            // The sites are far fewer than the nodes, so each gets its row once.
            let mut rows = vec![usize::MAX; code.sites.len()];
            for node in side.stacks.nodes() {
                let (site, row) = (side.site(node), &mut rows[side.stacks.label(node) as usize]);
                if *row != usize::MAX {
                    continue;
                }
                let module = code.module_of(site.function).map(|module| &*module.name);
                let function = self.matching.name(self.matching.id(index, site.function));
                let line = site.at.filter(|_| by == By::Line).map(|at| (code.path(at), at.line));
                let change = match by {
                    By::Module => Change {
                        costs: [0; 2],
                        name: module.unwrap_or(function),
                        module: None,
                        line,
                    },
                    _ => Change { costs: [0; 2], name: function, module, line },
                };
                *row = *known.entry(key_of(node)).or_insert(changes.len());
                match changes.get_mut(*row) {
                    Some(earlier) => *earlier = Change { costs: earlier.costs, ..change },
                    None => changes.push(change),
                }
            }
            for (row, cost) in
                side.stacks.tally(|node| Some(rows[side.stacks.label(node) as usize]))
            {
                changes[row].costs[index] = if inclusive { cost.total } else { cost.own };
            }
        }
        changes.retain(|change| change.costs != [0; 2]);
        let rank =
            |it: &Change| (self.noise.explains_cost(it.costs), Reverse(difference(it.costs).abs()));
        changes.sort_by_key(rank);
        changes
    }

    /// The comparison as a table of exclusive or of inclusive costs. Rows below `min_percent` in both
    /// recordings are pooled, or left out if they are inclusive.
    pub fn report(&self, by: By, inclusive: bool, min_percent: f64) -> Report<'p> {
        let (noise, totals) = (self.noise, self.totals());
        let mut changes = self.changes(by, inclusive);
        let least = self.sides.map(|side| side.share(min_percent));
        let small = changes
            .extract_if(.., |it| it.costs[0] < least[0].max(1) && it.costs[1] < least[1].max(1));
        let costs = small.fold([0; 2], |sum, it| {
            [sum[0] + it.costs[0], sum[1] + it.costs[1]].map(|it| it.min(i64::MAX as u64))
        });
        if costs != [0; 2] && !inclusive {
            changes.push(Change { costs, name: Entry::Other.name(), module: None, line: None });
        }
        let share = move |row: &Change, side: usize| units::percent(row.costs[side], totals[side]);
        let mut rows = Rows::new(changes)
            .column("base", "Base", |row| Cell::Cost(row.costs[0]))
            .column("new", "New", |row| Cell::Cost(row.costs[1]))
            .column("change", "Change", |row| Cell::CostChange(difference(row.costs)))
            .hidden("base_percent", move |row| Cell::Percent(share(row, 0)))
            .column("new_percent", "Share", move |row| Cell::Percent(share(row, 1)))
            .column("change_points", "Points", move |row| {
                Cell::PercentChange(share(row, 1) - share(row, 0))
            })
            .hidden("within_noise", move |row| Cell::Flag(noise.explains_cost(row.costs)))
            .hidden("share_within_noise", move |row| Cell::Flag(noise.explains_share(row.costs)))
            .column("verdict", "Verdict", move |row| noise.verdict(row.costs));
        if by == By::Line {
            rows = rows
                .laid_out(Layout::Path, "file", "File", |row| row.line.map(|line| line.0))
                .column("line", "Line", |row| row.line.map(|line| Cell::id(line.1)));
        }
        rows =
            match by {
                By::Module => rows.column("module", "Module", |row| row.name),
                By::Function | By::Line => rows
                    .column("module", "Module", |row| row.module)
                    .laid_out(Layout::Function, "function", "Function", |row| row.name),
            };
        let title = if inclusive { "Inclusive cost" } else { "Own cost" };
        Report {
            base: Some(Head::of(self.sides[0])),
            advice: vec![self.overall()],
            ..Report::new("diff", self.sides[1], vec![rows.table().titled("rows", title)])
        }
    }

    /// The change of the total, in a sentence.
    fn overall(&self) -> String {
        let (totals, unit) = (self.totals(), self.sides[0].metric.unit());
        let percent = units::percent(totals[1], totals[0]) - 100.0;
        format!(
            "In all: {}{}, which is {} sampling noise.",
            units::cost_change(difference(totals), unit),
            if totals[0] > 0 { format!(" ({percent:+.1}%)") } else { String::new() },
            if self.noise.explains_cost(totals) { "within" } else { "beyond" }
        )
    }

    /// A sentence for the total and for each row whose cost grew, beyond sampling noise, by more than
    /// a percentage of the base's total.
    pub fn regressions(&self, by: By, inclusive: bool, percent: f64) -> Vec<String> {
        let (totals, unit) = (self.totals(), self.sides[0].metric.unit());
        let total = Change { costs: totals, name: "The total", module: None, line: None };
        let is_regression = |it: &Change| {
            difference(it.costs) as f64 > totals[0] as f64 * percent / 100.0
                && !self.noise.explains_cost(it.costs)
        };
        let describe = |it: Change| {
            let line = it.line.map(|(file, line)| format!(" at {}:{line}", base_name(file)));
            let [base, new] = it.costs.map(|cost| units::cost(cost, unit));
            format!(
                "{}{} grew from {base} to {new}: by more than {percent}% of the base's total.",
                short_name(it.name),
                line.unwrap_or_default()
            )
        };
        std::iter::once(total)
            .chain(self.changes(by, inclusive))
            .filter(is_regression)
            .map(describe)
            .collect()
    }
}

/// A line's file by name, and its distance from the function's first line if that is in the same file.
fn line_in_function(code: &Code, function: FunctionKey, at: Option<SourceLine>) -> (&str, i64) {
    let Some(at) = at.filter(|at| at.line > 0) else { return ("", 0) };
    let start = code.function(function).source.filter(|start| start.file == at.file);
    (base_name(code.path(at)), i64::from(at.line) - start.map_or(0, |start| i64::from(start.line)))
}
