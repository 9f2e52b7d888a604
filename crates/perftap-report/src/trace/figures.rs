//! Sums up calls: by function, by path, or by whatever else tells them apart.

use std::hash::Hash;

use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::histogram::Histogram;
use super::{Time, TracedCall};
use crate::model::{Link, ROOT};
use crate::query::{Branch, Tree};
use crate::{Metric, Selection};

/// One kind of time, over some calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spread {
    /// Within recursion, each moment counts once.
    pub(crate) total: Nanos,
    /// These describe the calls that were seen from their start to their end.
    count: u64,
    sum: u128,
    least: Nanos,
    most: Nanos,
}

impl Spread {
    pub(crate) fn least(&self) -> Option<Nanos> {
        (self.count > 0).then_some(self.least)
    }

    pub(crate) fn mean(&self) -> Option<Nanos> {
        self.sum.checked_div(self.count.into()).map(|mean| mean as Nanos)
    }

    pub(crate) fn most(&self) -> Option<Nanos> {
        (self.count > 0).then_some(self.most)
    }

    #[inline]
    fn add(&mut self, time: Nanos, is_whole: bool, counts: bool) {
        self.total += time * u64::from(counts);
        if is_whole {
            self.least = if self.count == 0 { time } else { self.least.min(time) };
            self.most = self.most.max(time);
            (self.count, self.sum) = (self.count + 1, self.sum + u128::from(time));
        }
    }
}

/// What is known of some calls.
#[derive(Clone, Default)]
pub(crate) struct Figures {
    /// How many began.
    pub(crate) calls: u64,
    pub(crate) elapsed: Spread,
    pub(crate) own_elapsed: Spread,
    pub(crate) application: Spread,
    pub(crate) own_application: Spread,
    pub(crate) overhead: Nanos,
    pub(crate) own_overhead: Nanos,
    pub(crate) stalled: Nanos,
    /// Of the inclusive time that the selection's metric stands for.
    histogram: Histogram,
    /// How many of them are open while the calls are walked.
    open: u32,
}

impl Figures {
    /// The inclusive time that a metric stands for: the elapsed one, unless it is the other.
    pub(crate) fn spread(&self, metric: Metric) -> &Spread {
        if metric == Metric::Application { &self.application } else { &self.elapsed }
    }

    pub(crate) fn percentile(&self, metric: Metric, percent: u64) -> Option<Nanos> {
        let Spread { least, most, .. } = *self.spread(metric);
        Some(self.histogram.percentile(percent)?.clamp(least, most))
    }

    #[inline]
    fn add(&mut self, call: &TracedCall, metric: Metric) {
        let (is_whole, is_outermost) = (call.begins && call.ends, self.open == 0);
        let (Time { elapsed, application, overhead, stalled }, own) =
            (call.inclusive, call.exclusive);
        self.calls += u64::from(call.begins);
        self.elapsed.add(elapsed, is_whole, is_outermost);
        self.application.add(application, is_whole, is_outermost);
        self.own_elapsed.add(own.elapsed, is_whole, true);
        self.own_application.add(own.application, is_whole, true);
        self.overhead += overhead * u64::from(is_outermost);
        self.own_overhead += own.overhead;
        self.stalled += stalled * u64::from(is_outermost);
        if is_whole {
            self.histogram.add(if metric == Metric::Application { application } else { elapsed });
        }
    }
}

impl Selection<'_> {
    /// The figures of each key, which is made from a thread's group and a node of the stacks.
    pub(crate) fn figures<K: Copy + Eq + Hash>(
        &self,
        group_of: impl Fn(ThreadId) -> u32,
        key_of: impl Fn(u32, u32) -> Option<K>,
    ) -> Vec<(K, Figures)> {
        let (mut rows, mut indices) = (Vec::<(K, Figures)>::new(), FxHashMap::default());
        // For each node: the group that last had a call there, and the row of that.
        let mut known: Vec<Option<(u32, Option<u32>)>> = vec![None; self.stacks.links.len()];
        for thread in self.traced_threads() {
            let group = group_of(thread);
            self.for_each_call(thread, |call, is_left| {
                let known = &mut known[call.node as usize];
                if known.is_none_or(|it| it.0 != group) {
                    let index = key_of(group, call.node).map(|key| {
                        *indices.entry(key).or_insert_with(|| {
                            rows.push((key, Figures::default()));
                            rows.len() as u32 - 1
                        })
                    });
                    *known = Some((group, index));
                }
                let Some((_, Some(index))) = *known else { return };
                let figures = &mut rows[index as usize].1;
                figures.open = if is_left { figures.open - 1 } else { figures.open + 1 };
                if is_left {
                    figures.add(call, self.metric);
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

    /// The figures for each row of a tree whose top rows are labelled with groups of threads.
    pub(crate) fn figures(
        &self,
        selection: &Selection,
        rows: &[Branch],
        group_of: impl Fn(ThreadId) -> u32,
    ) -> Vec<Option<Figures>> {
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
        let mut figures = vec![None; rows.len()];
        let key_of = |group, node: u32| row_of.get(&(group, self.path_of[node as usize])).copied();
        for (index, found) in selection.figures(group_of, key_of) {
            figures[index] = Some(found);
        }
        figures
    }
}
