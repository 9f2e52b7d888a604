//! The hot path, and the costliest calls off it.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Detail;
use crate::analysis::roles::Role;
use crate::model::{FunctionKey, PseudoFrame};
use crate::query::{Cost, TreeRow};
use crate::report::Rows;
use crate::{Selection, Table};

/// The maximum number of hot path rows in brief output.
const ROWS: usize = 12;
/// The hot path follows no call that costs less than this percentage.
const MIN_PERCENT: f64 = 5.0;
const SIDE_BRANCH_PERCENT: f64 = 2.0;

pub(super) struct HotPath<'s, 'p> {
    selection: &'s Selection<'p>,
    roles: &'s [Role],
    /// A program, then its calls.
    steps: Vec<TreeRow>,
}

impl<'s, 'p> HotPath<'s, 'p> {
    /// Starts at the costliest program and follows the costliest callee, until a function's self
    /// cost exceeds that callee's cost. Cost without a stack is skipped.
    pub(super) fn new(selection: &'s Selection<'p>, roles: &'s [Role]) -> Self {
        let tree_rows =
            selection.tree_by_program().rows_by_cost(selection.cost_at_percent(MIN_PERCENT));
        let has_stack = |it: &TreeRow| {
            it.depth != 1
                || roles[it.label as usize] != Role::PseudoFrame
                || it.label == PseudoFrame::Truncated.function()
        };
        let mut steps: Vec<TreeRow> = Vec::new();
        for tree_row in tree_rows.into_iter().filter(has_stack) {
            let goes_on = |last: &TreeRow| {
                tree_row.depth > last.depth && tree_row.cost.total >= last.cost.own
            };
            if tree_row.is_pool() || !steps.last().is_none_or(goes_on) {
                break;
            }
            steps.push(tree_row);
        }
        Self { selection, roles, steps }
    }

    fn role(&self, step: usize) -> Option<Role> {
        Some(self.roles[self.steps.get(step)?.function()? as usize])
    }

    /// The first step in the program's own code, after the start-up frames.
    fn beginning(&self) -> usize {
        let (code, calls) = (self.selection.code(), 1..self.steps.len());
        // Everything above a managed program's first method is the host's start-up code.
        let is_managed = |&step: &usize| {
            let module = code.module_of(self.steps[step].label).filter(|it| it.is_managed);
            module.and_then(|it| it.runtime).is_some_and(|it| it.has_native_host)
        };
        let handed_over = calls.clone().rfind(|&it| self.role(it) == Some(Role::LastOfStartUp));
        let first = calls.clone().find(is_managed).or(handed_over.map(|step| step + 1));
        let first = first.or(calls.clone().find(|&it| self.role(it) != Some(Role::StartUp)));
        first.unwrap_or(calls.end).min(calls.end.saturating_sub(1))
    }

    /// The steps shown in brief output.
    fn significant_steps(&self) -> Vec<usize> {
        let (steps, code) = (&self.steps, self.selection.code());
        let (beginning, min_cost) = (self.beginning(), self.selection.cost_at_percent(MIN_PERCENT));
        let is_end = |step| step == 0 || step + 1 == steps.len();
        let works = |step: usize| steps[step].cost.own >= min_cost;
        let tells = |&step: &usize| match self.role(step) {
            _ if is_end(step) || works(step) => true,
            _ if step < beginning => false,
            Some(Role::Runtime | Role::StartUp) => false,
            // Keep the first kernel frame, which shows what the kernel was asked to do.
            Some(Role::Kernel) => !(0..step).any(|it| self.role(it) == Some(Role::Kernel)),
            _ => true,
        };
        let mut shown: Vec<_> = (0..steps.len()).filter(tells).collect();
        // In a long path, prefer the ends, named functions, module boundaries, and steps where cost
        // branches off.
        let module = |step: usize| code.function(steps.get(step)?.function()?).module;
        shown.sort_by_key(|&step| {
            let leaving =
                steps[step].cost.total - steps.get(step + 1).map_or(0, |it| it.cost.total);
            let is_named = self.role(step) != Some(Role::Unnamed);
            let is_border = module(step) != module(step + 1);
            Reverse((is_end(step) || step == beginning, works(step), is_named, is_border, leaving))
        });
        shown.truncate(ROWS);
        shown.sort_unstable();
        shown
    }

    pub(super) fn table(&self, detail: Detail) -> Table<'p> {
        let (profile, code) = (self.selection.profile, self.selection.code());
        let shown = match detail.brief {
            true => self.significant_steps(),
            false => (0..self.steps.len()).collect(),
        };
        let skips = |index: usize| index > 0 && shown[index] > shown[index - 1] + 1;
        let rows = (0..shown.len()).map(|index| (self.steps[shown[index]], skips(index))).collect();
        let mut rows = Rows::new(rows)
            .costs(self.selection.total, |row: &(TreeRow, bool)| row.0.cost)
            .module(code, |row| row.0.function());
        if detail.brief {
            rows = rows.column("skipped", "", |row| row.1.then_some("…"));
        }
        rows.function_or_program(profile, |row| row.0).table()
    }

    /// Keeps only informative callers: those that have a recognizable name, are off the hot path,
    /// and do not simply account for all of their own caller's cost.
    pub(super) fn keep_side_branches(&self, functions: &mut Vec<(FunctionKey, Cost)>) {
        let (selection, stacks) = (self.selection, &self.selection.stacks);
        let min_cost = selection.cost_at_percent(SIDE_BRANCH_PERCENT);
        functions.retain(|(key, cost)| {
            cost.total >= min_cost && matches!(self.roles[*key as usize], Role::Own | Role::Helper)
        });
        let totals: FxHashMap<_, _> = functions.iter().map(|it| (it.0, it.1.total)).collect();
        let above = selection.innermost(|site| totals.contains_key(&site.function));
        let call = |node| {
            let callee = Some(selection.site(node).function).filter(|it| totals.contains_key(it));
            above[stacks.parent(node) as usize].zip(callee)
        };
        let mut known: FxHashSet<_> = self.steps.iter().filter_map(TreeRow::function).collect();
        for ((caller, callee), call) in stacks.aggregate(call) {
            let (outer, inner) = (totals[&caller], totals[&callee]);
            if caller == callee || outer < inner || call.total < outer / 10 * 9 {
                continue;
            }
            // When a library function calls one of the program's, the program's is more
            // informative.
            let roles = [caller, callee].map(|key| self.roles[key as usize]);
            known.insert(if roles == [Role::Helper, Role::Own] { caller } else { callee });
        }
        functions.retain(|(key, cost)| cost.total > cost.own && !known.contains(key));
    }
}
