//! The result of a view: a header that describes the measurement, and tables.

mod columns;
mod header;
mod hyperlink;
mod scaling;
mod table;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Selection;
use crate::analysis::concurrency::Bottleneck;
use crate::model::Code;

pub(crate) use columns::pool;
pub use header::{Header, OtherEvent};
pub use hyperlink::{Hyperlink, IgnoredFilters, Page, Part};
pub use scaling::{Compare, Scaling};
pub(crate) use table::Rows;
pub use table::{Cell, Column, Layout, Table};

/// The result of a view or of a comparison.
pub struct Report<'a> {
    /// The view's name.
    pub view: &'static str,
    /// What was measured. In a comparison, this is the new recording.
    pub header: Header,
    /// The recording that a comparison starts from.
    pub base: Option<Header>,
    /// How a comparison treats a difference in load.
    pub scaling: Option<Scaling>,
    /// In a comparison, the new recording's total at the base's load.
    pub scaled_total: Option<u64>,
    /// The tables.
    pub tables: Vec<Table<'a>>,
    /// The verdict on a concurrency recording. Its sentence is also in the advice.
    pub bottleneck: Option<Value>,
    /// What the reader should know or do next.
    pub advice: Vec<String>,
    /// The command-line arguments of suggested follow-up reports.
    pub next: Vec<Vec<String>>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(view: &'static str, selection: &Selection, tables: Vec<Table<'a>>) -> Self {
        let (base, scaling, scaled_total, advice, next) = Default::default();
        Self {
            view,
            header: Header::of(selection),
            base,
            scaling,
            scaled_total,
            tables,
            bottleneck: None,
            advice,
            next,
        }
    }

    pub(crate) fn set_bottleneck(&mut self, found: Bottleneck, code: &Code) {
        let function = found.function.map(|it| &code.function(it).name);
        let (kind, sentence) = (found.kind.name(), found.sentence);
        self.bottleneck = Some(json!({ "kind": kind, "function": function, "sentence": sentence }));
        self.advice.insert(0, sentence);
    }

    /// The fields that precede the tables in JSON and XML.
    pub(crate) fn fields(&self) -> serde_json::Result<Vec<(String, Value)>> {
        let mut fields = fields_of(&self.header)?;
        if let Some(base) = &self.base {
            fields.push(("base".into(), serde_json::to_value(base)?));
        }
        if let Some(scaling) = &self.scaling {
            fields.extend(fields_of(scaling)?);
        }
        fields.extend(self.bottleneck.clone().map(|it| ("bottleneck".into(), it)));
        fields.push(("advice".into(), self.advice.clone().into()));
        Ok(fields)
    }

    /// Its headers, each with its `Base: ` or `New: ` prefix in a comparison.
    pub fn headers(&self) -> Vec<(&'static str, &Header)> {
        match &self.base {
            Some(base) => vec![("Base: ", base), ("New: ", &self.header)],
            None => vec![("", &self.header)],
        }
    }
}

fn fields_of(object: &impl Serialize) -> serde_json::Result<Vec<(String, Value)>> {
    let fields: Map<_, _> = serde_json::from_value(serde_json::to_value(object)?)?;
    Ok(fields.into_iter().collect())
}
