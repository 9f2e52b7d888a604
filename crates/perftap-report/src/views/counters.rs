//! The counters that were read beside the samples.

use std::collections::BTreeMap;

use perftap_format::{Counter, CounterId, Nanos};

use super::Detail;
use super::timeline::advise_if_empty;
use crate::report::Rows;
use crate::{Cell, Report, Selection, Table};

/// The most characters in a counter's chart.
const CHART_WIDTH: usize = 24;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A row for each reading. Brief output has a row for each counter, with its range and a sparkline.
pub fn counters<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (counters, readings) = (&selection.profile.counters, selection.readings());
    let table = match detail.brief {
        true => overview(counters, readings),
        false => Rows::new(readings)
            .column("time_ns", "Time (s)", |row| Cell::Time(row.0))
            .column("name", "Counter", |row| &*counters[row.1.index()].name)
            .column("pid", "PID", |row| counters[row.1.index()].pid.map(Cell::id))
            .column("value", "Value", |row| Cell::Number(row.2))
            .column("unit", "Unit", |row| &*counters[row.1.index()].unit)
            .table(),
    };
    advise_if_empty(
        Report::new("counters", selection, vec![table]),
        "readings",
        "--counter NAME records them",
    )
}

fn overview(counters: &[Counter], readings: Vec<(Nanos, CounterId, f64)>) -> Table<'_> {
    let mut series = BTreeMap::<_, Vec<f64>>::new();
    readings.into_iter().for_each(|(_, id, value)| series.entry(id).or_default().push(value));
    Rows::new(series.into_iter().map(|(id, values)| (&counters[id.index()], values)).collect())
        .column("min", "Min", |row| Cell::Number(row.1.iter().copied().fold(f64::MAX, f64::min)))
        .column("mean", "Mean", |row| Cell::Number(mean(&row.1)))
        .column("max", "Max", |row| Cell::Number(row.1.iter().copied().fold(f64::MIN, f64::max)))
        .column("unit", "Unit", |row| &*row.0.unit)
        .column("chart", "Over time", |row| chart(&row.1))
        .column("pid", "PID", |row| row.0.pid.map(Cell::id))
        .column("name", "Counter", |row| &*row.0.name)
        .table()
        .titled("rows", "Counters (--format csv lists every reading)")
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Bars from zero to the greatest value.
fn chart(values: &[f64]) -> String {
    let means: Vec<_> = values.chunks(values.len().div_ceil(CHART_WIDTH)).map(mean).collect();
    let top = means.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |mean: &f64| BARS[((mean / top * BARS.len() as f64) as usize).min(BARS.len() - 1)];
    means.iter().map(bar).collect()
}
