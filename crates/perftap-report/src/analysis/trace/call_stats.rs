//! Call statistics, by function, by path or by any other key.

use std::hash::Hash;
use std::ops::Range;

use perftap_format::calls::{CallTime, Histogram};
use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::TracedCall;
use super::call_counts::CallCounts;
use crate::model::{Link, ROOT};
use crate::query::{Cost, Tree, TreeRow};
use crate::{Metric, Selection};

/// Statistics of one kind of time over a set of calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct TimeStats {
    /// Time in recursive calls is counted once.
    pub(crate) total: Nanos,
    /// This and the following fields cover only calls whose entry and exit were both seen.
    count: u64,
    sum: u128,
    min: Nanos,
    max: Nanos,
}

impl TimeStats {
    pub(crate) fn min(&self) -> Option<Nanos> {
        (self.count > 0).then_some(self.min)
    }

    pub(crate) fn mean(&self) -> Option<Nanos> {
        self.sum.checked_div(self.count.into()).map(|mean| mean as Nanos)
    }

    pub(crate) fn max(&self) -> Option<Nanos> {
        (self.count > 0).then_some(self.max)
    }

    #[inline]
    fn add(&mut self, time: Nanos, is_whole: bool, counts: bool) {
        self.total += time * u64::from(counts);
        if is_whole {
            self.min = if self.count == 0 { time } else { self.min.min(time) };
            self.max = self.max.max(time);
            (self.count, self.sum) = (self.count + 1, self.sum + u128::from(time));
        }
    }
}

/// Statistics of a set of calls.
#[derive(Clone, Default)]
pub(crate) struct CallStats {
    /// The number of calls that were entered.
    pub(crate) calls: u64,
    pub(crate) elapsed: TimeStats,
    pub(crate) own_elapsed: TimeStats,
    pub(crate) application: TimeStats,
    pub(crate) own_application: TimeStats,
    pub(crate) overhead: Nanos,
    pub(crate) own_overhead: Nanos,
    pub(crate) stalled: Nanos,
    /// For each of the trace's counters. Empty if there is no call.
    counts: Vec<Cost>,
    /// The whole call with the most inclusive time in the selection's metric.
    pub(crate) slowest: Option<(ThreadId, Range<Nanos>)>,
    /// Whether one was made inside another.
    pub(crate) is_recursive: bool,
    /// The distribution of the inclusive time in the selection's metric.
    histogram: Histogram,
    /// How many of them are open while the calls are walked.
    open: u32,
}

impl CallStats {
    /// The inclusive time for a metric: application time for `Application`, and elapsed time
    /// otherwise.
    pub(crate) fn time_stats(&self, metric: Metric) -> &TimeStats {
        if metric == Metric::Application { &self.application } else { &self.elapsed }
    }

    pub(crate) fn percentile(&self, metric: Metric, percent: u64) -> Option<Nanos> {
        let TimeStats { min, max, .. } = *self.time_stats(metric);
        Some(self.histogram.percentile(percent)?.clamp(min, max))
    }

    /// The events of the counter with this index.
    pub(crate) fn count(&self, counter: usize) -> Cost {
        self.counts.get(counter).copied().unwrap_or_default()
    }

    #[inline]
    fn add(&mut self, call: &TracedCall, counts: &[Cost], metric: Metric) {
        let (is_whole, is_outermost) = (call.begins && call.ends, self.open == 0);
        let (CallTime { elapsed, application, overhead, stalled }, own) =
            (call.inclusive, call.exclusive);
        self.calls += u64::from(call.begins);
        self.is_recursive |= !is_outermost;
        self.elapsed.add(elapsed, is_whole, is_outermost);
        self.application.add(application, is_whole, is_outermost);
        self.own_elapsed.add(own.elapsed, is_whole, true);
        self.own_application.add(own.application, is_whole, true);
        self.overhead += overhead * u64::from(is_outermost);
        self.own_overhead += own.overhead;
        self.stalled += stalled * u64::from(is_outermost);
        if !counts.is_empty() {
            self.counts.resize(counts.len(), Cost::default());
            for (sum, it) in self.counts.iter_mut().zip(counts) {
                sum.own = sum.own.saturating_add(it.own);
                sum.total = sum.total.saturating_add(it.total * u64::from(is_outermost));
            }
        }
        if is_whole {
            let time = if metric == Metric::Application { application } else { elapsed };
            self.histogram.add(time);
            if time == self.time_stats(metric).max {
                self.slowest = Some((call.thread, call.start..call.end));
            }
        }
    }
}

impl Selection<'_> {
    /// The call statistics for each key. A key is computed from a thread's group and a stack node.
    pub(crate) fn call_stats<K: Copy + Eq + Hash>(
        &self,
        group_of: impl Fn(ThreadId) -> u32,
        key_of: impl Fn(u32, u32) -> Option<K>,
    ) -> Vec<(K, CallStats)> {
        let (mut rows, mut indices) = (Vec::<(K, CallStats)>::new(), FxHashMap::default());
        // A cache for each node: the last group with a call there, and its row.
        let mut known: Vec<Option<(u32, Option<u32>)>> = vec![None; self.stacks.links.len()];
        for thread in self.traced_threads() {
            let group = group_of(thread);
            let mut counts = CallCounts::new(&self.profile.trace.counters);
            self.for_each_call(thread, |call, is_exit| {
                let counts = counts.visit(call, is_exit);
                let known = &mut known[call.node as usize];
                if known.is_none_or(|it| it.0 != group) {
                    let index = key_of(group, call.node).map(|key| {
                        *indices.entry(key).or_insert_with(|| {
                            rows.push((key, CallStats::default()));
                            rows.len() as u32 - 1
                        })
                    });
                    *known = Some((group, index));
                }
                let Some((_, Some(index))) = *known else { return };
                let call_stats = &mut rows[index as usize].1;
                call_stats.open = if is_exit { call_stats.open - 1 } else { call_stats.open + 1 };
                if is_exit {
                    call_stats.add(call, counts, self.metric);
                }
            });
        }
        rows
    }
}

/// The call paths of a selection, by function.
pub(crate) struct Paths {
    tree: Tree<'static>,
    path_of: Vec<u32>,
}

impl Paths {
    pub(crate) fn new(selection: &Selection) -> Self {
        let (tree, path_of) = selection.stacks.merged(|site| selection.code().site(site).function);
        Self { tree, path_of }
    }

    /// The call statistics for each row of a tree whose top rows are labelled with groups of
    /// threads.
    pub(crate) fn call_stats(
        &self,
        selection: &Selection,
        rows: &[TreeRow],
        group_of: impl Fn(ThreadId) -> u32,
    ) -> Vec<Option<CallStats>> {
        let paths: FxHashMap<Link, u32> =
            self.tree.links.iter().copied().zip(0..).skip(1).collect();
        let (mut group, mut above, mut row_of) = (0, Vec::new(), FxHashMap::default());
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_pool()) {
            above.truncate(row.depth as usize);
            let path =
                above.last().and_then(|&parent| paths.get(&Link { parent, label: row.label }));
            group = if row.depth == 0 { row.label } else { group };
            row_of.extend(path.map(|&path| ((group, path), index)));
            above.push(path.copied().unwrap_or(ROOT));
        }
        let mut call_stats = vec![None; rows.len()];
        let key_of = |group, node: u32| row_of.get(&(group, self.path_of[node as usize])).copied();
        for (index, found) in selection.call_stats(group_of, key_of) {
            call_stats[index] = Some(found);
        }
        call_stats
    }
}
