//! What halving each function would gain.

use super::{BRIEF_ROWS, Detail, report};
use crate::analysis::concurrency::{Bottleneck, CostKind, Gain, WhatIf};
use crate::model::Profile;
use crate::report::{Hyperlink, IgnoredFilters, Rows};
use crate::{Cell, Metric, Report, Selection, Table};

/// The share of the time that would be saved if a function took half as long, with the bottleneck.
pub fn what_if<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let what_if = WhatIf::of(selection);
    let table = |rows: &[Gain]| {
        let wanted = rows.iter().filter(|it| it.percent >= detail.min_percent);
        let limit = if detail.brief { BRIEF_ROWS } else { usize::MAX };
        gain_table(selection.profile, wanted.take(limit).copied().collect())
    };
    let title = match what_if.is_whole_run {
        true => "Elapsed time saved if a function took half as long",
        false => "Time saved on the same work if a function took half as long",
    };
    let tables = vec![
        table(&what_if.rows).titled("rows", title),
        table(&what_if.callers).titled("callers", "Callers and helpers that include the first"),
    ];
    let mut report = report("what-if", selection, tables);
    if let Some(bottleneck) = Bottleneck::of(selection, &what_if) {
        report.set_bottleneck(bottleneck, &selection.profile.code);
    }
    if what_if.replayed < 1.0 && selection.profile.holds.waits {
        report.advice.push(format!(
            "The threads switch so often that {:.1}% of the time was replayed, in evenly spaced parts.",
            what_if.replayed * 100.0
        ));
    }
    report
}

fn gain_table(profile: &Profile, rows: Vec<Gain>) -> Table<'_> {
    Rows::new(rows)
        .column("gain_percent", "Gain", |row| Cell::Percent(row.percent))
        .column("kind", "Kind", |row| row.kind.name())
        .column("resource", "Object", |row| {
            row.resource.map(|it| profile.schedule.resource_name(it))
        })
        .cell_links(|row| row.resource.map(Hyperlink::waits_for))
        .function(&profile.code, |row| row.function)
        .row_links(|row| {
            let metric = if row.kind == CostKind::Cpu { Metric::Cpu } else { Metric::Wall };
            Some(
                Hyperlink::function(row.function)
                    .by(metric)
                    .ignoring(IgnoredFilters::OfStacksAndTasks),
            )
        })
        .table()
}
