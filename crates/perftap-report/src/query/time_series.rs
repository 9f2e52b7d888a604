//! A time series of cost.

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
        let (last, scale) = (buckets.max(1) - 1, buckets as f64 / (to - from).max(1) as f64);
        // Signed numbers convert to and from floating point in one instruction.
        let position = |time: u64| (time - from) as i64 as f64 * scale;
        let bucket_of = |position: f64| (position as u32 as usize).min(last);
        let mut costs = vec![[0u64; 4]; last + 1];
        // A difference array for cost that spans whole buckets: each bucket's increase over the
        // previous one.
        let mut steps = vec![[0.0; 4]; last + 1];
        let mut add = |kind: usize, time: u64, length: u64, weight: u64| {
            let (start, end) = (position(time), position(time + length));
            let (first, end_bucket) = (bucket_of(start), bucket_of(end));
            if length == 0 || first == end_bucket {
                costs[first][kind] += weight;
                return;
            }
            let rate = weight as f64 / (end - start);
            costs[first][kind] += (rate * ((first + 1) as f64 - start)) as u64;
            costs[end_bucket][kind] += (rate * (end - end_bucket as f64)) as u64;
            steps[first + 1][kind] += rate;
            steps[end_bucket][kind] -= rate;
        };
        let (profile, max_length) =
            (self.profile, (to - from) / (last as u64 + 1) / SLICES_PER_BUCKET);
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
                (0..3).for_each(|kind| add(kind, start, end - start, weights[kind]));
            }
        }
        let add =
            |it: super::Charge| add(kinds[it.node as usize].into(), it.time, it.length, it.weight);
        match has_slices {
            true => self.metric.charges_excluding(
                UseIndex::Slices(max_length),
                profile,
                &self.scope,
                add,
            ),
            false => self.metric.charges(profile, &self.scope, add),
        }
        let mut level = [0.0; 3];
        let bucket = |(cost, step): ([u64; 4], [f64; 4])| {
            std::array::from_fn(|kind| {
                level[kind] += step[kind];
                cost[kind] + level[kind].round() as u64
            })
        };
        costs.into_iter().zip(steps).map(bucket).collect()
    }
}
