//! A time series of cost.

use super::Selection;

/// The category for cost that the filter drops.
const DROPPED: u8 = 3;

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
        let kind_of_node = |&node: &u32| {
            let link = self.stacks.links.get(node as usize);
            link.map_or(DROPPED, |link| kind_of(code.site(link.label).function))
        };
        let kinds: Vec<u8> = self.node_map.iter().map(kind_of_node).collect();
        let (last, scale) = (buckets.max(1) - 1, buckets as f64 / (to - from).max(1) as f64);
        // Signed numbers convert to and from floating point in one instruction.
        let position = |time: u64| (time - from) as i64 as f64 * scale;
        let bucket_of = |position: f64| (position as u32 as usize).min(last);
        let mut costs = vec![[0u64; 4]; last + 1];
        // A difference array for cost that spans whole buckets: each bucket's increase over the
        // previous one.
        let mut steps = vec![[0.0; 4]; last + 1];
        self.metric.charges(self.profile, &self.scope, |charge| {
            let (kind, start) = (kinds[charge.node as usize] as usize, position(charge.time));
            let (first, end) = (bucket_of(start), position(charge.time + charge.length));
            if charge.length == 0 || first == bucket_of(end) {
                costs[first][kind] += charge.weight;
                return;
            }
            let (end_bucket, rate) = (bucket_of(end), charge.weight as f64 / (end - start));
            costs[first][kind] += (rate * ((first + 1) as f64 - start)) as u64;
            costs[end_bucket][kind] += (rate * (end - end_bucket as f64)) as u64;
            steps[first + 1][kind] += rate;
            steps[end_bucket][kind] -= rate;
        });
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
