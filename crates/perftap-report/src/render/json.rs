//! Reports as JSON, a row to a line.

use std::io::{self, Write};

use serde_json::Value;

use super::write_plain;
use crate::{Cell, Report, Table};

/// Writes one object: the head's fields, the advice, and an array for each table.
pub fn json(report: &Report, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{\n  \"view\": \"{}\"", report.view)?;
    if let Value::Object(fields) = serde_json::to_value(&report.head)? {
        fields.iter().try_for_each(|(key, value)| write!(out, ",\n  \"{key}\": {value}"))?;
    }
    if let Some(base) = &report.base {
        write!(out, ",\n  \"base\": {}", serde_json::to_string(base)?)?;
    }
    write!(out, ",\n  \"advice\": {}", serde_json::to_string(&report.advice)?)?;
    report.tables.iter().try_for_each(|table| write_table(table, out))?;
    writeln!(out, "\n}}")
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
                Cell::Text(text) => serde_json::to_writer(&mut *out, &text)?,
                // As a string, since many readers round numbers above 2^53.
                Cell::Address(address) => write!(out, "\"{address:#x}\"")?,
                cell => write_plain(&cell, out)?,
            }
        }
        out.write_all(if row + 1 < table.rows { b"}," } else { b"}\n  " })?;
    }
    out.write_all(b"]")
}
