//! Lists of cost by function, module, line and instruction.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Detail;
use crate::analysis::remedies;
use crate::analysis::sites::{ModuleKey, line_key, line_of, module_key, module_name};
use crate::display::units::hex;
use crate::model::{FunctionKey, PseudoFrame};
use crate::query::Cost;
use crate::report::{Hyperlink, Part, Rows, pool};
use crate::{Cell, Metric, Report, Selection, Table};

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
    let rows = function_rows(selection, detail);
    let call_stats = selection
        .metric
        .is_traced()
        .then(|| selection.call_stats_by_function(rows.iter().map(|row| row.0)));
    let mut table = function_table(selection, rows);
    super::calls::add_call_stats(&mut table, selection, call_stats);
    Report::new("functions", selection, vec![table])
}

/// [`functions`], but if a trace takes long to replay, with no more of its calls than their number.
pub fn functions_from_index<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    if !selection.metric.is_traced()
        || selection.is_quick_to_replay()
        || !selection.has_recorded_stacks()
    {
        return Ok(functions(selection, detail));
    }
    let rows = function_rows(selection, detail);
    let counted = selection.with_metric(Metric::Calls)?.by_site(|site| site.function);
    let counted = FxHashMap::from_iter(counted);
    let calls = Vec::from_iter(rows.iter().map(|row| counted.get(&row.0).map_or(0, |it| it.own)));
    let mut table = function_table(selection, rows);
    super::calls::insert_columns(
        &mut table,
        Rows::new(calls).column("calls", "Calls", |&it| Cell::Count(it)).table(),
    );
    Ok(Report::new("functions", selection, vec![table]))
}

fn function_rows(selection: &Selection, detail: Detail) -> Vec<(FunctionKey, Cost)> {
    let rows = selection.by_site(|site| site.function);
    pool(rows, selection.cost_at_percent(detail.min_percent), PseudoFrame::Other.function())
}

/// Exclusive and inclusive cost of each module.
pub fn modules<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let code = selection.code();
    let rows = selection.by_site(|site| module_key(code, site.function));
    let rows = pool(
        rows,
        selection.cost_at_percent(detail.min_percent),
        Err(PseudoFrame::Other.function()),
    );
    let file = |key: ModuleKey| key.ok().map(|module| &code.modules[module.index()].file);
    let table = Rows::new(rows)
        .costs(selection.total, |row| row.1)
        .column("module", "Module", |row| module_name(code, row.0))
        .row_links(|row| {
            Some(Hyperlink::stacks_of(Part::Module(&code.modules[row.0.ok()?.index()].name)))
        })
        .column("path", "Path", move |row| {
            file(row.0).map(|file| &*file.path).filter(|path| !path.starts_with('['))
        })
        .hidden("build_id", move |row| {
            file(row.0).map(|file| hex(&file.build_id)).filter(|id| !id.is_empty())
        });
    Report::new("modules", selection, vec![table.table()])
}

/// Exclusive cost of each source line.
pub fn lines<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (code, other) = (selection.code(), (PseudoFrame::Other.function(), None));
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
    report.advice.extend(without_lines.map(|key| remedies::for_lines(code, key)));
    report
}

/// Exclusive cost of each instruction.
pub fn ips<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (code, other) = (selection.code(), ((PseudoFrame::Other.function(), None), None));
    let rows = selection.by_leaf(|site| (line_key(site), site.address));
    let table = Rows::new(pool(rows, selection.cost_at_percent(detail.min_percent), other))
        .own_cost(selection.total, |row| row.1.own)
        .column("address", "Address", |row| row.0.1.map(Cell::Address))
        .source_line(code, true, |row| line_of(row.0.0))
        .function(code, |row| row.0.0.0);
    Report::new("ips", selection, vec![table.table()])
}
