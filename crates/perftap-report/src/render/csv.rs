//! Reports as CSV.

use std::io::{self, Write};

use super::write_plain;
use crate::display::escape::{Quotes, write_cell};
use crate::{Cell, Report};

/// Writes the tables. Several share one header, and a `section` column tells them apart.
pub fn csv(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let mut keys: Vec<&str> = Vec::new();
    for column in report.tables.iter().flat_map(|table| &table.columns) {
        if !keys.contains(&&*column.key) {
            keys.push(&column.key);
        }
    }
    let sections = report.tables.len() > 1;
    let header = sections.then_some("section").into_iter().chain(keys.iter().copied());
    write_row(header.map(Cell::from), out)?;
    for table in &report.tables {
        let columns: Vec<_> = keys.iter().map(|key| table.column(key)).collect();
        for row in 0..table.rows {
            let cells = columns.iter().map(|column| column.map(|it| it.cell(row)).into());
            write_row(sections.then(|| table.key.into()).into_iter().chain(cells), out)?;
        }
    }
    Ok(())
}

fn write_row<'a>(cells: impl Iterator<Item = Cell<'a>>, out: &mut impl Write) -> io::Result<()> {
    for (index, cell) in cells.enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        match cell {
            Cell::Text(text) => write_cell(&text, Quotes::WhereNeeded, out)?,
            _ => write_plain(&cell, out)?,
        }
    }
    out.write_all(b"\n")
}
