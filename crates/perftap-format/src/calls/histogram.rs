//! Percentiles in little memory.

/// The number of significant bits kept. A bucket's midpoint is then within 1% of all its values.
const PRECISION: u32 = 7;

/// From this many values on, an array of all buckets takes little memory beside them.
const DENSE_FROM: u64 = 1024;

/// Counts values in buckets whose width grows with the values.
#[derive(Clone, Default)]
pub struct Histogram {
    count: u64,
    /// The index and count of each non-empty bucket, in order, for the first values.
    sparse: Vec<(u32, u32)>,
    /// The count of each bucket, for the later ones.
    dense: Vec<u64>,
}

const BUCKETS_PER_OCTAVE: u32 = 1 << (PRECISION - 1);

pub(super) const MAX_BUCKET: u32 = bucket_of(u64::MAX);

#[inline]
const fn bucket_of(value: u64) -> u32 {
    let lost_bits = (u64::BITS - value.leading_zeros()).saturating_sub(PRECISION);
    lost_bits * BUCKETS_PER_OCTAVE + (value >> lost_bits) as u32
}

fn midpoint(bucket: u32) -> u64 {
    let lost_bits = (bucket / BUCKETS_PER_OCTAVE).saturating_sub(1);
    (u64::from(bucket - lost_bits * BUCKETS_PER_OCTAVE) << lost_bits) + (1 << lost_bits >> 1)
}

impl Histogram {
    /// Counts one value.
    #[inline]
    pub fn add(&mut self, value: u64) {
        let bucket = bucket_of(value);
        self.count += 1;
        match self.dense.get_mut(bucket as usize) {
            Some(count) => *count += 1,
            None => self.add_elsewhere(bucket),
        }
    }

    fn add_elsewhere(&mut self, bucket: u32) {
        if self.count >= DENSE_FROM {
            return self.add_dense(bucket, 1);
        }
        match self.sparse.binary_search_by_key(&bucket, |it| it.0) {
            Ok(index) => self.sparse[index].1 += 1,
            Err(index) => self.sparse.insert(index, (bucket, 1)),
        }
    }

    fn add_dense(&mut self, bucket: u32, count: u64) {
        self.dense.resize(self.dense.len().max(bucket as usize + 1), 0);
        self.dense[bucket as usize] += count;
    }

    /// The index and count of buckets that are not empty. An index may occur twice.
    pub fn buckets(&self) -> impl Iterator<Item = (u32, u64)> {
        let sparse = self.sparse.iter().map(|&(bucket, count)| (bucket, count.into()));
        sparse.chain((0..).zip(self.dense.iter().copied()).filter(|it| it.1 > 0))
    }

    /// Adds the [`buckets`](Self::buckets) of another.
    pub fn add_buckets(&mut self, buckets: &[(u32, u64)]) {
        for &(bucket, count) in buckets {
            self.count += count;
            self.add_dense(bucket, count);
        }
    }

    /// The smallest value that at least `percent` of the values do not exceed.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let (mut buckets, mut seen) = (Vec::from_iter(self.buckets()), 0);
        buckets.sort_unstable();
        let (bucket, _) = buckets.into_iter().find(|bucket| {
            seen += bucket.1;
            seen * 100 >= self.count * percent
        })?;
        Some(midpoint(bucket))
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
