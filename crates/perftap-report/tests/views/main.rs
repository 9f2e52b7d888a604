//! The views and comparisons, on recordings whose answers are known.

mod advice;
mod concurrency;
mod costs;
mod cpu_time;
mod diff;
mod filters;
mod heap;
mod model;
mod properties;
mod recording;
mod relative;
mod shared_names;
mod simulation;
mod summary;
mod timeline;
mod trace;

use perftap_report::views::Detail;
use perftap_report::{Filter, Metric, Profile, Report, Selection, export, render};
use serde_json::Value;

const ALL: Detail = Detail { min_percent: 0.0, brief: false };

fn load(bytes: Vec<u8>) -> Profile {
    Profile::load(&bytes[..]).unwrap()
}

fn select<'p>(profile: &'p Profile, filter: &Filter) -> Selection<'p> {
    Selection::new(profile, Metric::available(profile)[0], filter).unwrap()
}

fn whole(profile: &Profile) -> Selection<'_> {
    select(profile, &Filter::default())
}

/// The part of a profile between two milliseconds.
fn during(profile: &Profile, from: u64, to: u64) -> Selection<'_> {
    let [from, to] = [from, to].map(|time| Some(format!("{time}ms")));
    select(profile, &Filter { from, to, ..Filter::default() })
}

fn text(report: &Report) -> String {
    let mut bytes = Vec::new();
    render::text(report, Default::default(), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn json(report: &Report) -> Value {
    let mut bytes = Vec::new();
    render::json(report, &mut bytes).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}

/// The given columns of each table row, space-separated, with costs and times in milliseconds.
fn table(report: &Report, key: &str, columns: &str) -> Vec<String> {
    let cell = |row: &Value, column: &str| match row.get(column).expect(column) {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Number(number)
            if column.ends_with("_ns") || ["self", "total", "base", "new"].contains(&column) =>
        {
            (number.as_f64().unwrap() / 1e6).to_string()
        }
        other => other.to_string(),
    };
    let line =
        |row| columns.split(' ').map(|column| cell(row, column)).collect::<Vec<_>>().join(" ");
    json(report)[key].as_array().unwrap().iter().map(line).collect()
}

fn rows(report: &Report, columns: &str) -> Vec<String> {
    table(report, "rows", columns)
}

/// The folded stacks, with milliseconds for weights.
fn folded(selection: &Selection) -> Vec<String> {
    let mut bytes = Vec::new();
    export::folded(selection, &mut bytes).unwrap();
    let shorten = |line: &str| line.strip_suffix("000000").unwrap_or(line).to_owned();
    String::from_utf8(bytes).unwrap().lines().map(shorten).collect()
}
