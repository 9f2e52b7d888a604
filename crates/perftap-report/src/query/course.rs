//! Cost over time.

use super::Selection;

impl Selection<'_> {
    /// The cost in each of some equal parts of its period: that of the program, that of the kernel, and
    /// that of no known code.
    pub fn course(&self, buckets: usize) -> Vec<[u64; 3]> {
        let (code, (from, to)) = (self.code(), self.period());
        let kind_of = |key| match code.module_of(key) {
            _ if code.in_kernel(key) => 1,
            Some(_) => 0,
            None => 2,
        };
        let of_sites: Vec<u8> = code.sites.iter().map(|site| kind_of(site.function)).collect();
        let kinds: Vec<u8> =
            self.stacks.links.iter().map(|it| of_sites[it.label as usize]).collect();
        let (last, scale) = (buckets.max(1) - 1, buckets as f64 / (to - from).max(1) as f64);
        let mut costs = vec![[0.0; 3]; last + 1];
        // How much more each bucket has than the one before, of cost that covers whole buckets.
        let mut steps = costs.clone();
        self.for_each_charge(|charge| {
            let (kind, weight) = (kinds[charge.node as usize] as usize, charge.weight as f64);
            let start = (charge.time - from) as f64 * scale;
            let end = start + charge.length as f64 * scale;
            let (first, end_bucket) = ((start as usize).min(last), (end as usize).min(last));
            if first == end_bucket {
                costs[first][kind] += weight;
                return;
            }
            let rate = weight / (end - start);
            costs[first][kind] += rate * ((first + 1) as f64 - start);
            costs[end_bucket][kind] += rate * (end - end_bucket as f64);
            steps[first + 1][kind] += rate;
            steps[end_bucket][kind] -= rate;
        });
        let mut level = [0.0; 3];
        let bucket = |(cost, step): ([f64; 3], [f64; 3])| {
            std::array::from_fn(|kind| {
                level[kind] += step[kind];
                (cost[kind] + level[kind]).round() as u64
            })
        };
        costs.into_iter().zip(steps).map(bucket).collect()
    }
}
