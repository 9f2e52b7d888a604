//! Lists of cost by function, module, line and instruction.

use std::hash::Hash;

use perftap_format::{FileId, ModuleId, SourceLine};

use super::Detail;
use super::columns::pool;
use crate::model::{Code, Entry, FunctionKey, ROOT, Site};
use crate::query::Cost;
use crate::table::Rows;
use crate::{Cell, Report, Selection, Table};

/// A module, or a pseudo-frame, which has no module and is its own key.
pub(crate) type ModuleKey = Result<ModuleId, FunctionKey>;

/// A line of a function, in a form that can be ordered.
pub(crate) type LineKey = (FunctionKey, Option<(FileId, u32)>);

pub(crate) fn line_key(site: &Site) -> LineKey {
    (site.function, site.at.map(|at| (at.file, at.line)))
}

pub(crate) fn line_of(key: LineKey) -> Option<SourceLine> {
    key.1.map(|(file, line)| SourceLine { file, line })
}

pub(crate) fn module_key(code: &Code, function: FunctionKey) -> ModuleKey {
    code.function(function).module.ok_or(function)
}

pub(crate) fn module_name(code: &Code, key: ModuleKey) -> &str {
    match key {
        Ok(module) => &code.modules[module.index()].name,
        Err(entry) => &code.function(entry).name,
    }
}

impl Selection<'_> {
    /// Both costs of each key of a site, the greatest exclusive one first.
    pub(crate) fn by_site<K: Copy + Ord + Hash>(&self, key: impl Fn(&Site) -> K) -> Vec<(K, Cost)> {
        self.stacks.aggregate(|node| Some(key(self.site(node))))
    }

    /// Like [`by_site`](Self::by_site), but only for the innermost site of each stack.
    pub(crate) fn by_leaf<K: Copy + Ord + Hash>(&self, key: impl Fn(&Site) -> K) -> Vec<(K, Cost)> {
        // A wait's label is not code, so attribute its cost to the calling frame.
        let code_at = |node| match self.stacks.parent(node) {
            parent if parent != ROOT && self.code().is_wait_label(self.site(node).function) => {
                parent
            }
            _ => node,
        };
        let rows = self.stacks.aggregate(|node| {
            (self.stacks.cost(node).own > 0).then(|| key(self.site(code_at(node))))
        });
        rows.into_iter().map(|(key, Cost { own, .. })| (key, Cost { own, total: own })).collect()
    }
}

pub(super) fn function_table<'p>(
    selection: &Selection<'p>,
    rows: Vec<(FunctionKey, Cost)>,
) -> Table<'p> {
    let code = selection.code();
    Rows::new(rows)
        .costs(selection.total, |row| row.1)
        .function(code, |row| row.0)
        .source_line(code, false, |row| code.function(row.0).source)
        .table()
}

/// Exclusive and inclusive cost of each function.
pub fn functions<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let rows = selection.by_site(|site| site.function);
    let rows = pool(rows, selection.cost_at_percent(detail.min_percent), Entry::Other.function());
    let call_stats = selection
        .metric
        .is_traced()
        .then(|| selection.call_stats_by_function(rows.iter().map(|row| row.0)));
    let mut table = function_table(selection, rows);
    super::calls::add_call_stats(&mut table, selection, call_stats);
    Report::new("functions", selection, vec![table])
}

/// Exclusive and inclusive cost of each module.
pub fn modules<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let code = selection.code();
    let rows = selection.by_site(|site| module_key(code, site.function));
    let rows =
        pool(rows, selection.cost_at_percent(detail.min_percent), Err(Entry::Other.function()));
    let file = |key: ModuleKey| key.ok().map(|module| &code.modules[module.index()].file);
    let table = Rows::new(rows)
        .costs(selection.total, |row| row.1)
        .column("module", "Module", |row| module_name(code, row.0))
        .column("path", "Path", move |row| {
            file(row.0).map(|file| &*file.path).filter(|path| !path.starts_with('['))
        })
        .hidden("build_id", move |row| {
            file(row.0).map(|file| hex(&file.build_id)).filter(|id| !id.is_empty())
        });
    Report::new("modules", selection, vec![table.table()])
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Exclusive cost of each source line.
pub fn lines<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (code, other) = (selection.code(), (Entry::Other.function(), None));
    let rows =
        pool(selection.by_leaf(line_key), selection.cost_at_percent(detail.min_percent), other);
    let has_lines = rows.iter().any(|row| row.0.1.is_some_and(|(_, line)| line > 0));
    let hottest = rows.iter().map(|row| row.0.0).find(|&key| code.module_of(key).is_some());
    let table = Rows::new(rows)
        .own_cost(selection.total, |row| row.1.own)
        .source_line(code, true, |row| line_of(row.0))
        .function(code, |row| row.0.0);
    let mut report = Report::new("lines", selection, vec![table.table()]);
    let without_lines = hottest.filter(|_| !has_lines);
    report.advice.extend(without_lines.map(|key| super::remedies::for_lines(code, key)));
    report
}

/// Exclusive cost of each instruction.
pub fn ips<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (code, other) = (selection.code(), ((Entry::Other.function(), None), None));
    let rows = selection.by_leaf(|site| (line_key(site), site.address));
    let table = Rows::new(pool(rows, selection.cost_at_percent(detail.min_percent), other))
        .own_cost(selection.total, |row| row.1.own)
        .column("address", "Address", |row| row.0.1.map(Cell::Address))
        .source_line(code, true, |row| line_of(row.0.0))
        .function(code, |row| row.0.0.0);
    Report::new("ips", selection, vec![table.table()])
}
