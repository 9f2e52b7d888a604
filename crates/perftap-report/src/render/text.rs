//! Reports as text for a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::fit::{fit, tree_lines};
use crate::display::escape::printable;
use crate::display::{short_name, units};
use crate::model::base_name;
use crate::{Cell, Column, Layout, Report, Table, Unit};

/// How text is laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextStyle {
    /// The maximum line width; `None` for no limit.
    pub width: Option<usize>,
    /// Whether to use colour.
    pub color: bool,
    /// Whether names and paths are shown whole, whatever the width.
    pub full_names: bool,
}

const GAP: &str = "  ";
/// The minimum width to which a text column is shrunk.
const MIN_COLUMN_WIDTH: usize = 10;
/// The maximum number of tree forks drawn before a name, at any terminal width.
const MAX_FORKS: usize = 40;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";

/// Writes the header, the data's quality, the tables and the advice.
pub fn text(report: &Report, style: TextStyle, out: &mut impl Write) -> io::Result<()> {
    for (label, header) in report.headers() {
        style.paragraph("", &format!("{label}{}", header.title()), Some(BOLD), out)?;
        style.paragraph("", &header.method(), None, out)?;
        header.warnings().iter().try_for_each(|it| style.paragraph("! ", it, Some(YELLOW), out))?;
    }
    report.scaling.iter().try_for_each(|it| style.paragraph("", &it.sentence(), None, out))?;
    for table in report.tables.iter().filter(|table| table.rows > 0) {
        writeln!(out)?;
        if let Some(title) = &table.title {
            style.paragraph("", title, Some(BOLD), out)?;
        }
        style.table(table, report.header.unit, out)?;
    }
    if !report.advice.is_empty() {
        writeln!(out)?;
    }
    report.advice.iter().try_for_each(|advice| style.paragraph("* ", advice, None, out))
}

/// A column with its cells formatted as text.
struct FormattedColumn {
    /// The heading, then each row: the tree's lines before it, its text, and its colour.
    cells: Vec<(String, String, Option<&'static str>)>,
    layout: Layout,
    width: usize,
    is_text: bool,
}

impl TextStyle {
    fn paint(self, text: &str, color: Option<&str>) -> String {
        match color.filter(|_| self.color && !text.is_empty()) {
            Some(color) => format!("\x1b[{color}m{text}\x1b[0m"),
            None => text.into(),
        }
    }

    /// Writes text, wrapped between words, after a bullet.
    fn paragraph(
        self,
        bullet: &str,
        text: &str,
        color: Option<&str>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        // Advice may contain a path or a command, which must not be truncated.
        let is_title = bullet.is_empty() && !self.full_names;
        let room =
            self.width.filter(|_| is_title).map_or(usize::MAX, |it| it.saturating_sub(GAP.len()));
        let mut line = bullet.to_owned();
        for (index, word) in printable(text).split(' ').enumerate() {
            if index > 0 && self.width.is_some_and(|width| line.width() + word.width() >= width) {
                writeln!(out, "{}", self.paint(&line, color))?;
                line = GAP.into();
            } else if index > 0 {
                line.push(' ');
            }
            line += &fit(word, room, Layout::Function);
        }
        writeln!(out, "{}", self.paint(&line, color))
    }

