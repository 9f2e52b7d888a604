//! Statistics of the lengths of waits, spans or calls.

use perftap_format::Nanos;

/// The count, sum and maximum of some durations.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DurationStats {
    pub(crate) count: u64,
    pub(crate) time: Nanos,
    pub(crate) longest: Nanos,
}

impl DurationStats {
    pub(crate) fn of(time: Nanos) -> Self {
        Self { count: 1, time, longest: time }
    }

    /// Saturates, because spans and transfers may overlap and so their sums are unbounded.
    pub(crate) fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
    }

    pub(crate) fn mean(&self) -> Nanos {
        self.time / self.count.max(1)
    }
}
