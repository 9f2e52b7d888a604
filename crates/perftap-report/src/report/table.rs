//! The one table type. Cells are computed when they are read, so a large table costs little memory.

use std::borrow::Cow;
use std::rc::Rc;

use perftap_format::Nanos;

use super::{Hyperlink, Page};
use crate::Metric;
use crate::model::{Code, FunctionKey};

/// A value in a table.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    /// Unknown, or without meaning in this row.
    Empty,
    /// Text from the recording; never markup.
    Text(Cow<'a, str>),
    /// A number that names something, such as a pid or a line.
    Id(i64),
    /// A number of things.
    Count(u64),
    /// A cost in the metric's unit.
    Cost(u64),
    /// An amount of memory.
    Bytes(u64),
    /// A difference of costs.
    CostChange(i64),
    /// A share of the total, from 0 to 100.
    Percent(f64),
    /// A difference of shares, in points.
    PercentChange(f64),
    /// A time relative to the start of the recording.
    Time(Nanos),
    /// A length of time.
    Duration(Nanos),
    /// An address in a module.
    Address(u64),
    /// Any other number.
    Number(f64),
    /// Yes or no.
    Flag(bool),
}

impl Cell<'_> {
    /// The share that `part` has of `whole`.
    pub(crate) fn percent(part: u64, whole: u64) -> Self {
        Self::Percent(crate::display::units::percent(part, whole))
    }

    /// A pid, a tid or a line, where 0 means unknown.
    pub(crate) fn id(id: u32) -> Self {
        if id == 0 { Self::Empty } else { Self::Id(id.into()) }
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Cell<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

/// How a column appears in text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// As it is.
    Plain,
    /// As a function's name: shortened, and indented in a tree.
    Function,
    /// As a line of code, whose start matters most.
    Code,
    /// As a path, by its last part.
    Path,
    /// Hidden: it appears only in machine-readable formats.
    Hidden,
}

/// A column of a table.
pub struct Column<'a> {
    /// Its name in CSV, JSON and XML.
    pub key: Cow<'a, str>,
    /// Its heading in text.
    pub heading: Cow<'a, str>,
    /// How it appears in text.
    pub layout: Layout,
    cell: ByRow<'a, Cell<'a>>,
    /// In a column of functions, the `NAME@FILE` of those that have one.
    qualified_name: Option<ByRow<'a, Option<Cow<'a, str>>>>,
    link: Option<ByRow<'a, Option<Hyperlink<'a>>>>,
    /// Whether its links are those of the whole rows.
    pub links_rows: bool,
}

type ByRow<'a, T> = Box<dyn Fn(usize) -> T + 'a>;

impl<'a> Column<'a> {
    /// Its value in a row.
    pub fn cell(&self, row: usize) -> Cell<'a> {
        (self.cell)(row)
    }

    /// Its value for display: a function with an ambiguous name is followed by its file.
    pub fn display_cell(&self, row: usize) -> Cell<'a> {
        let qualified = self.qualified_name.as_ref().and_then(|name| name(row));
        qualified.map_or_else(|| self.cell(row), Cell::Text)
    }

    /// Whether any of its cells may have a link.
    pub fn has_links(&self) -> bool {
        self.link.is_some()
    }

    /// Removes its links.
    pub fn drop_links(&mut self) {
        self.link = None;
    }

    /// The function that its cell in a row leads to.
    pub fn function(&self, row: usize) -> Option<FunctionKey> {
        match self.link(row)?.page {
            Page::Function(key, _) => Some(key),
            _ => None,
        }
    }

    /// What its cell in a row stands for.
    pub fn link(&self, row: usize) -> Option<Hyperlink<'a>> {
        self.link.as_ref()?(row)
    }
}

/// Rows and columns. A table with a `depth` column is a tree, listed depth first.
pub struct Table<'a> {
    /// Its name in JSON and XML: `rows`, unless its report has several tables.
    pub key: &'static str,
    /// The line above it in text, if any.
    pub title: Option<String>,
    /// Its columns.
    pub columns: Vec<Column<'a>>,
    /// The number of rows.
    pub rows: usize,
    /// The metric of its costs, if that is not its report's.
    pub metric: Option<Metric>,
}

