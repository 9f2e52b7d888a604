//! Chooses which of a process's long-sleeping threads to look at, a few in each round.
//!
//! Reading thousands at once would take as long as ten sampling periods, in which no thread is sampled.

/// They take under a millisecond.
const THREADS_PER_ROUND: usize = 128;
/// From the start of one sweep to the next, in rounds that it took.
const MIN_SPACING: u64 = 2;

#[derive(Default)]
pub(super) struct Sweep {
    pending: Vec<u32>,
    next_start: u64,
    /// The process's CPU clock at the last start, and what its active threads have used since.
    explained: u64,
    is_review_due: bool,
    /// Whether this sweep is also to read the threads' children.
    pub is_review: bool,
}

impl Sweep {
    pub fn explain(&mut self, cpu_time: u64) {
        self.explained += cpu_time;
    }

    pub fn request_review(&mut self) {
        self.is_review_due = true;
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
        let is_due = self.is_review_due || cpu_time > self.explained + period;
        if is_due && self.pending.is_empty() && now >= self.next_start {
            self.pending.extend(dormant);
            let rounds = (self.pending.len() / THREADS_PER_ROUND) as u64;
            self.next_start = now + MIN_SPACING * rounds * period;
            (self.explained, self.is_review) = (cpu_time, std::mem::take(&mut self.is_review_due));
        }
        self.pending.split_off(self.pending.len().saturating_sub(THREADS_PER_ROUND))
    }
}
