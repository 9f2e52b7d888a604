//! Writes reports as text, CSV, JSON and XML.

mod csv;
mod fit;
mod json;
mod text;
mod xml;

use std::io::{self, Write};

pub use self::csv::csv;
pub use json::json;
pub use text::{TextStyle, text};
pub(crate) use xml::write_attribute;
pub use xml::xml;

use crate::Cell;

/// Writes a non-text cell in an exact, locale-independent form.
pub(crate) fn write_plain(cell: &Cell, out: &mut impl Write) -> io::Result<()> {
    match *cell {
        Cell::Empty | Cell::Text(_) => Ok(()),
        Cell::Id(number) | Cell::CostChange(number) => Ok(serde_json::to_writer(out, &number)?),
        Cell::Count(number)
        | Cell::Bytes(number)
        | Cell::Cost(number)
        | Cell::Time(number)
        | Cell::Duration(number) => Ok(serde_json::to_writer(out, &number)?),
        Cell::Percent(share) | Cell::PercentChange(share) => {
            Ok(serde_json::to_writer(out, &((share * 1e4).round() / 1e4))?)
        }
        Cell::Number(number) => write!(out, "{number}"),
        Cell::Address(address) => write!(out, "{address:#x}"),
        Cell::Flag(flag) => write!(out, "{flag}"),
    }
}