impl<'a> Table<'a> {
    /// The column with that key.
    pub fn column(&self, key: &str) -> Option<&Column<'a>> {
        self.columns.iter().find(|column| column.key == key)
    }

    pub(crate) fn titled(self, key: &'static str, title: impl Into<String>) -> Self {
        Self { key, title: Some(title.into()), ..self }
    }

    pub(crate) fn by(self, metric: Metric) -> Self {
        Self { metric: Some(metric), ..self }
    }
}

/// Builds a table with a row for each item.
pub(crate) struct Rows<'a, T> {
    items: Rc<Vec<T>>,
    columns: Vec<Column<'a>>,
}

impl<'a, T: 'a> Rows<'a, T> {
    pub(crate) fn new(items: Vec<T>) -> Self {
        Self { items: Rc::new(items), columns: Vec::new() }
    }

    pub(crate) fn laid_out<C: Into<Cell<'a>>>(
        mut self,
        layout: Layout,
        key: impl Into<Cow<'a, str>>,
        heading: impl Into<Cow<'a, str>>,
        cell: impl Fn(&T) -> C + 'a,
    ) -> Self {
        let items = Rc::clone(&self.items);
        let cell = Box::new(move |row: usize| cell(&items[row]).into());
        let (key, heading) = (key.into(), heading.into());
        let (qualified_name, link, links_rows) = Default::default();
        self.columns.push(Column { key, heading, layout, cell, qualified_name, link, links_rows });
        self
    }

    /// Gives links to the cells of the last column that is not hidden.
    pub(crate) fn cell_links(mut self, link: impl Fn(&T) -> Option<Hyperlink<'a>> + 'a) -> Self {
        let items = Rc::clone(&self.items);
        if let Some(column) = self.columns.iter_mut().rfind(|it| it.layout != Layout::Hidden) {
            column.link = Some(Box::new(move |row| link(&items[row])));
        }
        self
    }

    /// Like `cell_links`, for links that the rest of each row has too.
    pub(crate) fn row_links(mut self, link: impl Fn(&T) -> Option<Hyperlink<'a>> + 'a) -> Self {
        let last = self.columns.iter().rposition(|it| it.layout != Layout::Hidden);
        self.columns
            .iter_mut()
            .enumerate()
            .for_each(|(index, it)| it.links_rows = Some(index) == last);
        self.cell_links(link)
    }

    /// Declares which functions the last column names. If any name is ambiguous, text shows
    /// `NAME@FILE` there, and machine-readable formats get it in an extra column, `KEY_qualified`.
    pub(crate) fn qualified(
        self,
        code: &'a Code,
        function: impl Fn(&T) -> Option<FunctionKey> + Copy + 'a,
    ) -> Self {
        self.qualified_as(move |item| {
            code.function(function(item)?).qualified_name.as_deref().map(Cow::Borrowed)
        })
    }

    /// Like `qualified`, given each row's `NAME@FILE`.
    pub(crate) fn qualified_as(
        mut self,
        name: impl Fn(&T) -> Option<Cow<'a, str>> + Copy + 'a,
    ) -> Self {
        let is_needed = self.items.iter().any(|item| name(item).is_some());
        let Some(column) = self.columns.last_mut().filter(|_| is_needed) else { return self };
        let (items, key) = (Rc::clone(&self.items), format!("{}_qualified", column.key));
        column.qualified_name = Some(Box::new(move |row| name(&items[row])));
        self.laid_out(Layout::Hidden, key, "", move |item| name(item).map(Cell::Text))
    }

    pub(crate) fn column<C: Into<Cell<'a>>>(
        self,
        key: impl Into<Cow<'a, str>>,
        heading: impl Into<Cow<'a, str>>,
        cell: impl Fn(&T) -> C + 'a,
    ) -> Self {
        self.laid_out(Layout::Plain, key, heading, cell)
    }

    pub(crate) fn hidden<C: Into<Cell<'a>>>(
        self,
        key: &'a str,
        cell: impl Fn(&T) -> C + 'a,
    ) -> Self {
        self.laid_out(Layout::Hidden, key, "", cell)
    }

    pub(crate) fn table(self) -> Table<'a> {
        Table {
            key: "rows",
            title: None,
            columns: self.columns,
            rows: self.items.len(),
            metric: None,
        }
    }
}
