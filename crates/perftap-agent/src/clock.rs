//! Converts the agent's TSC values to the recording's clock.

use std::time::Duration;

use perftap_sys::{arch, clock};

use crate::layout::STAMP_BITS;

/// How often both clocks are read again, in nanoseconds, because NTP makes them drift apart.
const RESYNC_INTERVAL: u64 = 100_000_000;
const FRACTION_BITS: u32 = 32;

#[derive(Clone, Copy)]
pub(crate) struct TscClock {
    /// A TSC value, and the time at which it was read.
    anchor: (u64, u64),
    /// Nanoseconds per tick, in fixed point.
    rate: i64,
    /// Over how many nanoseconds that was measured. It is precise for about as long again.
    span: u64,
}

impl TscClock {
    pub fn new() -> Self {
        let mut clock = Self { anchor: read_both(), rate: 0, span: 0 };
        std::thread::sleep(Duration::from_millis(2));
        clock.measure();
        clock
    }

    pub fn refresh(&mut self) {
        if clock::now() - self.anchor.1 > RESYNC_INTERVAL.min(2 * self.span) {
            self.measure();
        }
    }

    /// The time of a tick of which only the bits that an event has count. It is right within hours of a refresh.
    #[inline]
    pub fn time(&self, tick: u64) -> u64 {
        // Both are shifted so that the result is the high half of one multiplication.
        let since = (tick.wrapping_sub(self.anchor.0) << STAMP_BITS) as i64;
        let rate = self.rate << (u64::from(64 - FRACTION_BITS) - STAMP_BITS);
        let since = ((i128::from(since) * i128::from(rate)) >> 64) as i64;
        (self.anchor.1 as i64).wrapping_add(since).max(0) as u64
    }

    /// The current time, computed from the TSC as for the agent's events.
    pub fn now(&self) -> u64 {
        self.time(arch::ticks())
    }

    pub fn ticks_in(&self, duration: Duration) -> u64 {
        ((duration.as_nanos() << FRACTION_BITS) / self.rate as u128) as u64
    }

    fn measure(&mut self) {
        let (before, now) = (self.anchor, read_both());
        let (ticks, time) = (now.0.wrapping_sub(before.0).max(1), now.1 - before.1);
        self.rate = ((u128::from(time) << FRACTION_BITS) / u128::from(ticks)).max(1) as i64;
        (self.anchor, self.span) = (now, time);
    }
}

/// Reads the TSC and the clock together. Takes the tightest of a few tries, since any may be
/// interrupted.
fn read_both() -> (u64, u64) {
    let tries = std::iter::repeat_with(|| {
        let (before, time, after) = (arch::ticks(), clock::now(), arch::ticks());
        let spread = after.wrapping_sub(before);
        (spread, before.wrapping_add(spread / 2), time)
    });
    tries.take(8).min().map_or((0, 0), |(_, ticks, time)| (ticks, time))
}
