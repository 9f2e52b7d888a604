//! The flame chart of a trace. Calls that are too narrow to see are merged.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use perftap_format::Nanos;
use perftap_report::Selection;
use perftap_report::display::escape::printable;
use perftap_report::model::FunctionKey;
use serde::Deserialize;
use serde_json::{Value, json};

use super::references::short_names;

const MAX_THREADS: usize = 64;
const MAX_DEPTH: u32 = 128;
const MAX_BUCKETS: u64 = 4000;
/// A merged call is also drawn by itself if it takes this many times the mean of the others.
const SLOW_RATIO: u64 = 20;
const MIN_MERGED_CALLS: u64 = 20;
/// For each row.
const MAX_SLOW_CALLS: usize = 20;

/// The visible period, and its horizontal resolution.
#[derive(Deserialize)]
pub(crate) struct ChartQuery {
    period: (Nanos, Nanos),
    buckets: u64,
}

/// Start, end, function (`None` if different ones were merged), call count, elapsed time, and whether
/// each call's entry and exit were seen.
type Bar = (Nanos, Nanos, Option<FunctionKey>, u64, Nanos, bool);

/// The calls at one depth.
#[derive(Default)]
struct ChartRow {
    bars: Vec<Bar>,
    /// The longest of the narrow calls that begin in each bucket, with the index of its bar.
    longest: Vec<(Bar, usize)>,
}

impl ChartQuery {
    pub(super) fn answer(&self, selection: &Selection) -> Value {
        let (profile, (from, to)) = (selection.profile, self.period);
        let bucket_width = to.saturating_sub(from) / self.buckets.clamp(1, MAX_BUCKETS);
        let (mut threads, mut functions, mut is_cut) = (Vec::new(), BTreeSet::new(), false);
        for thread in selection.traced_threads() {
            let mut rows: Vec<ChartRow> = Vec::new();
            selection.for_each_call_around(thread, from..to, |call, is_left| {
                let is_in_view = is_left && call.end >= from && call.start <= to;
                is_cut |= is_in_view && (call.depth >= MAX_DEPTH || threads.len() == MAX_THREADS);
                if is_in_view && call.depth < MAX_DEPTH {
                    rows.resize_with(rows.len().max(call.depth as usize + 1), ChartRow::default);
                    let (elapsed, is_whole) = (call.inclusive.elapsed, call.begins && call.ends);
                    let bar = (call.start, call.end, Some(call.function), 1, elapsed, is_whole);
                    rows[call.depth as usize].add(bar, bucket_width);
                }
            });
            if rows.is_empty() {
                continue;
            } else if threads.len() == MAX_THREADS {
                break;
            }
            let rows = Vec::from_iter(rows.iter().map(ChartRow::with_slow_calls));
            functions.extend(rows.iter().flatten().filter_map(|bar| bar.2));
            threads
                .push(json!({ "label": printable(&profile.thread_label(thread)), "rows": rows }));
        }
        let whole = Vec::from_iter(
            functions.iter().map(|&it| printable(profile.code.function(it).display_name())),
        );
        let names = short_names(whole.iter().map(|it| &**it)).into_iter().zip(&whole);
        json!({ "threads": threads, "names": BTreeMap::from_iter(functions.into_iter().zip(names)), "isCut": is_cut })
    }
}

impl ChartRow {
    /// A narrow bar is merged into a narrow or merged bar just before it.
    fn add(&mut self, bar: Bar, bucket_width: Nanos) {
        let is_narrow = bar.1 - bar.0 < bucket_width;
        match self.bars.last_mut() {
            Some(last)
                if is_narrow
                    && bar.0 - last.1 < bucket_width
                    && (last.3 > 1 || last.1 - last.0 < bucket_width) =>
            {
                let function = last.2.filter(|_| last.2 == bar.2);
                *last = (last.0, bar.1, function, last.3 + 1, last.4 + bar.4, last.5 && bar.5);
            }
            _ => self.bars.push(bar),
        }
        let entry = (bar, self.bars.len() - 1);
        match self.longest.last_mut() {
            _ if !is_narrow => {}
            Some(last) if last.1 == entry.1 && bar.0 - last.0.0 < bucket_width => {
                *last = if bar.4 > last.0.4 { entry } else { *last }
            }
            _ => self.longest.push(entry),
        }
    }

    /// Its bars, and then the slowest of the calls that are far slower than the others of their bar.
    fn with_slow_calls(&self) -> Vec<Bar> {
        let is_slow = |(call, index): &&(Bar, usize)| {
            let (_, _, _, calls, elapsed, _) = self.bars[*index];
            calls >= MIN_MERGED_CALLS && call.4 / SLOW_RATIO > (elapsed - call.4) / (calls - 1)
        };
        let mut slow = Vec::from_iter(self.longest.iter().filter(is_slow).map(|it| it.0));
        slow.sort_by_key(|it| Reverse(it.4));
        slow.truncate(MAX_SLOW_CALLS);
        [&self.bars[..], &slow].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_call_stands_out_of_a_crowd() {
        let (mut row, mut time) = (ChartRow::default(), 0);
        for call in 0..10_000 {
            let length = if call == 7000 { 900 } else { 10 + call % 5 };
            row.add((time, time + length, Some(1), 1, length, true), 1000);
            time += length;
        }
        let calls = Vec::from_iter(row.with_slow_calls().iter().map(|it| (it.3, it.4)));
        assert_eq!(calls, [(10_000, time), (1, 900)]);
    }
}
