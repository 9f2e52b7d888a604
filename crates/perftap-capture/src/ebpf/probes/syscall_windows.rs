//! Decides when system calls are hooked.
//!
//! The hooks make every system call of the machine slower, and cost a busy server more than those
//! on its context switches. So while the targets switch often, they are attached only in short
//! windows, and the session estimates the reads and writes in between.

/// The switches a second from which there are windows, and below which they end again.
const START_RATE: u64 = 10_000;
const END_RATE: u64 = 5_000;
/// The least time over which that rate is measured.
const RATE_PERIOD: u64 = 100_000_000;

const MIN_WINDOW: u64 = 20_000_000;
/// How many times longer than a window the gap after it is. It is random, to avoid lockstep.
const GAP_RATIO: std::ops::Range<u64> = 6..18;
const MAX_GAP: u64 = 1_000_000_000;

#[derive(Clone, Copy, Default)]
enum HookState {
    #[default]
    Continuous,
    Window {
        since: u64,
    },
    Gap {
        until: u64,
    },
}

#[derive(Default)]
pub(super) struct SyscallWindows {
    state: HookState,
    /// Since when switches have been counted, and how many.
    counted: Option<(u64, u64)>,
    is_busy: bool,
}

impl SyscallWindows {
    pub(super) fn count_switches(&mut self, switches: u64, now: u64) {
        let (since, count) = self.counted.get_or_insert((now, 0));
        *count += switches;
        if now - *since >= RATE_PERIOD {
            let rate = *count * 1_000_000_000 / (now - *since);
            self.is_busy = rate >= if self.is_busy { END_RATE } else { START_RATE };
            self.counted = Some((now, 0));
        }
    }

    /// Whether a window opens (true) or closes now, if either does. Once the switch rate has dropped,
    /// the hooks stay attached.
    pub(super) fn poll(&mut self, now: u64) -> Option<bool> {
        let opens = match self.state {
            HookState::Continuous => self.is_busy,
            HookState::Gap { until } => now >= until || !self.is_busy,
            HookState::Window { .. } if !self.is_busy => {
                self.state = HookState::Continuous;
                false
            }
            HookState::Window { since } if now - since >= MIN_WINDOW => {
                let gap = (now - since) * fastrand::u64(GAP_RATIO);
                self.state = HookState::Gap { until: now + gap.min(MAX_GAP) };
                return Some(false);
            }
            HookState::Window { .. } => false,
        };
        if opens {
            self.state = HookState::Window { since: now };
        }
        opens.then_some(true)
    }

    /// Starts afresh, as at a pause. Returns whether that ends a gap.
    pub(super) fn reset(&mut self) -> bool {
        matches!(std::mem::take(self).state, HookState::Gap { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: u64 = 25_000_000;

    /// The share of the polls after which the hooks are attached, for each of these rates in turn.
    fn shares<const N: usize>(rates: [u64; N]) -> [f64; N] {
        const POLLS: u32 = 4000;
        fastrand::seed(1);
        let (mut windows, mut now, mut is_hooked) = (SyscallWindows::default(), 0, true);
        rates.map(|rate| {
            let poll = |_: &u32| {
                now += POLL;
                is_hooked = windows.poll(now).unwrap_or(is_hooked);
                windows.count_switches(rate * POLL / 1_000_000_000, now);
                is_hooked
            };
            (0..POLLS).filter(poll).count() as f64 / f64::from(POLLS)
        })
    }

    #[test]
    fn there_are_gaps_only_while_threads_switch_often() {
        let [calm, busy, still_busy, calm_again] = shares([7_000, 50_000, 7_000, 1_000]);
        assert_eq!(calm, 1.0);
        assert!(
            [busy, still_busy].iter().all(|it| (0.07..0.09).contains(it)),
            "{busy} {still_busy}"
        );
        assert!(calm_again > 0.997, "{calm_again}");
    }
}
