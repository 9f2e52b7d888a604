//! The reports of Visual Studio's VSPerfReport, under its file names and column headers.
//!
//! In these tables a column's heading is its CSV header, and a table's key is its XML element.

mod code;
mod contention;
mod dialect;
mod instrumentation;
mod memory;
mod session;

pub use dialect::{csv, xml};
pub use instrumentation::calltrace;
pub use session::marks;

use crate::diff::{By, Comparison};
use crate::display::units;
use crate::report::Rows;
use crate::{Cell, Profile, Selection, Table};

/// One kind of report.
pub struct Summary {
    /// Its names in the `/summary` switch.
    pub types: &'static [&'static str],
    /// The end of its file's name.
    pub file: &'static str,
    /// Whether a recording has anything for it.
    pub applies: fn(&Profile) -> bool,
    /// Builds the table from a selection that counts samples, or calls in trace mode.
    pub table: for<'p> fn(&Selection<'p>) -> Table<'p>,
}

const fn always(
    types: &'static [&'static str],
    file: &'static str,
    table: for<'p> fn(&Selection<'p>) -> Table<'p>,
) -> Summary {
    Summary { types, file, applies: |_| true, table }
}

const fn sampled(summary: Summary) -> Summary {
    Summary { applies: |it| !it.holds.calls, ..summary }
}

const fn traced(summary: Summary) -> Summary {
    Summary { applies: |it| it.holds.calls, ..summary }
}

/// The reports that a recording can have.
pub const SUMMARIES: [Summary; 19] = [
    always(&["Header"], "Header", session::header),
    sampled(always(&["Function"], "FunctionSummary", code::functions)),
    traced(always(&["Function"], "FunctionSummary", instrumentation::functions)),
    sampled(always(&["CallerCallee"], "CallerCalleeSummary", code::callers)),
    traced(always(&["CallerCallee"], "CallerCalleeSummary", instrumentation::callers)),
    sampled(always(&["CallTree"], "CallTreeSummary", code::calltree)),
    traced(always(&["CallTree"], "CallTreeSummary", instrumentation::calltree)),
    sampled(always(&["Module"], "ModuleSummary", code::modules)),
    traced(always(&["Module"], "ModuleSummary", instrumentation::modules)),
    sampled(always(&["Line"], "LineSummary", code::lines)),
    sampled(always(&["Ip"], "IPSummary", code::ips)),
    always(&["Process", "Thread"], "ProcessThreadSummary", session::tasks),
    always(&["Mark"], "MarksSummary", marks),
    always(&["RuleWarnings"], "RuleWarnings", session::warnings),
    Summary {
        applies: |it| !it.readings.is_empty(),
        ..always(&["Counter"], "CounterSummary", session::counters)
    },
    Summary {
        applies: |it| !it.events.is_empty(),
        ..always(&["ETW"], "ETWSummary", session::events)
    },
    Summary {
        applies: |it| it.holds.waits,
        ..always(&["Contention"], "ContentionSummary", contention::contention)
    },
    Summary { applies: |it| it.holds.heap, ..always(&["Type"], "TypeSummary", memory::types) },
    Summary {
        applies: |it| it.holds.heap,
        ..always(&["Life"], "LifetimeSummary", memory::lifetimes)
    },
];

/// The value that a comparison compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiffColumn {
    /// Inclusive samples, or else exclusive ones.
    pub inclusive: bool,
    /// Their percentage, or else their number.
    pub percent: bool,
}

/// The changes of at least `threshold`: points for a percentage, else percent of the base's value.
pub fn diff<'p>(
    comparison: &Comparison<'_, 'p>,
    by: By,
    column: DiffColumn,
    threshold: f64,
) -> Table<'p> {
    let totals = comparison.totals().measured;
    let values = move |costs: [u64; 2]| match column.percent {
        true => [0, 1].map(|side| units::percent(costs[side], totals[side])),
        false => costs.map(|cost| cost as f64),
    };
    let delta = move |costs| values(costs)[1] - values(costs)[0];
    let mut changes = comparison.changes(by, column.inclusive);
    changes.retain(|it| {
        let scale = if column.percent { 1.0 } else { it.costs.measured[0] as f64 / 100.0 };
        delta(it.costs.measured).abs() >= threshold * scale
    });
    changes.sort_by(|a, b| delta(b.costs.measured).abs().total_cmp(&delta(a.costs.measured).abs()));
    let cell = move |value: f64| {
        if column.percent { Cell::Percent(value) } else { Cell::Id(value as i64) }
    };
    let table = Rows::new(changes)
        .column("Name", "Comparison Column", |row| Cell::Text(row.display_name()))
        .column("Delta", "Delta", move |row| cell(delta(row.costs.measured)))
        .column("BaselineValue", "Baseline Value", move |row| cell(values(row.costs.measured)[0]))
        .column("ComparisonValue", "Comparison Value", move |row| {
            cell(values(row.costs.measured)[1])
        })
        .column("ModuleName", "Module Name", |row| row.module.unwrap_or(""))
        .column("SourceFile", "Source File", |row| row.line.map_or("", |line| line.0))
        .column("SourceLine", "Source Line", |row| {
            Cell::Id(row.line.map_or(0, |line| line.1.into()))
        });
    Table { key: "Diff", ..table.table() }
}
