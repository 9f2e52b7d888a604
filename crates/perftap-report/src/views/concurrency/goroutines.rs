//! Where goroutines are parked.

use super::Detail;
use crate::analysis::concurrency::Parked;
use crate::model::ParkReason;
use crate::report::Rows;
use crate::{Cell, Metric, Selection, Table};

/// Those that wait for a lock or to send come first, since the others may well be idle.
pub(super) fn goroutine_table<'p>(
    selection: &Selection<'p>,
    detail: Detail,
    max_rows: usize,
) -> Table<'p> {
    let mut rows = selection.parked_goroutines();
    rows.sort_by_key(|it| it.reason > ParkReason::Send);
    rows.truncate(if detail.brief { max_rows } else { usize::MAX });
    let table = Rows::new(rows)
        .column("time_ns", "Time", |row: &Parked| Cell::Duration(row.time))
        .column("goroutines", "Goroutines", |row| {
            Cell::Number((row.goroutines * 10.0).round() / 10.0)
        })
        .column("kind", "Kind", |row| row.reason.name())
        .function(selection.code(), |row| row.function);
    table
        .table()
        .titled("goroutines", "Parked goroutines (--metric goroutines has their stacks)")
        .by(Metric::Goroutines)
}
