//! A time series of cost.

use std::ops::Range;

use perftap_format::Nanos;

use super::{Metric, Selection};
use crate::model::{Link, UseIndex};

/// The category for cost that the filter drops.
const DROPPED: u8 = 3;

/// The slices of the file's index stand for their samples if a bucket has at least this many.
const SLICES_PER_BUCKET: u64 = 2;

impl Selection<'_> {
    /// The cost in each of `buckets` equal parts of the period, split into user code, kernel code
    /// and unattributed cost.
    pub fn time_series(&self, buckets: usize) -> Vec<[u64; 3]> {
        let (code, (from, to)) = (self.code(), self.period());
        let kind_of = |key| match code.module_of(key) {
            _ if code.in_kernel(key) => 1,
            Some(_) => 0,
            None => 2,
        };
        // Indexed by leaf stack rather than by node, so that the table fits in the CPU cache.
        let kinds_in = |links: &[Link], nodes: &[u32]| {
            let kind = |link: &Link| kind_of(code.site(link.label).function);
            Vec::from_iter(nodes.iter().map(|&node| links.get(node as usize).map_or(DROPPED, kind)))
        };
        let kinds: Vec<u8> = kinds_in(&self.stacks.links, &self.node_map);
        let mut costs = Buckets::<4>::new(from..to, buckets);
        let (profile, max_length) =
            (self.profile, (to - from) / buckets.max(1) as u64 / SLICES_PER_BUCKET);
        let mut chunks =
            profile.samples.sliced_chunks_in(self.scope.from..self.scope.to, max_length).peekable();
        let has_slices = chunks.peek().is_some()
            && self.metric.is_of_samples()
            && self.metric != Metric::Samples
            && self.scope.has_all_threads()
            && kinds == kinds_in(&profile.stacks.links, &profile.stacks.leaf_stacks);
        for chunk in chunks.filter(|_| has_slices) {
            let (length, starts) =
                (chunk.slice_length(), (chunk.first..).step_by(chunk.slice_length() as usize));
            for (weights, start) in chunk.slices.iter().zip(starts) {
                let (start, end) = (start.min(chunk.last), chunk.last.min(start + length));
                (0..3).for_each(|kind| costs.add(kind, start, end - start, weights[kind]));
            }
        }
        let add = |it: super::Charge| {
            costs.add(kinds[it.node as usize].into(), it.time, it.length, it.weight)
        };
        match has_slices {
            true => self.metric.charges_excluding(
                UseIndex::Slices(max_length),
                profile,
                &self.scope,
                add,
            ),
            false => self.metric.charges(profile, &self.scope, add),
        }
        costs.finish().map(|[user, kernel, unattributed, _]| [user, kernel, unattributed]).collect()
    }

    /// The same, split into `N` groups of processes. `groups` has each process's.
    pub fn time_series_by_process<const N: usize>(
        &self,
        buckets: usize,
        groups: &[u8],
    ) -> Vec<[u64; N]> {
        let (from, to) = self.period();
        let groups =
            Vec::from_iter(self.profile.threads.iter().map(|it| groups[it.process.index()]));
        let mut costs = Buckets::new(from..to, buckets);
        self.metric.charges(self.profile, &self.scope, |it| {
            if self.node_of(it.node).is_some() {
                costs.add(groups[it.thread.index()].into(), it.time, it.length, it.weight);
            }
        });
        costs.finish().collect()
    }

    /// The cost in each of `buckets` equal parts of a period that holds the selected one.
    pub fn time_series_over(&self, period: Range<Nanos>, buckets: usize) -> Vec<u64> {
        let mut costs = Buckets::<1>::new(period, buckets);
        self.metric.charges(self.profile, &self.scope, |it| {
            if self.node_of(it.node).is_some() {
                costs.add(0, it.time, it.length, it.weight);
            }
        });
        costs.finish().map(|it| it[0]).collect()
    }
}

/// Sums `N` kinds of cost over equal parts of a period.
struct Buckets<const N: usize> {
    from: Nanos,
    /// Buckets per nanosecond.
    scale: f64,
    costs: Vec<[u64; N]>,
    /// A difference array for cost that spans whole buckets: each bucket's increase over the
    /// previous one.
    steps: Vec<[f64; N]>,
}

impl<const N: usize> Buckets<N> {
    fn new(Range { start, end }: Range<Nanos>, count: usize) -> Self {
        let (scale, count) = (count as f64 / (end - start).max(1) as f64, count.max(1));
        Self { from: start, scale, costs: vec![[0; N]; count], steps: vec![[0.0; N]; count] }
    }

    #[inline]
    fn add(&mut self, kind: usize, time: Nanos, length: Nanos, weight: u64) {
        // Signed numbers convert to and from floating point in one instruction.
        let [start, end] =
            [time, time + length].map(|it| (it - self.from) as i64 as f64 * self.scale);
        let [first, last] = [start, end].map(|it| (it as u32 as usize).min(self.costs.len() - 1));
        if length == 0 || first == last {
            self.costs[first][kind] += weight;
            return;
        }
        let rate = weight as f64 / (end - start);
        self.costs[first][kind] += (rate * ((first + 1) as f64 - start)) as u64;
        self.costs[last][kind] += (rate * (end - last as f64)) as u64;
        self.steps[first + 1][kind] += rate;
        self.steps[last][kind] -= rate;
    }

    fn finish(self) -> impl Iterator<Item = [u64; N]> {
        let mut level = [0.0; N];
        self.costs.into_iter().zip(self.steps).map(move |(cost, step)| {
            std::array::from_fn(|kind| {
                level[kind] += step[kind];
                cost[kind] + level[kind].round() as u64
            })
        })
    }
}
