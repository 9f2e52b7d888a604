//! Decides when concurrency mode records everything.
//!
//! Hooks on system calls make each one on the machine slower, and each reported switch costs the
//! target a few microseconds. So while the targets switch often, everything is recorded only in
//! windows. In the gaps between them the session estimates reads and writes, and once many switches
//! have been reported, the kernel sums short waits.

/// The switches a second from which there are windows, and below which they end again.
const START_RATE: u64 = 10_000;
const END_RATE: u64 = 5_000;
/// The least time over which that rate is measured.
const RATE_PERIOD: u64 = 100_000_000;

/// How many switches of a busy period are reported before any are summed. The replay that finds the
/// bottleneck takes no more than that.
const REPORTED_SWITCHES: u64 = 200_000;

/// The shortest window and the longest gap.
const FOR_CALLS: [u64; 2] = [20_000_000, 1_000_000_000];
/// The same once waits are summed. A window then has to show who waits for whom.
const FOR_SWITCHES: [u64; 2] = [RATE_PERIOD, 2_000_000_000];
/// How many times longer than a window the gap after it is. It is random, to avoid lockstep.
const GAP_RATIO: std::ops::Range<u64> = 6..18;

/// What is left out from now on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OmittedEvents {
    Nothing,
    Calls,
    CallsAndShortWaits,
}

#[derive(Clone, Copy, Default)]
enum WindowState {
    #[default]
    Continuous,
    Window {
        since: u64,
    },
    Gap {
        until: u64,
        sums_waits: bool,
    },
}

#[derive(Default)]
pub(super) struct WindowSchedule {
    state: WindowState,
    /// Since when switches have been counted, and how many.
    counted: Option<(u64, u64)>,
    is_busy: bool,
    /// The switches since the rate was last found to be low.
    reported: u64,
    may_sum: bool,
}

impl WindowSchedule {
    pub(super) fn new(may_sum: bool) -> Self {
        Self { may_sum, ..Self::default() }
    }

    pub(super) fn count_switches(&mut self, switches: u64, now: u64) {
        if self.is_summing() {
            return self.counted = None;
        }
        self.reported += switches;
        let Some((since, count)) = &mut self.counted else { return self.counted = Some((now, 0)) };
        *count += switches;
        if now - *since >= RATE_PERIOD {
            let rate = *count * 1_000_000_000 / (now - *since);
            self.is_busy = rate >= if self.is_busy { END_RATE } else { START_RATE };
            self.reported *= u64::from(self.is_busy);
            self.counted = Some((now, 0));
        }
    }

    pub(super) fn never_sum(&mut self) {
        self.may_sum = false;
    }

    pub(super) fn is_summing(&self) -> bool {
        matches!(self.state, WindowState::Gap { sums_waits: true, .. })
    }

    /// Whether a window opens or closes now. Once the switch rate has dropped, the last stays open.
    pub(super) fn poll(&mut self, now: u64) -> Option<OmittedEvents> {
        let sums_waits = self.may_sum && self.reported >= REPORTED_SWITCHES;
        let [min_window, max_gap] = if sums_waits { FOR_SWITCHES } else { FOR_CALLS };
        let opens = match self.state {
            WindowState::Continuous => self.is_busy,
            WindowState::Gap { until, .. } => now >= until || !self.is_busy,
            WindowState::Window { .. } if !self.is_busy => {
                self.state = WindowState::Continuous;
                false
            }
            // Summed switches are not counted, so the rate has to be measured in the window.
            WindowState::Window { since }
                if now - since >= min_window && (!sums_waits || self.has_rate_since(since)) =>
            {
                let gap = (now - since) * fastrand::u64(GAP_RATIO);
                self.state = WindowState::Gap { until: now + gap.min(max_gap), sums_waits };
                return Some(if sums_waits {
                    OmittedEvents::CallsAndShortWaits
                } else {
                    OmittedEvents::Calls
                });
            }
            WindowState::Window { .. } => false,
        };
        if opens {
            self.counted = if self.is_summing() { None } else { self.counted };
            self.state = WindowState::Window { since: now };
        }
        opens.then_some(OmittedEvents::Nothing)
    }

    /// Whether the rate was last measured well after a time.
    fn has_rate_since(&self, time: u64) -> bool {
        self.counted.is_some_and(|it| it.0 >= time + RATE_PERIOD / 2)
    }

    /// Measures the rate afresh, as after a pause. Returns whether that ends a gap.
    pub(super) fn reset(&mut self) -> bool {
        (self.counted, self.is_busy) = (None, false);
        matches!(std::mem::take(&mut self.state), WindowState::Gap { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: u64 = 25_000_000;

    /// For each of these rates in turn, the shares of 100 s in which calls and switches are reported.
    fn shares<const N: usize>(may_sum: bool, rates: [u64; N]) -> [[f64; 2]; N] {
        const POLLS: u32 = 4000;
        fastrand::seed(1);
        let (mut windows, mut now, mut omitted) =
            (WindowSchedule::new(may_sum), 0, OmittedEvents::Nothing);
        rates.map(|rate| {
            let mut counts = [0; 2];
            for _ in 0..POLLS {
                now += POLL;
                let switches = if omitted == OmittedEvents::CallsAndShortWaits {
                    0
                } else {
                    rate * POLL / 1_000_000_000
                };
                omitted = windows.poll(now).unwrap_or(omitted);
                windows.count_switches(switches, now);
                counts[0] += u32::from(omitted == OmittedEvents::Nothing);
                counts[1] += u32::from(omitted != OmittedEvents::CallsAndShortWaits);
            }
            counts.map(|it| f64::from(it) / f64::from(POLLS))
        })
    }

    #[test]
    fn there_are_gaps_only_while_threads_switch_often() {
        let [calm, busy, still_busy, calm_again] = shares(false, [7_000, 50_000, 7_000, 1_000]);
        assert_eq!(calm, [1.0; 2]);
        assert!(
            [busy, still_busy].iter().all(|it| (0.07..0.09).contains(&it[0]) && it[1] == 1.0),
            "{busy:?} {still_busy:?}"
        );
        assert!(calm_again[0] > 0.997, "{calm_again:?}");
    }

    #[test]
    fn waits_are_summed_once_many_have_been_reported() {
        let [calm, busy, still_busy, calm_again, again] =
            shares(true, [7_000, 50_000, 500_000, 1_000, 50_000]);
        assert_eq!(calm, [1.0; 2]);
        assert!(still_busy.iter().all(|it| (0.07..0.1).contains(it)), "{still_busy:?}");
        // The first 200,000 take 4 s.
        assert!([busy, again].iter().all(|it| (0.11..0.14).contains(&it[1])), "{busy:?} {again:?}");
        assert!(calm_again[1] > 0.98, "{calm_again:?}");
    }
}
