//! Percentiles in little memory.

/// The number of significant bits kept. A bucket's midpoint is then within 1% of all its values.
const PRECISION: u32 = 7;

#[derive(Clone, Default)]
pub(super) struct Histogram {
    /// The lower bound and count of each non-empty bucket, in order.
    buckets: Vec<(u64, u64)>,
}

fn lost_bits(value: u64) -> u32 {
    (u64::BITS - value.leading_zeros()).saturating_sub(PRECISION)
}

impl Histogram {
    #[inline]
    pub(super) fn add(&mut self, value: u64) {
        let lower_bound = value >> lost_bits(value) << lost_bits(value);
        match self.buckets.binary_search_by_key(&lower_bound, |bucket| bucket.0) {
            Ok(index) => self.buckets[index].1 += 1,
            Err(index) => self.buckets.insert(index, (lower_bound, 1)),
        }
    }

    /// The smallest value that at least `percent` of the values do not exceed.
    pub(super) fn percentile(&self, percent: u64) -> Option<u64> {
        let all: u64 = self.buckets.iter().map(|bucket| bucket.1).sum();
        let mut seen = 0;
        let (lower_bound, _) = self.buckets.iter().find(|bucket| {
            seen += bucket.1;
            seen * 100 >= all * percent
        })?;
        Some(lower_bound + (1 << lost_bits(*lower_bound) >> 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_percent() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile(50), None);
        (1..=10_000).rev().for_each(|value| histogram.add(value * 37));
        for percent in [1, 50, 90, 99, 100] {
            let (found, truth) = (histogram.percentile(percent).unwrap(), percent * 3700);
            assert!(found.abs_diff(truth) * 100 <= truth, "{percent}: {found}");
        }
    }
}
