//! Varies the period of CPU sampling.
//!
//! A sample's interrupt lengthens work, but not a wait for the clock. So a loop of both whose round
//! is within an interrupt's length of a fixed period locks onto it: all samples then fall in one
//! part of the round. The kernel cannot vary a period by itself, so perftap does, every few dozen
//! samples. Evenly spaced samples in between keep longer phases exact to about one sample.

use super::interval::TIMER_MIN_PERIOD;

/// The fewest nominal periods between two changes.
pub(crate) const MIN_PERIODS: u64 = 32;

/// The rate varies evenly by up to this share. It must stay below the limit at which the kernel
/// throttles, which is at least a third higher.
const SPREAD: f64 = 0.3;

/// The next of a sequence that covers the interval from 0 to 1 most evenly.
pub(crate) fn next_position(position: f64) -> f64 {
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    (position + GOLDEN_RATIO).fract()
}

/// A period, in the event's unit.
#[derive(Clone, Copy)]
pub(crate) struct SamplePeriod {
    pub(crate) length: u64,
    /// What a sample stands for. A change of period discards the part of the old one that has
    /// passed, half of it on average, and the samples until the next change make up for that.
    pub(crate) weight: u64,
}

impl SamplePeriod {
    pub(crate) fn fixed(length: u64) -> Self {
        Self { length, weight: length }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Dither {
    nominal: u64,
    /// How far the event must count between two changes, and its count at the last one.
    spacing: u64,
    changed_at: u64,
    position: f64,
}

impl Dither {
    /// For an event whose count is now `count`.
    pub(crate) fn new(nominal: u64, count: u64) -> Self {
        let spacing = nominal.saturating_mul(MIN_PERIODS);
        Self { nominal, spacing, changed_at: count, position: fastrand::f64() }
    }

    /// For the events of that many CPUs together. Changing each waits for its CPU, so many are
    /// changed less often.
    pub(crate) fn for_cpus(nominal: u64, count: u64, cpus: usize) -> Self {
        let spacing = nominal.saturating_mul(MIN_PERIODS.max(cpus as u64));
        Self { spacing, ..Self::new(nominal, count) }
    }

    /// The next period, if it is due.
    pub(crate) fn poll(&mut self, count: u64) -> Option<SamplePeriod> {
        let passed = count.checked_sub(self.changed_at).filter(|&it| it >= self.spacing)?;
        (self.changed_at, self.position) = (count, next_position(self.position));
        let length = self.nominal as f64 / (1.0 + SPREAD * (2.0 * self.position - 1.0));
        let length = length.max(TIMER_MIN_PERIOD.min(self.nominal) as f64);
        let weight = length / (1.0 - length / 2.0 / passed as f64);
        Some(SamplePeriod { length: length as u64, weight: weight as u64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_and_the_total_weight_are_kept() {
        const NOMINAL: u64 = 1_003_009;
        const POLL: u64 = 50_000_000;
        let mut dither = Dither::new(NOMINAL, 0);
        assert!(dither.poll(31 * NOMINAL).is_none());
        let periods: Vec<SamplePeriod> =
            (1..=1000).filter_map(|it| dither.poll(it * POLL)).collect();
        let samples: u64 = periods.iter().map(|it| POLL / it.length).sum();
        let weight: u64 = periods.iter().map(|it| POLL / it.length * it.weight).sum();
        assert!(samples.abs_diff(1000 * POLL / NOMINAL) < 600, "{samples}");
        assert!(weight.abs_diff(1000 * POLL) < POLL / 2, "{weight}");
        let near_nominal = periods.iter().filter(|it| it.length.abs_diff(NOMINAL) < 30_000).count();
        assert!((90..=110).contains(&near_nominal), "{near_nominal}");
    }
}
