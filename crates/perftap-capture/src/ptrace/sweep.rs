//! Chooses which of a process's long-sleeping threads to poll, a few in each round.
//!
//! Reading thousands at once would take as long as ten sampling periods, in which no thread is
//! sampled.

/// Polling this many takes under a millisecond.
const THREADS_PER_ROUND: usize = 128;
/// The minimum time between the starts of two sweeps, as a multiple of a sweep's duration.
const MIN_SPACING: u64 = 2;

#[derive(Default)]
pub(super) struct Sweep {
    pending: Vec<u32>,
    next_start: u64,
    /// The process's CPU time at the start of the last sweep, plus what its active threads have
    /// used since.
    accounted: u64,
    is_full_scan_due: bool,
    /// Whether this sweep is also to read the threads' children.
    pub is_full_scan: bool,
}

impl Sweep {
    pub fn add_cpu_time(&mut self, cpu_time: u64) {
        self.accounted += cpu_time;
    }

    pub fn request_full_scan(&mut self) {
        self.is_full_scan_due = true;
    }

    /// The threads for this round. A sweep over the `dormant` ones starts when the process's
    /// `cpu_time` shows that one of them may have run.
    pub fn next(
        &mut self,
        now: u64,
        period: u64,
        cpu_time: u64,
        dormant: impl Iterator<Item = u32>,
    ) -> Vec<u32> {
        let is_due = self.is_full_scan_due || cpu_time > self.accounted + period;
        if is_due && self.pending.is_empty() && now >= self.next_start {
            self.pending.extend(dormant);
            let rounds = (self.pending.len() / THREADS_PER_ROUND) as u64;
            self.next_start = now + MIN_SPACING * rounds * period;
            (self.accounted, self.is_full_scan) =
                (cpu_time, std::mem::take(&mut self.is_full_scan_due));
        }
        self.pending.split_off(self.pending.len().saturating_sub(THREADS_PER_ROUND))
    }
}
