//! A recording's cost, marks and counters as time series, with about one bucket per pixel.

use std::collections::BTreeMap;

use anyhow::Result;
use perftap_format::{CounterId, Nanos};
use perftap_report::analysis::concurrency::{Usage, utilization};
use perftap_report::display::escape::printable;
use perftap_report::{Column, Metric, Selection, Unit, views};
use serde::Deserialize;
use serde_json::{Value, json};

use super::links::LinkEncoder;
use super::{grouping, report};

const MAX_BUCKETS: usize = 4000;
const MIN_BUCKETS: usize = 40;
const HEAP_SITES: usize = 5;
/// With fewer samples in a bucket, a steady load would look ragged.
const SAMPLES_PER_BUCKET: u64 = 12;

/// The resolution, and what to stack.
#[derive(Deserialize)]
pub(crate) struct TimelineQuery {
    buckets: usize,
    /// One of [`grouping::groupings`], or else the kinds of code.
    grouping: Option<String>,
}

impl TimelineQuery {
    pub(super) fn answer(&self, selection: &Selection) -> Result<Value> {
        let (profile, buckets) = (selection.profile, self.buckets.clamp(MIN_BUCKETS, MAX_BUCKETS));
        let mut counters = counters(selection, buckets);
        let mut answer = match profile.holds.waits {
            true => cpu_utilization(selection, buckets, &mut counters),
            false if selection.metric.is_of_heap() => heap(selection, buckets),
            false => costs(selection, buckets, self.grouping.as_deref())?,
        };
        let mut marks = views::marks(selection).tables.remove(0);
        marks.columns.iter_mut().for_each(Column::drop_links);
        answer["period"] = json!(selection.period());
        answer["marks"] = report::table(&marks, selection.metric, &LinkEncoder::new(selection));
        answer["counters"] = counters.into();
        Ok(answer)
    }
}

/// The rate of cost in each bucket, by the kind of code or by groups of processes.
fn costs(selection: &Selection, buckets: usize, grouping: Option<&str>) -> Result<Value> {
    let ((from, to), metric) = (selection.period(), selection.metric);
    let supported = (selection.samples / SAMPLES_PER_BUCKET) as usize;
    // More buckets than samples would turn a steady load into spikes.
    let buckets = buckets.min(supported.max(MIN_BUCKETS.min(selection.samples as usize)).max(1));
    let (unit, time) = match metric {
        Metric::Cpu => ("cores", 1.0),
        _ if metric.unit() == Unit::Nanoseconds => ("threads", 1.0),
        _ => ("/s", 1e9),
    };
    let scale = time * buckets as f64 / (to - from).max(1) as f64;
    let rates = |costs: &[u64]| Vec::from_iter(costs.iter().map(|&it| (it as f64 * scale) as f32));
    let (kinds, rates): (Value, Vec<_>) = match grouping {
        Some(grouping) => {
            let (groups, kinds) = grouping::costliest(&selection.with_all_time()?, grouping);
            let costs =
                selection.time_series_by_process::<{ grouping::MAX_GROUPS }>(buckets, &groups);
            let rates = costs.iter().map(|it| rates(&it[..kinds.len()])).collect();
            (kinds.into(), rates)
        }
        None => (
            json!([["program", "user code"], ["kernel", "kernel"], ["unknown", "no stack"]]),
            selection.time_series(buckets).iter().map(|it| rates(it)).collect(),
        ),
    };
    let has_legend = grouping.is_some();
    Ok(
        json!({ "title": metric.noun(), "unit": unit, "kinds": kinds, "rates": rates, "hasLegend": has_legend }),
    )
}

/// The live bytes in each bucket, by site.
fn heap(selection: &Selection, buckets: usize) -> Value {
    let series = selection.heap_time_series(buckets, HEAP_SITES);
    let colors =
        (0..series.sites.len() - 1).map(|it| format!("series-{it}")).chain(["unknown".into()]);
    let kinds: Vec<_> = colors.zip(series.sites.iter().map(|it| printable(it))).collect();
    json!({ "title": "live heap", "unit": "bytes", "kinds": kinds, "rates": series.bytes, "hasLegend": true })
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
        "kinds": [["running", "these threads"], ["others", "others"], ["idle", "idle"]],
        "hasLegend": true,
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
