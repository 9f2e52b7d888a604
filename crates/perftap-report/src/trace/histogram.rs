//! Percentiles in little memory.

/// The bits of a value that are kept. The middle of a bucket is then within 1% of all in it.
const PRECISION: u32 = 7;

#[derive(Clone, Default)]
pub(super) struct Histogram {
    /// The least value of each bucket that has any, in order, and their number.
    buckets: Vec<(u64, u64)>,
}

fn lost_bits(value: u64) -> u32 {
    (u64::BITS - value.leading_zeros()).saturating_sub(PRECISION)
}

impl Histogram {
    #[inline]
    pub(super) fn add(&mut self, value: u64) {
        let least = value >> lost_bits(value) << lost_bits(value);
        match self.buckets.binary_search_by_key(&least, |bucket| bucket.0) {
            Ok(index) => self.buckets[index].1 += 1,
            Err(index) => self.buckets.insert(index, (least, 1)),
        }
    }

    /// The least value that this percentage of all do not exceed.
    pub(super) fn percentile(&self, percent: u64) -> Option<u64> {
        let all: u64 = self.buckets.iter().map(|bucket| bucket.1).sum();
        let mut seen = 0;
        let (least, _) = self.buckets.iter().find(|bucket| {
            seen += bucket.1;
            seen * 100 >= all * percent
        })?;
        Some(least + (1 << lost_bits(*least) >> 1))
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
