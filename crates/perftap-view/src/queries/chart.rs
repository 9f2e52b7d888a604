//! The flame chart of a trace. Calls that are too narrow to see are merged.

use std::collections::BTreeMap;

use perftap_format::Nanos;
use perftap_report::Selection;
use perftap_report::display::escape::printable;
use perftap_report::display::short_name;
use perftap_report::model::FunctionKey;
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_THREADS: usize = 64;
const MAX_DEPTH: u32 = 128;
const MAX_BUCKETS: u64 = 4000;

/// The visible period, and its horizontal resolution.
#[derive(Deserialize)]
pub(crate) struct ChartQuery {
    period: (Nanos, Nanos),
    buckets: u64,
}

/// Start, end, function (`None` if different ones were merged), call count and elapsed time.
type Bar = (Nanos, Nanos, Option<FunctionKey>, u64, Nanos);

impl ChartQuery {
    pub(super) fn answer(&self, selection: &Selection) -> Value {
        let (profile, (from, to)) = (selection.profile, self.period);
        let bucket_width = to.saturating_sub(from) / self.buckets.clamp(1, MAX_BUCKETS);
        let (mut threads, mut names, mut is_cut) = (Vec::new(), BTreeMap::new(), false);
        for thread in selection.traced_threads() {
            let mut rows: Vec<Vec<Bar>> = Vec::new();
            selection.for_each_call_around(thread, from..to, |call, is_left| {
                let is_in_view = is_left && call.end >= from && call.start <= to;
                is_cut |= is_in_view && (call.depth >= MAX_DEPTH || threads.len() == MAX_THREADS);
                if is_in_view && call.depth < MAX_DEPTH {
                    rows.resize_with(rows.len().max(call.depth as usize + 1), Vec::new);
                    let bar =
                        (call.start, call.end, Some(call.function), 1, call.inclusive.elapsed);
                    add(&mut rows[call.depth as usize], bar, bucket_width);
                }
            });
            if rows.is_empty() {
                continue;
            } else if threads.len() == MAX_THREADS {
                break;
            }
            for key in rows.iter().flatten().filter_map(|bar| bar.2) {
                let name = || printable(profile.code.function(key).display_name()).into_owned();
                names.entry(key).or_insert_with(|| [short_name(&name()).to_string(), name()]);
            }
            threads
                .push(json!({ "label": printable(&profile.thread_label(thread)), "rows": rows }));
        }
        json!({ "threads": threads, "names": names, "isCut": is_cut })
    }
}

/// A narrow bar is merged into a narrow or merged bar just before it.
fn add(row: &mut Vec<Bar>, bar: Bar, bucket_width: Nanos) {
    match row.last_mut() {
        Some(last)
            if bar.1 - bar.0 < bucket_width
                && bar.0 - last.1 < bucket_width
                && (last.3 > 1 || last.1 - last.0 < bucket_width) =>
        {
            *last = (last.0, bar.1, last.2.filter(|_| last.2 == bar.2), last.3 + 1, last.4 + bar.4);
        }
        _ => row.push(bar),
    }
}
