//! Columns and rows that many views share.

use perftap_format::SourceLine;

use super::table::{Cell, Layout, Rows};
use super::{Hyperlink, Part};
use crate::model::{Code, FunctionKey, Profile};
use crate::query::{Cost, TreeRow};

impl<'a, T: 'a> Rows<'a, T> {
    /// Exclusive cost, and its share of `whole`.
    pub(crate) fn own_cost(self, whole: u64, cost: impl Fn(&T) -> u64 + Copy + 'a) -> Self {
        self.column("self_percent", "Self", move |row| Cell::percent(cost(row), whole)).column(
            "self",
            "",
            move |row| Cell::Cost(cost(row)),
        )
    }

    /// Inclusive cost, and its share of `whole`.
    pub(crate) fn total_cost(self, whole: u64, cost: impl Fn(&T) -> u64 + Copy + 'a) -> Self {
        self.column("total_percent", "Total", move |row| Cell::percent(cost(row), whole)).column(
            "total",
            "",
            move |row| Cell::Cost(cost(row)),
        )
    }

    /// Both costs.
    pub(crate) fn costs(self, whole: u64, cost: impl Fn(&T) -> Cost + Copy + 'a) -> Self {
        self.own_cost(whole, move |row| cost(row).own).total_cost(whole, move |row| cost(row).total)
    }

    /// The module of a function.
    pub(crate) fn module(
        self,
        code: &'a Code,
        key: impl Fn(&T) -> Option<FunctionKey> + 'a,
    ) -> Self {
        self.column("module", "Module", move |row| Some(&*code.module_of(key(row)?)?.name))
    }

    /// A function's module and name.
    pub(crate) fn function(
        self,
        code: &'a Code,
        key: impl Fn(&T) -> FunctionKey + Copy + 'a,
    ) -> Self {
        let name = move |row: &T| &*code.function(key(row)).name;
        self.module(code, move |row| Some(key(row)))
            .laid_out(Layout::Function, "function", "Function", name)
            .qualified(code, move |row| Some(key(row)))
            .row_links(move |row| Some(Hyperlink::function(key(row))))
    }

    /// The name of a function in a tree that has programs at its top.
    pub(crate) fn function_or_program(
        self,
        profile: &'a Profile,
        tree_row: impl Fn(&T) -> TreeRow + Copy + 'a,
    ) -> Self {
        self.laid_out(Layout::Function, "function", "Function", move |row| {
            tree_row(row).name(profile)
        })
        .qualified(&profile.code, move |row| tree_row(row).function())
        .row_links(move |row| {
            let program = || Part::Program(&profile.processes[tree_row(row).label as usize].name);
            let function = tree_row(row).function().map(Hyperlink::function);
            function.or_else(|| Some(Hyperlink::stacks_of(program())))
        })
    }

    /// A file and a line.
    pub(crate) fn source_line(
        self,
        code: &'a Code,
        shown: bool,
        line: impl Fn(&T) -> Option<SourceLine> + Copy + 'a,
    ) -> Self {
        let layout = |layout| if shown { layout } else { Layout::Hidden };
        self.laid_out(layout(Layout::Path), "file", "File", move |row| {
            line(row).map(|it| code.path(it))
        })
        .laid_out(layout(Layout::Plain), "line", "Line", move |row| {
            line(row).map(|it| Cell::id(it.line))
        })
    }
}

/// Replaces the rows whose inclusive cost is below `min_cost` with a single row, `other`, that has
/// their exclusive cost, so that exclusive costs still add up to the total.
pub(crate) fn pool<K>(mut rows: Vec<(K, Cost)>, min_cost: u64, other: K) -> Vec<(K, Cost)> {
    let own = rows.extract_if(.., |row| row.1.total < min_cost).map(|row| row.1.own).sum();
    if own > 0 {
        rows.push((other, Cost { own, total: own }));
    }
    rows
}
