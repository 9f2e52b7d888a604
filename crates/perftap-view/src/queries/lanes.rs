//! A lane for each thread or CPU. Only the visible rows are sent, and dense ones are bucketed.

use std::collections::BTreeMap;
use std::ops::Range;

use perftap_format::{Nanos, ThreadId};
use perftap_report::analysis::concurrency::{CpuLanes, CriticalPath, slice_edges};
use perftap_report::display::escape::printable;
use perftap_report::model::{Schedule, ThreadActivity};
use perftap_report::{IntervalUse, Profile, Selection};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::QueryFilter;

const MAX_ROWS: usize = 300;
const MAX_BUCKETS: usize = 4000;

/// The lanes in view.
#[derive(Deserialize)]
pub(crate) struct LanesQuery {
    cores: bool,
    period: (Nanos, Nanos),
    buckets: usize,
    first: usize,
    rows: usize,
    /// Whether to mark the selection's critical path.
    path: bool,
    /// Only the threads whose name, tid or program has this, in lower case.
    #[serde(default)]
    search: String,
}

impl LanesQuery {
    /// The time range whose intervals it needs.
    pub(super) fn needs(&self, part: &QueryFilter) -> (Option<(Nanos, Nanos)>, IntervalUse) {
        let (from, to) = (self.period.0, self.period.1.max(self.period.0));
        match (self.cores, self.path || part.object.is_some()) {
            (true, _) => (Some((from, to)), IntervalUse::InRange),
            (false, true) => {
                (part.range.map(|it| (it.0.min(from), it.1.max(to))), IntervalUse::InRange)
            }
            (false, false) => (Some((from, to)), IntervalUse::Chart),
        }
    }

    /// The threads that have a lane, by process.
    fn threads(&self, selection: &Selection) -> Vec<u32> {
        let (profile, (from, to)) = (selection.profile, selection.period());
        let is_found = |thread: ThreadId| {
            let text =
                || format!("{}\n{}", label(profile, thread), profile.process_of(thread).name);
            self.search.is_empty() || text().to_lowercase().contains(&self.search)
        };
        let has_waited = |thread| {
            selection.filter.object.is_none()
                || selection.wait_periods(thread, from..to).next().is_some()
        };
        let threads = selection.lanes().map(|it| it.0).filter(|&it| is_found(it) && has_waited(it));
        let mut ids = Vec::from_iter(threads.map(|it| it.0));
        ids.sort_by_key(|&id| {
            (profile.threads[id as usize].process, profile.threads[id as usize].tid)
        });
        ids
    }

    pub(super) fn answer(&self, selection: &Selection) -> Value {
        let (profile, period) =
            (selection.profile, self.period.0..self.period.1.max(self.period.0));
        let edges = slice_edges(&period, self.buckets.min(MAX_BUCKETS));
        let in_view = |all: &[u32]| -> Vec<u32> {
            all.iter().copied().skip(self.first).take(self.rows.min(MAX_ROWS)).collect()
        };
        let (ids, rows, names): (Vec<u32>, Vec<Value>, _) = if self.cores {
            let (cores, mut names) = (CpuLanes::new(selection), BTreeMap::new());
            let ids: Vec<_> = cores.cpus().collect();
            let mut name = |thread: ThreadId| {
                names.entry(thread.0).or_insert_with(|| label(profile, thread));
                thread.0
            };
            let rows = in_view(&ids).into_iter().map(|cpu| cpu_row(&cores, cpu, &edges, &mut name));
            (ids, rows.collect(), names)
        } else {
            let ids = self.threads(selection);
            let mut path = if self.path { path(selection, &edges) } else { FxHashMap::default() };
            let row = |thread| {
                let mut row = thread_row(&profile.schedule, thread, &edges);
                row["label"] = label(profile, thread).into();
                row["path"] = json!(path.remove(&thread).unwrap_or_default());
                if selection.filter.object.is_some() {
                    row["waits"] =
                        json!(joined(selection.wait_periods(thread, period.clone()), &edges));
                }
                row
            };
            let rows = in_view(&ids).into_iter().map(ThreadId).map(row).collect();
            (ids, rows, BTreeMap::new())
        };
        let mut answer =
            json!({ "period": self.period, "ids": ids, "first": self.first, "names": names });
        answer["rows"] = rows.into();
        answer
    }
}

