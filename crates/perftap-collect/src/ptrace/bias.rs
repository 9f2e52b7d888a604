//! Measures how much was sampled in the two situations in which stopping a thread is biased.

/// Below this many percent, it is within the noise of sampling.
const MIN_SHARE: u64 = 3;
const MIN_SAMPLES: u64 = 5;

/// Why a sample may overrate the system call that it is in.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    /// A thread that waits for a CPU is found where the scheduler has ended its turn. A tick does that
    /// at a random place, but a system call chooses its own moment.
    Overload,
    /// The thread may have gone back to sleep before the stop reached it.
    ShortBursts,
}

#[derive(Default)]
pub(super) struct Bias {
    total: u64,
    /// By cause, the number of samples and their weight.
    suspect: [(u64, u64); 2],
}

impl Bias {
    pub fn add(&mut self, weight: u64, cause: Option<Cause>) {
        self.total += weight;
        if let Some((samples, sum)) = cause.map(|cause| &mut self.suspect[cause as usize]) {
            (*samples, *sum) = (*samples + 1, *sum + weight);
        }
    }

    pub fn notices(self) -> impl Iterator<Item = String> {
        let reasons = [
            "threads were waiting for a CPU, and that much was sampled in the system calls where they \
             had lost it",
            "threads ran for under 50 µs at a time, which is too short to stop them in, and that much \
             was sampled in the calls in which they sleep",
        ];
        self.suspect.into_iter().zip(reasons).filter_map(move |((samples, weight), reason)| {
            let share = 100 * weight / self.total.max(1);
            (share >= MIN_SHARE && samples >= MIN_SAMPLES).then(|| {
                format!(
                    "Shares may be off by up to {share} points: {reason}. The other collectors have \
                     no such bias."
                )
            })
        })
    }
}
