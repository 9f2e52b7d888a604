//! Periods for a set of timers whose ticks together come at irregular times.
//!
//! A timer interrupt also expires every other timer that is within its slack, so a tick can end a
//! thread's sleep early. With one periodic timer, a loop of short bursts and sleeps then locks onto
//! it: each tick wakes the thread, and none finds it running. The kernel cannot vary an event's
//! period, but the ticks of many events with unrelated periods are close to a Poisson process.

/// With 8 timers, some loops are still measured 20% wrong.
const MAX_TIMERS: usize = 32;
const MIN_TIMERS: usize = 8;
/// Each takes a file descriptor.
const MAX_TIMERS_IN_ALL: usize = 4096;

/// The ratio of the longest period to the shortest. With this value the shortest period is
/// `count / 2` mean periods. That equals the ticks that the timers miss at startup: half a tick
/// each.
const SPREAD: f64 = 4.92;

/// The periods of one CPU's timers, shortest first. Together they tick once in `mean` on average.
pub(super) fn irregular(mean: u64, cpus: usize) -> Vec<u64> {
    let count = (MAX_TIMERS_IN_ALL / cpus.max(1)).clamp(MIN_TIMERS, MAX_TIMERS);
    let relative = (0..count).map(|index| SPREAD.powf(index as f64 / count as f64));
    let rate: f64 = relative.clone().map(f64::recip).sum();
    relative.map(|it| (it * rate * mean as f64) as u64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn together_they_tick_at_the_rate_asked_for() {
        for (mean, cpus) in [(1_003_009, 2), (10_000, 192), (1_000_000_000, 8192)] {
            let periods = irregular(mean, cpus);
            let ticks: u64 = periods.iter().map(|period| 1_000_000 * mean / period).sum();
            let before_the_first = periods[0] / mean;
            assert!((ticks + before_the_first).abs_diff(1_000_000) <= 4, "{ticks}: {periods:?}");
        }
    }
}
