//! Converts between a recording's times and those of the system clock, which may have been stepped.

use crate::{Nanos, Origin, WallClock};

/// The readings of the system clock in a recording.
#[derive(Clone, Debug, Default)]
pub struct WallClocks(Vec<WallClock>);

impl WallClocks {
    /// Without readings, the origin's holds throughout. An imported file may lack that too.
    pub fn new(origin: &Origin, mut readings: Vec<WallClock>) -> Self {
        readings.sort_by_key(|it| it.time);
        if readings.is_empty() && (1..1 << 63).contains(&origin.unix_time) {
            readings.push(WallClock { time: 0, unix_time: origin.unix_time });
        }
        Self(readings)
    }

    /// In time order.
    pub fn readings(&self) -> &[WallClock] {
        &self.0
    }

    /// What the clock read at a time of the recording, in nanoseconds since 1970.
    pub fn unix_time(&self, time: Nanos) -> Option<u64> {
        let clock = self.0.get(self.0.partition_point(|it| it.time <= time).saturating_sub(1))?;
        Some(clock.unix_time.saturating_add(time).saturating_sub(clock.time))
    }

    /// The first time at which the clock read `unix_time` or later.
    pub fn first_at(&self, unix_time: u64) -> Option<Nanos> {
        self.periods(unix_time).find(|&(_, reached, end)| reached < end).map(|it| it.1)
    }

    /// The end of the last period in which it read less than `unix_time`. After a step back, that
    /// differs from [`Self::first_at`].
    pub fn last_before(&self, unix_time: u64) -> Option<Nanos> {
        let before = self.periods(unix_time).filter(|&(start, reached, _)| start < reached);
        (!self.0.is_empty()).then(|| before.last().map_or(0, |(_, reached, end)| reached.min(end)))
    }

    /// For each reading: from when it holds, when by it the clock reaches `unix_time`, and until when
    /// it holds.
    fn periods(&self, unix_time: u64) -> impl Iterator<Item = (Nanos, Nanos, Nanos)> {
        self.0.iter().enumerate().map(move |(index, it)| {
            let start = if index == 0 { 0 } else { it.time };
            let reached = it.time.saturating_add(unix_time).saturating_sub(it.unix_time);
            (start, reached.max(start), self.0.get(index + 1).map_or(Nanos::MAX, |it| it.time))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_covers_both_passes_of_a_step_back_and_none_of_a_step_forward() {
        let readings = [(0, 1000), (100, 1050), (200, 5000)];
        let readings = readings.map(|(time, unix_time)| WallClock { time, unix_time });
        let clocks = WallClocks::new(&Origin::default(), readings.into());
        let range = |from, to| (clocks.first_at(from).unwrap(), clocks.last_before(to).unwrap());
        assert_eq!([range(1060, 1070), range(1010, 1020)], [(60, 120), (10, 20)]);
        assert_eq!(
            [range(2000, 3000), range(900, 950), range(5010, 5020)],
            [(200, 200), (0, 0), (210, 220)]
        );
        assert_eq!([99, 100, 250].map(|it| clocks.unix_time(it).unwrap()), [1099, 1050, 5050]);
    }
}
