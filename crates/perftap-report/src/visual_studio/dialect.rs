//! Visual Studio's CSV and XML.

use std::io::{self, Write};

use crate::render::{escape, write_attribute, write_plain};
use crate::{Cell, Layout, Table};

/// A number as Visual Studio spells it, where that differs from perftap. Times are milliseconds.
fn spelled(cell: &Cell) -> Option<String> {
    match *cell {
        Cell::Percent(share) => Some(format!("{share:.2}")),
        Cell::Address(address) => Some(format!("0x{address:08X}")),
        Cell::Time(time) => Some(format!("{:.3}", time as f64 / 1e6)),
        Cell::Duration(time) => Some(format!("{:.6}", time as f64 / 1e6)),
        _ => None,
    }
}

/// Writes a table as CSV: text is always quoted, and every cell is followed by a comma.
pub fn csv(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    let columns = table.columns.iter().filter(|column| column.layout != Layout::Hidden);
    for column in columns.clone() {
        // A counter's name is a header too.
        match escape::spreadsheet(&column.heading) {
            heading if heading.contains([',', '"', ';']) => write!(out, "{},", quoted(&heading))?,
            heading => write!(out, "{heading},")?,
        }
    }
    out.write_all(b"\r\n")?;
    for row in 0..table.rows {
        for column in columns.clone() {
            let cell = column.cell(row);
            match (&cell, spelled(&cell)) {
                (Cell::Text(text), _) => {
                    out.write_all(quoted(&escape::spreadsheet(text)).as_bytes())?
                }
                (_, Some(number)) => out.write_all(number.as_bytes())?,
                _ => write_plain(&cell, out)?,
            }
            out.write_all(b",")?;
        }
        out.write_all(b"\r\n")?;
    }
    Ok(())
}

/// Writes a table as XML: an element for each row, and an attribute for each cell.
pub fn xml(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let name = table.key;
    writeln!(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<PerformanceReport>\n  <{name}Summary>"
    )?;
    for row in 0..table.rows {
        write!(out, "    <{name}")?;
        for column in &table.columns {
            let cell = column.cell(row);
            write_attribute(&column.key, &spelled(&cell).map_or(cell, Cell::from), out)?;
        }
        writeln!(out, "/>")?;
    }
    writeln!(out, "  </{name}Summary>\n</PerformanceReport>")
}
