//! Reports as XML, with the names that JSON uses.

use std::io::{self, Write};

use serde_json::Value;

use super::write_plain;
use crate::display::escape;
use crate::{Cell, Report};

/// Writes a `report` element: the header's fields, the advice, and a `row` for each row of each
/// table.
pub fn xml(report: &Report, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<report view=\"{}\">", report.view)?;
    report.fields()?.iter().try_for_each(|(name, value)| write_value(name, value, 1, out))?;
    for table in &report.tables {
        writeln!(out, "  <{}>", table.key)?;
        for row in 0..table.rows {
            out.write_all(b"    <row")?;
            for column in &table.columns {
                write_attribute(&column.key, &column.cell(row), write_plain, out)?;
            }
            out.write_all(b"/>\n")?;
        }
        writeln!(out, "  </{}>", table.key)?;
    }
    writeln!(out, "</report>")
}

/// Writes a cell as an attribute. `write_number` formats non-text cells.
pub(crate) fn write_attribute<W: Write>(
    name: &str,
    cell: &Cell,
    write_number: impl Fn(&Cell, &mut W) -> io::Result<()>,
    out: &mut W,
) -> io::Result<()> {
    if *cell == Cell::Empty {
        return Ok(());
    }
    [" ", name, "=\""].iter().try_for_each(|part| out.write_all(part.as_bytes()))?;
    match cell {
        Cell::Text(text) => out.write_all(escape::markup(text).as_bytes())?,
        _ => write_number(cell, out)?,
    }
    out.write_all(b"\"")
}

fn write_value(name: &str, value: &Value, depth: usize, out: &mut impl Write) -> io::Result<()> {
    let indent = "  ".repeat(depth);
    let children: Vec<_> = match value {
        Value::Null => return Ok(()),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.as_str(), value)).collect(),
        Value::Array(items) => items.iter().map(|item| ("item", item)).collect(),
        Value::String(text) => {
            return writeln!(out, "{indent}<{name}>{}</{name}>", escape::markup(text));
        }
        _ => return writeln!(out, "{indent}<{name}>{value}</{name}>"),
    };
    writeln!(out, "{indent}<{name}>")?;
    children.into_iter().try_for_each(|(name, value)| write_value(name, value, depth + 1, out))?;
    writeln!(out, "{indent}</{name}>")
}
