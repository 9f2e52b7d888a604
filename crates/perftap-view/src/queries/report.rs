//! Reports for the page: column by column, each with the kind of its cells.

use perftap_report::display::escape::printable;
use perftap_report::{Cell, Column, Header, Layout, Metric, Report, Table};
use serde_json::{Value, json};

use super::advice;
use super::links::LinkEncoder;
use super::references::short_names;

/// The rows of a table that are sent. The page says so if there are more.
const MAX_ROWS: usize = 50_000;

pub(super) fn of(report: &Report, links: &LinkEncoder) -> Value {
    let (texts, offers): (Vec<_>, Vec<_>) =
        report.advice.iter().map(|it| advice::split(it)).unzip();
    let next = report.next.iter().filter_map(|it| advice::options(it.iter().map(String::as_str)));
    let mut answer = json!({
        "head": head(&report.header),
        "base": report.base.as_ref().map(head),
        "scaling": report.scaling.map(|it| json!({
            "compare": it.compare, "sentence": advice::split(&it.sentence()).0, "newTotal": report.scaled_total
        })),
        "advice": Vec::from_iter(texts.into_iter().filter(|it| !it.is_empty())),
        "offers": Vec::from_iter(offers.into_iter().flatten().chain(next)),
    });
    // Not through `json!`, which would copy them.
    answer["tables"] =
        report.tables.iter().map(|it| table(it, report.header.metric, links)).collect();
    answer
}

pub(super) fn head(head: &Header) -> Value {
    json!({
        "title": printable(&head.title()),
        "method": printable(&head.method()),
        "warnings": Vec::from_iter(head.warnings().iter().map(|it| advice::split(it).0)),
        "metric": head.metric.name(),
        "unit": head.unit,
        "total": head.total,
    })
}

/// `metric` is that of its report.
pub(super) fn table(table: &Table, metric: Metric, links: &LinkEncoder) -> Value {
    let (title, metric) =
        (table.title.as_deref().map(advice::title), table.metric.unwrap_or(metric));
    let mut answer = json!({ "key": table.key, "title": title, "rows": table.rows });
    let rows = table.rows.min(MAX_ROWS);
    // These columns would be a third of a long function list, and the page does not use them.
    let is_unused = |key: &str| ["file", "line"].contains(&key) || key.ends_with("_qualified");
    let is_needed = |it: &&Column| it.layout != Layout::Hidden || !is_unused(&it.key);
    answer["columns"] =
        table.columns.iter().filter(is_needed).map(|it| column(it, rows, metric, links)).collect();
    answer
}

fn column(column: &Column, rows: usize, metric: Metric, links: &LinkEncoder) -> Value {
    let mut kind = "empty";
    let value = |row| {
        let value;
        (kind, value) = match column.display_cell(row) {
            Cell::Empty => (kind, Value::Null),
            Cell::Text(text) => ("text", printable(&text).into()),
            Cell::Id(number) => ("id", number.into()),
            Cell::Count(number) => ("count", number.into()),
            Cell::Bytes(amount) => ("bytes", amount.into()),
            Cell::Cost(cost) => ("cost", cost.into()),
            Cell::CostChange(change) => ("cost-change", change.into()),
            Cell::Percent(share) => ("percent", rounded(share)),
            Cell::PercentChange(points) => ("percent-change", rounded(points)),
            Cell::Time(time) => ("time", time.into()),
            Cell::Duration(time) => ("duration", time.into()),
            Cell::Address(address) => ("address", format!("{address:#x}").into()),
            Cell::Number(number) => ("number", number.into()),
            Cell::Flag(flag) => ("flag", flag.into()),
        };
        value
    };
    let cells: Vec<Value> = (0..rows).map(value).collect();
    let layout = format!("{:?}", column.layout).to_lowercase();
    let mut answer = json!({
        "key": column.key, "heading": printable(&column.heading), "layout": layout, "kind": kind,
    });
    if column.layout == Layout::Function {
        answer["short"] =
            short_names(cells.iter().map(|cell| cell.as_str().unwrap_or_default())).into();
    }
    if column.has_links() {
        let link = |row: usize| links.changes(column.link(row)?, metric, cells[row].as_str());
        answer["links"] = (0..rows).map(|row| link(row).unwrap_or_default()).collect();
        answer["linksRows"] = column.links_rows.into();
    }
    answer["cells"] = cells.into();
    answer
}

fn rounded(share: f64) -> Value {
    ((share * 1e4).round() / 1e4).into()
}
