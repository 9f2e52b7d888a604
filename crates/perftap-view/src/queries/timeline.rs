//! A recording's cost, marks and counters as time series, with about one bucket per pixel.

use std::collections::BTreeMap;

use perftap_format::{CounterId, Nanos};
use perftap_report::analysis::concurrency::{Usage, utilization};
use perftap_report::display::escape::printable;
use perftap_report::{Metric, Selection, Unit, views};
use serde_json::{Value, json};

use super::report;

const MAX_BUCKETS: usize = 4000;
const MIN_BUCKETS: usize = 40;
/// With fewer samples in a bucket, a steady load would look ragged.
const SAMPLES_PER_BUCKET: u64 = 12;

pub(super) fn of(selection: &Selection, buckets: usize) -> Value {
    let buckets = buckets.clamp(MIN_BUCKETS, MAX_BUCKETS);
    let mut counters = counters(selection, buckets);
    let mut answer = match selection.profile.holds.waits {
        true => cpu_utilization(selection, buckets, &mut counters),
        false if selection.metric.is_of_heap() => heap(selection, buckets),
        false => costs(selection, buckets),
    };
    answer["period"] = json!(selection.period());
    answer["marks"] = report::table(&views::marks(selection).tables[0]);
    answer["counters"] = counters.into();
    answer
}

/// The rate of cost in each bucket, by the kind of code.
fn costs(selection: &Selection, buckets: usize) -> Value {
    let ((from, to), metric) = (selection.period(), selection.metric);
    let supported = (selection.samples / SAMPLES_PER_BUCKET) as usize;
    let costs = selection.time_series(buckets.min(supported.max(MIN_BUCKETS)));
    let (unit, time) = match metric {
        Metric::Cpu => ("cores", 1.0),
        _ if metric.unit() == Unit::Nanoseconds => ("threads", 1.0),
        _ => ("/s", 1e9),
    };
    let scale = time * costs.len() as f64 / (to - from).max(1) as f64;
    let rates: Vec<_> =
        costs.iter().map(|it| it.map(|cost| (cost as f64 * scale) as f32)).collect();
    json!({
        "title": metric.noun(),
        "unit": unit,
        "kinds": [["program", "user code"], ["kernel", "kernel"], ["unknown", "no stack"]],
        "rates": rates,
    })
}

/// The live bytes in each bucket, by site.
fn heap(selection: &Selection, buckets: usize) -> Value {
    const COLORS: [&str; 5] = ["program", "paging", "running", "io", "preempted"];
    let series = selection.heap_time_series(buckets, COLORS.len());
    let colors = COLORS[..series.sites.len() - 1].iter().chain(&["unknown"]);
    let kinds: Vec<_> = colors.zip(series.sites.iter().map(|it| printable(it))).collect();
    json!({ "title": "live heap", "unit": "bytes", "kinds": kinds, "rates": series.bytes })
}

/// CPU utilization in each bucket. The number of runnable threads is added as a counter.
fn cpu_utilization(selection: &Selection, buckets: usize, counters: &mut Vec<Value>) -> Value {
    let usage = utilization(selection, buckets);
    let rates = |it: &Usage| [it.target, it.others.unwrap_or(0.0), it.idle.unwrap_or(0.0)];
    let waiting: Vec<_> = usage.iter().map(|it| (it.start.midpoint(it.end), it.runnable)).collect();
    counters
        .insert(0, json!({ "name": "Waiting for a core", "unit": "threads", "points": waiting }));
    json!({
        "title": "Utilization",
        "unit": "cores",
        "kinds": [["running", "these threads"], ["others", "others"], ["panel", "idle"]],
        "rates": usage.iter().map(rates).collect::<Vec<_>>(),
    })
}

/// Each counter, with its highest reading in each bucket.
fn counters(selection: &Selection, buckets: usize) -> Vec<Value> {
    let (from, to) = selection.period();
    let width = (to - from) / buckets as u64 + 1;
    let mut series = BTreeMap::<CounterId, BTreeMap<u64, (Nanos, f64)>>::new();
    for (time, counter, value) in selection.readings() {
        let point = series.entry(counter).or_default().entry(time / width).or_insert((time, value));
        point.1 = point.1.max(value);
    }
    let counter = |(id, points): (CounterId, BTreeMap<_, _>)| {
        let counter = &selection.profile.counters[id.index()];
        let pid = counter.pid.map(|pid| format!(" {pid}")).unwrap_or_default();
        json!({
            "name": format!("{}{pid}", printable(&counter.name)),
            "unit": printable(&counter.unit),
            "points": points.into_values().collect::<Vec<_>>(),
        })
    };
    series.into_iter().map(counter).collect()
}
