//! Visual Studio's CSV and XML.

use std::io::{self, Write};

use crate::display::escape::{Quotes, write_cell};
use crate::render::{write_attribute, write_plain};
use crate::{Cell, Layout, Table};

/// Writes a number in Visual Studio's format. Times are in milliseconds.
fn write_number(cell: &Cell, out: &mut impl Write) -> io::Result<()> {
    match *cell {
        Cell::Percent(share) => {
            let hundredths = (share * 100.0).round() as i64;
            if hundredths < 0 {
                out.write_all(b"-")?;
            }
            write_fixed::<2>(hundredths.unsigned_abs(), out)
        }
        Cell::Address(address) => write!(out, "0x{address:08X}"),
        Cell::Time(time) => write_fixed::<3>(time.saturating_add(500) / 1000, out),
        Cell::Duration(time) => write_fixed::<6>(time, out),
        _ => write_plain(cell, out),
    }
}

/// Writes a fixed-point number with `DECIMALS` decimals. Formatting floats is many times slower.
fn write_fixed<const DECIMALS: usize>(mut number: u64, out: &mut impl Write) -> io::Result<()> {
    let mut fraction = [b'0'; DECIMALS];
    for digit in fraction.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    write_plain(&Cell::Count(number), out)?;
    out.write_all(b".")?;
    out.write_all(&fraction)
}

/// Writes a table as CSV: text is always quoted, and every cell is followed by a comma.
pub fn csv(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let columns = table.columns.iter().filter(|column| column.layout != Layout::Hidden);
    for column in columns.clone() {
        // A counter's name is a header too.
        write_cell(&column.heading, Quotes::WhereNeeded, out)?;
        out.write_all(b",")?;
    }
    out.write_all(b"\r\n")?;
    for row in 0..table.rows {
        for column in columns.clone() {
            match column.cell(row) {
                Cell::Text(text) => write_cell(&text, Quotes::Always, out)?,
                cell => write_number(&cell, out)?,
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
            write_attribute(&column.key, &column.cell(row), write_number, out)?;
        }
        writeln!(out, "/>")?;
    }
    writeln!(out, "  </{name}Summary>\n</PerformanceReport>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_a_fixed_number_of_decimals() {
        for (cell, text) in [
            (Cell::Percent(99.996), "100.00"),
            (Cell::Percent(-0.051), "-0.05"),
            (Cell::Percent(-0.001), "0.00"),
            (Cell::Time(1_999_700), "2.000"),
            (Cell::Duration(12_000_034), "12.000034"),
        ] {
            let mut written = Vec::new();
            write_number(&cell, &mut written).unwrap();
            assert_eq!(written, text.as_bytes());
        }
    }
}
