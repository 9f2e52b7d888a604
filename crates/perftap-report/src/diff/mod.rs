//! Compares two recordings.

mod costs;
mod flame;
mod idle;
mod load_ratio;
mod matching;
mod median;
mod noise;
mod scaling;
mod tree;
mod weights;

use std::borrow::Cow;
use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use perftap_format::SourceLine;
use rustc_hash::FxHashMap;

use self::costs::Costs;
use self::matching::FunctionMatches;
use self::noise::SamplingError;
use crate::analysis::sites::{module_key, module_name};
use crate::display::{short_name, units};
use crate::model::{Code, FunctionKey, PseudoFrame, ROOT, base_name};
use crate::query::{Cost, Tree};
pub use crate::report::{Compare, Scaling};
use crate::report::{Hyperlink, Page, Part, Rows};
use crate::{Cell, Header, Layout, Metric, Report, Selection, Table};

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

/// A comparison of two selections with the same metric. In each pair, the base comes first.
pub struct Comparison<'s, 'p> {
    sides: [&'s Selection<'p>; 2],
    /// Each side's stacks, with the part of their costs that may be idle time.
    idle: [Tree<'s>; 2],
    matching: FunctionMatches<'p>,
    scaling: Scaling,
    noise: SamplingError,
}

/// The costs of one function, module or line in both recordings.
#[derive(Clone)]
pub(crate) struct Change<'p> {
    pub(crate) costs: Costs,
    /// The function's name, or the module's.
    pub(crate) name: &'p str,
    /// The function's `NAME@FILE`, if it shares its name.
    qualified_name: Option<Cow<'p, str>>,
    pub(crate) module: Option<&'p str>,
    /// The file and line, in the new recording if it has them.
    pub(crate) line: Option<(&'p str, u32)>,
    /// The function on the last side on which it has cost, and whether that is the base.
    function: Option<(FunctionKey, bool)>,
}

impl<'p> Change<'p> {
    fn named(name: &'p str, costs: Costs) -> Self {
        Self { costs, name, qualified_name: None, module: None, line: None, function: None }
    }

    fn link(&self) -> Option<Hyperlink<'p>> {
        let line = self.line.map(|it| it.1);
        Some(Hyperlink::to(match self.function? {
            (key, true) => Page::BaseFunction(key, line),
            (key, false) => Page::Function(key, line),
        }))
    }

    pub(crate) fn display_name(&self) -> Cow<'p, str> {
        self.qualified_name.clone().unwrap_or(self.name.into())
    }
}

