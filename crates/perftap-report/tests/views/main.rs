//! The views and comparisons, on recordings whose answers are known.

mod advice;
mod concurrency;
mod contents;
mod costs;
mod cpu_time;
mod diff;
mod filters;
mod heap;
mod indexed;
mod large_trace;
mod model;
mod properties;
mod recording;
mod relative;
mod shared_names;
mod simulation;
mod small_blocks;
mod summary;
mod timeline;
mod trace;

use anyhow::{Result, bail};
use perftap_format::{Extent, Module};
use perftap_report::views::{Binaries, Detail, MachineCode, SourceText, Sources};
use perftap_report::{
    CodeRequest, Filter, Metric, Profile, Report, Selection, View, export, render,
};
use serde_json::Value;

const ALL: Detail = Detail { min_percent: 0.0, brief: false };

fn file_of(bytes: &[u8]) -> std::fs::File {
    let file = tempfile::tempfile().unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0).unwrap();
    file
}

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

/// The view of that name, with no source or machine code at hand.
fn view<'p>(name: &str, selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    let code = CodeRequest { label: None, function: None, sources: &NoFiles, binaries: &NoFiles };
    View::named(name).unwrap().of(selection, &code, detail)
}

fn inverted<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    perftap_report::views::inverted(selection, detail).unwrap()
}

struct NoFiles;

impl Sources for NoFiles {
    fn candidates(&self, _: &str) -> Vec<SourceText> {
        Vec::new()
    }
}

impl Binaries for NoFiles {
    fn code(&self, module: &Module, _: &[Extent]) -> Result<MachineCode> {
        bail!("{} is missing", module.path)
    }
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
