//! The contention report: for each resource, a tree of the call paths that waited on it.

use perftap_format::ResourceId;

use crate::analysis::concurrency::is_contention;
use crate::query::{Cost, TreeRow};
use crate::report::Rows;
use crate::{Cell, Selection, Table};

/// The group of the waits whose resource is unknown.
const UNKNOWN: u32 = u32::MAX;

pub(super) fn contention<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (profile, code) = (selection.profile, selection.code());
    let waits = selection.waits().into_iter().filter(|it| is_contention(it.wait) && !it.idle);
    let rows =
        selection.wait_tree(waits.map(|it| (it.wait.resource.map_or(UNKNOWN, |id| id.0), it)), 0.0);
    let (time, count) =
        rows.iter().fold((0, 0), |sum, row| (sum.0 + row.0.cost.own, sum.1 + row.1.own));
    let source = |row: &(TreeRow, Cost)| code.function(row.0.function()?).source;
    let rows = Rows::new(rows)
        .column("Level", "Level", |row| Cell::Count(row.0.depth.into()))
        .column("Name", "Name", |row| match (row.0.function(), row.0.label) {
            (Some(function), _) => code.export_name(function).to_owned(),
            (None, UNKNOWN) => "[unknown]".into(),
            (None, resource) => profile.schedule.resource_name(ResourceId(resource)),
        })
        .column("InclContentions", "Inclusive Contentions", |row| Cell::Count(row.1.total))
        .column("ExclContentions", "Exclusive Contentions", |row| Cell::Count(row.1.own))
        .column("InclContentionsPercent", "Inclusive Contentions %", move |row| {
            Cell::percent(row.1.total, count)
        })
        .column("ExclContentionsPercent", "Exclusive Contentions %", move |row| {
            Cell::percent(row.1.own, count)
        })
        .column("InclBlockedTime", "Inclusive Blocked Time", |row| Cell::Time(row.0.cost.total))
        .column("ExclBlockedTime", "Exclusive Blocked Time", |row| Cell::Time(row.0.cost.own))
        .column("InclBlockedTimePercent", "Inclusive Blocked Time %", move |row| {
            Cell::percent(row.0.cost.total, time)
        })
        .column("ExclBlockedTimePercent", "Exclusive Blocked Time %", move |row| {
            Cell::percent(row.0.cost.own, time)
        })
        .column("SourceFile", "Source File", move |row| {
            source(row).map_or("", |line| code.path(line))
        })
        .column("LineNumber", "Function Line Number", move |row| {
            Cell::Id(source(row).map_or(0, |it| it.line.into()))
        })
        .column("ModuleName", "Module Name", |row| {
            row.0.function().and_then(|it| code.module_of(it)).map_or("", |it| &it.name)
        });
    Table { key: "Contention", ..rows.table() }
}