impl<'s, 'p> Comparison<'s, 'p> {
    /// Fails if the two measure different things. `compare` defaults to absolute for complete
    /// launched runs, and to relative otherwise.
    pub fn new(
        base: &'s Selection<'p>,
        new: &'s Selection<'p>,
        compare: Option<Compare>,
    ) -> Result<Self> {
        let quantity = |side: &Selection| match (&side.profile.setup, Metric::sampled(side.profile))
        {
            _ if side.metric.is_timed() || side.metric.is_traced() => side.metric.noun().to_owned(),
            _ if side.metric.is_of_heap() => side.metric.noun().to_owned(),
            _ if weights::multiplier(side).is_some() => "imported weights".into(),
            (Some(setup), metric) if metric.is_of_event() => {
                crate::display::escape::printable(&setup.event).into_owned()
            }
            (_, metric) => metric.noun().into(),
        };
        ensure!(
            base.metric == new.metric && quantity(base) == quantity(new),
            "the base measures {} and the new recording {}; record both with the same --mode and \
             --event",
            quantity(base),
            quantity(new)
        );
        let sides = [base, new];
        let (matching, compare) =
            (FunctionMatches::new(sides), compare.unwrap_or(Compare::default_for(sides)));
        let idle_of = |side: &'s Selection| {
            let own = match compare {
                Compare::Absolute => vec![0; side.stacks.own.len()],
                Compare::Relative => idle::idle_costs(side)?,
            };
            anyhow::Ok(Tree::new(Cow::Borrowed(&side.stacks.links), own))
        };
        let idle = [idle_of(base)?, idle_of(new)?];
        let scaling = Scaling::new(sides, &matching, compare)?;
        let noise = SamplingError::new(sides, scaling)?;
        Ok(Self { sides, idle, matching, scaling, noise })
    }

    pub(crate) fn totals(&self) -> Costs {
        let idle = self.idle.each_ref().map(|it| it.cost(ROOT).total);
        Costs { measured: self.sides.map(|side| side.total), idle }
    }

    /// Every row: significant changes first, then by the size of the change.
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
            // There are far fewer sites than nodes, so look up each site's row only once.
            let mut rows = vec![usize::MAX; code.sites.len()];
            for node in side.stacks.nodes() {
                let (site, row) = (side.site(node), &mut rows[side.stacks.label(node) as usize]);
                if *row != usize::MAX {
                    continue;
                }
                let module = code.module_of(site.function).map(|module| &*module.name);
                let id = self.matching.id(index, site.function);
                let (name, qualified_name) =
                    (self.matching.name(id), self.matching.qualified_name(id));
                let line = site.at.filter(|_| by == By::Line).map(|at| (code.path(at), at.line));
                // One row has all the unnamed code of a rebuilt module.
                let function = (code.function(site.function).name == name)
                    .then_some((site.function, index == 0));
                let change = match by {
                    By::Module => {
                        Change { module, ..Change::named(module.unwrap_or(name), Costs::default()) }
                    }
                    _ => Change {
                        costs: Costs::default(),
                        name,
                        qualified_name,
                        module,
                        line,
                        function,
                    },
                };
                *row = *known.entry(key_of(node)).or_insert(changes.len());
                match changes.get_mut(*row) {
                    Some(earlier) => *earlier = Change { costs: earlier.costs, ..change },
                    None => changes.push(change),
                }
            }
            let row_of = |node| Some(rows[side.stacks.label(node) as usize]);
            let chosen = |cost: Cost| if inclusive { cost.total } else { cost.own };
            for (row, cost) in side.stacks.aggregate(row_of) {
                changes[row].costs.measured[index] = chosen(cost);
            }
            for (row, cost) in self.idle[index].aggregate(row_of) {
                changes[row].costs.idle[index] = chosen(cost);
            }
        }
        changes.retain(|change| change.costs.measured != [0; 2]);
        let rank = |it: &Change| {
            (
                self.noise.explains_cost(it.costs.without_idle()),
                Reverse(self.scaling.change(it.costs).abs()),
            )
        };
        changes.sort_by_key(rank);
        changes
    }

    /// The comparison as a table of exclusive or of inclusive costs. Rows below `min_percent` in
    /// both recordings are pooled, or left out if they are inclusive.
    pub fn report(&self, by: By, inclusive: bool, min_percent: f64) -> Report<'p> {
        let (noise, scaling, totals) = (self.noise, self.scaling, self.totals().measured);
        let mut changes = self.changes(by, inclusive);
        let min_cost = self.sides.map(|side| side.cost_at_percent(min_percent));
        let is_small =
            |it: &mut Change| (0..2).all(|side| it.costs.measured[side] < min_cost[side].max(1));
        let small =
            changes.extract_if(.., is_small).map(|it| it.costs).reduce(Costs::saturating_add);
        changes.extend(
            small.filter(|_| !inclusive).map(|it| Change::named(PseudoFrame::Other.name(), it)),
        );
        let share =
            move |row: &Change, side: usize| units::percent(row.costs.measured[side], totals[side]);
        let mut rows = Rows::new(changes)
            .compared_costs(self, |row| row.costs)
            .column("change", "Change", move |row| Cell::CostChange(scaling.change(row.costs)))
            .hidden("base_percent", move |row| Cell::Percent(share(row, 0)))
            .column("new_percent", "Share", move |row| Cell::Percent(share(row, 1)))
            .column("change_points", "Points", move |row| {
                Cell::PercentChange(share(row, 1) - share(row, 0))
            })
            .hidden("within_noise", move |row| {
                Cell::Flag(noise.verdict(row.name, row.costs) == "noise")
            })
            .hidden("share_within_noise", move |row| {
                Cell::Flag(noise.explains_share(row.costs.measured))
            })
            .column("verdict", "Verdict", move |row| noise.verdict(row.name, row.costs));
        if by == By::Line {
            rows = rows
                .laid_out(Layout::Path, "file", "File", |row| row.line.map(|line| line.0))
                .column("line", "Line", |row| row.line.map(|line| Cell::id(line.1)));
        }
        rows = match by {
            By::Module => rows.column("module", "Module", |row| row.name).row_links(|row| {
                let is_new = row.costs.measured[1] > 0 && row.module.is_some();
                is_new.then(|| Hyperlink::stacks_of(Part::Module(row.name)))
            }),
            By::Function | By::Line => rows
                .column("module", "Module", |row| row.module)
                .laid_out(Layout::Function, "function", "Function", |row| row.name)
                .qualified_as(|row| row.qualified_name.clone())
                .row_links(Change::link),
        };
        let title = if inclusive { "Inclusive cost" } else { "Own cost" };
        self.report_of(rows.table().titled("rows", title))
    }

    fn report_of(&self, table: Table<'p>) -> Report<'p> {
        Report {
            base: Some(Header::of(self.sides[0])),
            scaling: Some(self.scaling),
            scaled_total: Some(self.scaling.apply(self.totals())[1]),
            advice: self.conclusions(),
            ..Report::new("diff", self.sides[1], vec![table])
        }
    }

    /// Sentences on the change in the total, and on the idle time that was not compared.
    fn conclusions(&self) -> Vec<String> {
        let (idle, unit) = (self.totals().idle, self.sides[0].metric.unit());
        let [base, new] = idle.map(|cost| units::cost(cost, unit));
        let what = if self.sides[0].metric.is_traced() {
            "off-CPU time"
        } else {
            "waits for events or for input"
        };
        let of_idle = (idle != [0; 2]).then(|| {
            format!(
                "Not judged: {base} and {new} of {what}, which may be idle time. --compare \
                 absolute judges that too."
            )
        });
        std::iter::once(self.overall()).chain(of_idle).collect()
    }

    fn overall(&self) -> String {
        let (totals, unit) = (self.totals(), self.sides[0].metric.unit());
        let [base, new] = self.scaling.apply(totals);
        let percent = units::percent(new, base) - 100.0;
        format!(
            "In all{}: {}{}, which {}.",
            self.scaling.qualifier(),
            units::cost_change(self.scaling.change(totals), unit),
            if base > 0 { format!(" ({percent:+.1}%)") } else { String::new() },
            match self.noise.explains_cost(totals.without_idle()) {
                true => "is within sampling noise",
                false if self.scaling.is_unknown() => "may be a difference in load",
                false => "is beyond sampling noise",
            }
        )
    }

    /// A sentence for the total and for each row whose cost grew significantly, by more than
    /// `percent` of the base's total. Fails if such a change cannot be distinguished from a change
    /// in load.
    pub fn regressions(&self, by: By, inclusive: bool, percent: f64) -> Result<Vec<String>> {
        let (totals, unit) = (self.totals(), self.sides[0].metric.unit());
        let (total, [base, _]) = (Change::named("The total", totals), totals.without_idle());
        let mut changes: Vec<_> =
            std::iter::once(total).chain(self.changes(by, inclusive)).collect();
        changes.retain(|it| {
            self.scaling.change(it.costs).abs() as f64 > base as f64 * percent / 100.0
                && !self.noise.explains_cost(it.costs.without_idle())
                && !noise::is_sampler_loss(it.name)
        });
        // Under less load even a cost that fell may hide a regression.
        if self.scaling.is_unknown() && !changes.is_empty() {
            bail!(
                "--fail-above cannot judge: the costs differ, but too few functions are in both \
                 recordings to tell a change from a difference in load; record for longer or, if \
                 both did the same work, add --compare absolute"
            );
        }
        changes.retain(|it| self.scaling.change(it.costs) > 0);
        let describe = |it: Change| {
            let line = it.line.map(|(file, line)| format!(" at {}:{line}", base_name(file)));
            let [base, new] = self.scaling.apply(it.costs).map(|cost| units::cost(cost, unit));
            format!(
                "{}{} grew from {base} to {new}{}: by more than {percent}% of the base's total.",
                short_name(&it.display_name()),
                line.unwrap_or_default(),
                self.scaling.qualifier()
            )
        };
        Ok(changes.into_iter().map(describe).collect())
    }
}

/// A line's file by name, and its distance from the function's first line if that is in the same
/// file.
fn line_in_function(code: &Code, function: FunctionKey, at: Option<SourceLine>) -> (&str, i64) {
    let Some(at) = at.filter(|at| at.line > 0) else { return ("", 0) };
    let start = code.function(function).source.filter(|start| start.file == at.file);
    (base_name(code.path(at)), i64::from(at.line) - start.map_or(0, |start| i64::from(start.line)))
}
