//! Plain output of lists: aligned columns, or JSON.

use std::io::{self, Write};

use perftap_report::display::escape::printable;
use serde::Serialize;

/// Prints the rows under their headings, each column as wide as its longest cell.
pub fn print_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<[String; N]> = std::iter::once(headings.map(String::from)).chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let mut out = io::stdout().lock();
    for row in &rows {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub fn yes_or_no(yes: bool) -> String {
    if yes { "yes" } else { "no" }.into()
}

/// Long texts that the cells of a table refer to by number, each listed once below it.
#[derive(Default)]
pub struct Footnotes(Vec<String>);

impl Footnotes {
    /// Adds a footnote unless it exists already, and returns its reference, such as ` (1)`.
    pub fn mark(&mut self, text: &str) -> String {
        let known = self.0.iter().position(|it| it == text);
        let index = known.unwrap_or_else(|| {
            self.0.push(text.into());
            self.0.len() - 1
        });
        format!(" ({})", index + 1)
    }

    /// "yes", or "no" with a reference to a footnote that gives the reason.
    pub fn verdict(&mut self, why_not: Option<&str>) -> String {
        why_not.map_or(yes_or_no(true), |reason| yes_or_no(false) + &self.mark(reason))
    }

    /// Prints the footnotes.
    pub fn print(self) -> io::Result<()> {
        (1..).zip(self.0).try_for_each(|(number, text)| writeln!(io::stdout(), "({number}) {text}"))
    }
}
