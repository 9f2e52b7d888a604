//! Reports as JSON, a row to a line.

use std::io::{self, Write};

use rustc_hash::FxHashSet;
use serde::Serialize;
use serde_json::Value;

use super::write_plain;
use crate::display::escape;
use crate::{Cell, Report, Table};

/// Writes one object: the header's fields, the advice, and an array for each table.
///
/// Parsers keep only one value of a duplicate key, so a report with one fails before writing
/// anything.
pub fn json(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let fields = report.fields()?;
    let (names, tables) = (fields.iter().map(|field| &*field.0), report.tables.iter());
    ensure_distinct(names.chain(["view"]).chain(tables.map(|table| table.key)))?;
    for table in &report.tables {
        ensure_distinct(table.columns.iter().map(|column| &*column.key))?;
    }
    write!(out, "{{\n  \"view\": \"{}\"", report.view)?;
    for (key, value) in &fields {
        write!(out, ",\n  \"{key}\": ")?;
        write_value(value, out)?;
    }
    report.tables.iter().try_for_each(|table| write_table(table, out))?;
    writeln!(out, "\n}}")
}

fn ensure_distinct<'a>(mut keys: impl Iterator<Item = &'a str>) -> io::Result<()> {
    let mut seen = FxHashSet::default();
    keys.find(|key| !seen.insert(*key)).map_or(Ok(()), |key| {
        Err(io::Error::other(format!(
            "this view has the key `{key}` twice, which is a bug in perftap; use --format text"
        )))
    })
}

fn write_table(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let opening = |(index, column): (usize, &crate::Column)| {
        format!("{}{}: ", if index == 0 { "\n    {" } else { ", " }, Value::from(&*column.key))
    };
    let openings: Vec<_> = table.columns.iter().enumerate().map(opening).collect();
    write!(out, ",\n  \"{}\": [", table.key)?;
    for row in 0..table.rows {
        for (column, opening) in table.columns.iter().zip(&openings) {
            out.write_all(opening.as_bytes())?;
            match column.cell(row) {
                Cell::Empty => out.write_all(b"null")?,
                Cell::Text(text) if escape::is_plain(&text, b"\"\\") => ["\"", &text, "\""]
                    .iter()
                    .try_for_each(|part| out.write_all(part.as_bytes()))?,
                Cell::Text(text) => write_value(&text, out)?,
                // As a string, since many readers round numbers above 2^53.
                Cell::Address(address) => write!(out, "\"{address:#x}\"")?,
                cell => write_plain(&cell, out)?,
            }
        }
        out.write_all(if row + 1 < table.rows { b"}," } else { b"}\n  " })?;
    }
    out.write_all(b"]")
}

fn write_value(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, Printable))?)
}

/// Also escapes the control characters that JSON allows raw, since a terminal would obey them.
struct Printable;

impl serde_json::ser::Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if escape::is_plain(text, b"") {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| match escape::is_unsafe(character) {
            true => write!(out, "\\u{:04x}", u32::from(character)),
            false => write!(out, "{character}"),
        })
    }
}