    fn table(self, table: &Table, unit: Unit, out: &mut impl Write) -> io::Result<()> {
        let shown = table.columns.iter().filter(|column| column.layout != Layout::Hidden);
        let mut columns: Vec<_> = shown.filter_map(|it| self.column(table, it, unit)).collect();
        if let Some(width) = self.width.filter(|_| !self.full_names) {
            shrink_columns(&mut columns, width);
        }
        for row in 0..=table.rows {
            let mut line = String::new();
            for column in &columns {
                let (lines, text, color) = &column.cells[row];
                let room = column.width.saturating_sub(lines.width());
                let text = fit(text, room, column.layout);
                let padding = " ".repeat(room.saturating_sub(text.width()));
                let text = self.paint(lines, Some(DIM)) + &self.paint(&text, *color);
                line.extend(if column.is_text {
                    [&*text, &padding, GAP]
                } else {
                    [&padding, &*text, GAP]
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// `None` for a column that has nothing to show.
    fn column(self, table: &Table, column: &Column, unit: Unit) -> Option<FormattedColumn> {
        let mut lines = match column.layout {
            Layout::Function => self.tree_lines(table).into_iter(),
            _ => Vec::new().into_iter(),
        };
        let mut cells = vec![(String::new(), printable(&column.heading).into_owned(), Some(DIM))];
        let mut is_text = false;
        for cell in (0..table.rows).map(|row| column.display_cell(row)) {
            is_text |= matches!(cell, Cell::Text(_));
            let text = self.cell(&cell, column.layout, unit);
            cells.push((lines.next().unwrap_or_default(), text, color_of(&cell)));
        }
        let width = cells.iter().map(|(lines, text, _)| lines.width() + text.width()).max()?;
        let has_text = cells[1..].iter().any(|(_, text, _)| !text.is_empty());
        has_text.then_some(FormattedColumn { cells, layout: column.layout, width, is_text })
    }

    /// The tree-drawing prefix of each row; empty if the table is not a tree.
    fn tree_lines(self, table: &Table) -> Vec<String> {
        let depth = |row| match table.column("depth")?.cell(row) {
            Cell::Count(depth) => Some(depth as usize),
            _ => None,
        };
        let max_forks = self.width.map_or(MAX_FORKS, |width| (width / 10).clamp(2, MAX_FORKS));
        tree_lines(&(0..table.rows).map_while(depth).collect::<Vec<_>>(), max_forks)
    }

    fn cell(self, cell: &Cell, layout: Layout, unit: Unit) -> String {
        match *cell {
            Cell::Empty | Cell::Cost(0) | Cell::Percent(0.0) | Cell::Flag(false) => String::new(),
            Cell::Text(ref text) => match layout {
                Layout::Function if !self.full_names => printable(&short_name(text)).into(),
                Layout::Path if !self.full_names => printable(base_name(text)).into(),
                _ => printable(text).into(),
            },
            Cell::Id(id) => id.to_string(),
            Cell::Count(count) => units::count(count),
            Cell::Cost(cost) => units::cost(cost, unit),
            Cell::Bytes(amount) => units::bytes(amount),
            Cell::CostChange(change) => units::cost_change(change, unit),
            Cell::Percent(share) => format!("{share:.1}%"),
            Cell::PercentChange(points) => format!("{points:+.1}"),
            Cell::Time(time) => format!("{:.6}", time as f64 / 1e9),
            Cell::Duration(time) => units::duration(time),
            Cell::Address(address) => format!("{address:#x}"),
            Cell::Number(number) if number >= 1000.0 => units::count(number.round() as u64),
            Cell::Number(number) if number.fract() == 0.0 => number.to_string(),
            Cell::Number(number) => format!("{number:.2}"),
            Cell::Flag(true) => "yes".into(),
        }
    }
}

fn color_of(cell: &Cell) -> Option<&'static str> {
    match *cell {
        Cell::Percent(20.0..) | Cell::CostChange(1..) => Some(RED),
        Cell::Percent(5.0..) => Some(YELLOW),
        Cell::CostChange(..=-1) => Some(GREEN),
        _ => None,
    }
}

/// Shrinks the text columns until a line fits. The last column names the row, so it shrinks least.
fn shrink_columns(columns: &mut [FormattedColumn], width: usize) {
    columns.iter_mut().for_each(|column| column.width = column.width.min(width));
    let needed: usize = columns.iter().map(|column| column.width + GAP.len()).sum();
    let count = columns.len();
    for _ in width + GAP.len()..needed {
        let spare = columns
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| it.is_text && it.width > MIN_COLUMN_WIDTH);
        match spare.max_by_key(|(index, it)| it.width * if index + 1 == count { 1 } else { 2 }) {
            Some((_, column)) => column.width -= 1,
            None => break,
        }
    }
}
