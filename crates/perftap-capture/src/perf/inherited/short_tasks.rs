//! Sampling periods for threads and processes that live only a few periods.
//!
//! An inherited event starts on a whole period, so with one period all tasks are sampled at the
//! same ages, and never before the first. While tasks come and go, the period is therefore drawn
//! from a wide range, which is the lower the shorter they live. All ages above the range's minimum
//! then get about their share of the samples.

use crate::events::dither::{MIN_PERIODS, next_position};

/// The ratio of the range's ends. With it the mean period is twice the minimum, so that the half
/// period which a task misses on average is just the time before the minimum.
const RATIO: f64 = 3.5;

/// The lowest minimum as a share of the nominal period, and in nanoseconds: a plain user's ring
/// holds only some dozens of samples.
const LOWEST_SHARE: f64 = 1.0 / 6.0;
const LOWEST_TIME: f64 = 150_000.0;

/// The fewest exits that call for such a period, and after how many it is changed for their sake.
const MIN_EXITS: u64 = 2;
const EXITS_PER_CHANGE: u64 = 6;

/// Chooses the periods, in the event's unit.
#[derive(Clone, Copy)]
pub(in crate::perf) struct ShortTaskPeriods {
    nominal: u64,
    lowest: f64,
}

/// What an event and its inherited copies have seen since it was opened.
#[derive(Clone, Copy, Default)]
pub(super) struct ExitStats {
    pub(super) exits: u64,
    /// The sum of the periods of the samples.
    pub(super) count: u64,
}

/// A period for short-lived tasks, and where in its range it lies.
#[derive(Clone, Copy)]
pub(super) struct DrawnPeriod {
    pub(super) length: u64,
    position: f64,
}

impl ShortTaskPeriods {
    /// For a `nominal` period that takes `sample_time`.
    pub(in crate::perf) fn new(nominal: u64, sample_time: u64) -> Self {
        // At high rates the range begins just below the nominal period, which the kernel allows.
        let share = (LOWEST_TIME / sample_time as f64).clamp(LOWEST_SHARE, 0.8);
        Self { nominal, lowest: share * nominal as f64 }
    }

    pub(super) fn is_due(self, exit_stats: ExitStats) -> bool {
        exit_stats.exits >= EXITS_PER_CHANGE && self.minimum(exit_stats).is_some()
    }

    /// The period to follow `last`. `None` if the tasks live long enough for the usual one.
    pub(super) fn draw(
        self,
        exit_stats: ExitStats,
        last: Option<DrawnPeriod>,
    ) -> Option<DrawnPeriod> {
        let position = last.map_or_else(fastrand::f64, |last| next_position(last.position));
        let length = self.minimum(exit_stats)? * RATIO.powf(position);
        Some(DrawnPeriod { length: length as u64, position })
    }

    /// A 64th of the count per task, which is half the nominal period at most.
    fn minimum(self, ExitStats { exits, count }: ExitStats) -> Option<f64> {
        let per_task = count.checked_div(exits).filter(|_| exits >= MIN_EXITS)? / MIN_PERIODS;
        (per_task <= self.nominal).then(|| self.lowest.max(per_task as f64 / 2.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOMINAL: u64 = 1_200_000;

    fn lengths(exit_stats: ExitStats) -> Vec<u64> {
        let periods = ShortTaskPeriods::new(NOMINAL, NOMINAL);
        let first = periods.draw(exit_stats, None);
        let draws = std::iter::successors(first, |&last| periods.draw(exit_stats, Some(last)));
        draws.take(1000).map(|it| it.length).collect()
    }

    #[test]
    fn a_task_of_any_length_misses_only_its_start() {
        const MINIMUM: u64 = NOMINAL / 6;
        let lengths = lengths(ExitStats { exits: 10, count: 10 * NOMINAL });
        for life in (MINIMUM..5 * NOMINAL).step_by(10_000) {
            let seen = lengths.iter().map(|length| life / length * length).sum::<u64>() / 1000;
            assert!(seen.abs_diff(life - MINIMUM) < MINIMUM / 4, "{seen} of {life}");
        }
    }

    #[test]
    fn longer_tasks_get_longer_periods() {
        let mean = lengths(ExitStats { exits: 2, count: 64 * NOMINAL }).iter().sum::<u64>() / 1000;
        assert!(mean.abs_diff(NOMINAL) < NOMINAL / 100, "{mean}");
        assert!(lengths(ExitStats { exits: 2, count: 70 * NOMINAL }).is_empty());
        assert!(lengths(ExitStats { exits: 1, count: 0 }).is_empty());
    }
}