fn label(profile: &Profile, thread: ThreadId) -> String {
    printable(&profile.thread_label(thread)).into()
}

fn period_of(edges: &[Nanos]) -> Range<Nanos> {
    edges[0]..edges[edges.len() - 1]
}

/// A part of a bucket as a whole percentage. A nonzero part is at least 1.
fn percentage(part: Nanos, bucket: &[Nanos]) -> u64 {
    (part as f64 * 100.0 / (bucket[1] - bucket[0]).max(1) as f64).round().max(part.min(1) as f64)
        as u64
}

/// Its intervals, or if they outnumber the buckets, each activity's share of each bucket.
fn thread_row(schedule: &Schedule, thread: ThreadId, edges: &[Nanos]) -> Value {
    let lane = schedule.lane(thread);
    let intervals = lane.intervals(&period_of(edges));
    if intervals.len() < edges.len() && !lane.intervals(&period_of(edges)).any(|it| it.is_summed())
    {
        let spans = intervals.map(|it| {
            let wait = it.wait().map(|id| schedule.wait(id));
            let object = wait
                .and_then(|it| it.object)
                .map(|id| printable(&schedule.resource_name(id)).into_owned());
            json!([it.start, it.end, it.activity.name(), wait.map(|it| it.reason.name()), object])
        });
        return Value::from_iter([("spans", spans.collect::<Value>())]);
    }
    let slices: Vec<_> = lane.slices(edges).collect();
    let shares = |activity: ThreadActivity| {
        let parts = slices.iter().zip(edges.windows(2));
        let shares = parts.map(|(times, bucket)| percentage(times[activity], bucket));
        Value::from(vec![activity.name().into(), shares.collect::<Value>()])
    };
    let present =
        ThreadActivity::ALL.into_iter().filter(|&it| slices.iter().any(|times| times[it] > 0));
    let averaged = json!(lane.longest_unread(&period_of(edges)));
    Value::from_iter([("shares", present.map(shares).collect()), ("averagedOver", averaged)])
}

/// Its runs, or if they outnumber the buckets, how busy each bucket was and with which thread.
fn cpu_row(
    cores: &CpuLanes,
    cpu: u32,
    edges: &[Nanos],
    name: &mut impl FnMut(ThreadId) -> u32,
) -> Value {
    let runs = cores.runs(cpu, &period_of(edges));
    let runs: Value = if runs.len() < edges.len() {
        runs.map(|run| json!([run.start, run.end, name(run.thread), 100])).collect()
    } else {
        let slices = cores.slices(cpu, edges).into_iter().zip(edges.windows(2));
        let busy = slices.filter_map(|(slice, bucket)| {
            Some(json!([bucket[0], bucket[1], name(slice.thread?), percentage(slice.busy, bucket)]))
        });
        busy.collect()
    };
    Value::from_iter([("label", format!("Core {cpu}").into()), ("runs", runs)])
}

/// Some periods in time order. Those less than a bucket apart are joined.
fn joined(periods: impl Iterator<Item = Range<Nanos>>, edges: &[Nanos]) -> Vec<(Nanos, Nanos)> {
    let mut periods = Vec::from_iter(periods.map(|it| (it.start, it.end)));
    periods.sort_unstable();
    periods.dedup_by(|next, last| {
        let is_near = next.0.saturating_sub(last.1) <= edges[1] - edges[0];
        last.1 = if is_near { last.1.max(next.1) } else { last.1 };
        is_near
    });
    periods
}

/// For each thread, its periods on the critical path. Those less than a bucket apart are joined.
fn path(selection: &Selection, edges: &[Nanos]) -> FxHashMap<ThreadId, Vec<(Nanos, Nanos)>> {
    let (period, bucket) = (period_of(edges), edges[1] - edges[0]);
    let mut pieces = FxHashMap::<_, Vec<(Nanos, Nanos)>>::default();
    let segments = CriticalPath::of(selection).skip_while(|it| it.interval.start >= period.end);
    for segment in segments.take_while(|it| it.interval.end > period.start) {
        let (start, end) = (segment.interval.start, segment.interval.end);
        let pieces = pieces.entry(segment.thread).or_default();
        match pieces.last_mut() {
            Some(later) if later.0.saturating_sub(end) <= bucket => later.0 = start,
            _ => pieces.push((start, end)),
        }
    }
    pieces
}
