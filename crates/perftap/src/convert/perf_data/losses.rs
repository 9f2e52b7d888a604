//! Samples that perf lost, and time during which the kernel throttled sampling.
//!
//! - `PERF_RECORD_LOST` says when a buffer overflowed, but counts the records of all events in it.
//! - `PERF_RECORD_LOST_SAMPLES` with a time is the hardware's loss, of one event.
//! - Without a time it is one counter's total, which perf 6.1 and later write at the end. That
//!   counts the overflows a second time.

use perftap_format::{Gap, GapCause, Nanos, Notice, SegmentBuilder, ThreadId};
use perftap_report::display::units;
use rustc_hash::FxHashMap;

/// The last sample of the selected event. Lost samples are assumed to have its process and period.
#[derive(Clone, Copy)]
pub(super) struct LastSample {
    pub(super) pid: u32,
    pub(super) time: u64,
    pub(super) period: u64,
}

/// Records that were lost in a time range.
pub(super) struct Loss {
    pub(super) thread: ThreadId,
    pub(super) start: Nanos,
    pub(super) end: Nanos,
    pub(super) count: u64,
    pub(super) period: u64,
}

#[derive(Default)]
pub(super) struct Losses {
    pub(super) overflows: Vec<Loss>,
    pub(super) by_hardware: Vec<Loss>,
    /// The selected event's total of lost samples, if the file has such a total for any event.
    pub(super) total: Option<u64>,
    /// The number of samples of the selected event, and of all events.
    pub(super) samples: (u64, u64),
    /// Lost samples whose periods the kernel has added to a later sample's.
    pub(super) carried_over: u64,
    /// When throttling began, for each counter that is throttled now, by its id.
    throttled_since: FxHashMap<u64, u64>,
    throttled: Nanos,
}

impl Losses {
    pub(super) fn has_any(&self) -> bool {
        self.total.is_some() || !self.overflows.is_empty() || !self.by_hardware.is_empty()
    }

    pub(super) fn throttle(&mut self, id: u64, time: u64) {
        self.throttled_since.insert(id, time);
    }

    pub(super) fn unthrottle(&mut self, id: u64, time: u64) {
        let since = self.throttled_since.remove(&id).unwrap_or(time);
        self.throttled = self.throttled.saturating_add(time.saturating_sub(since));
    }

    /// Writes the losses. `whole` spans the whole recording, and takes a total that no overflow
    /// accounts for. If samples carry counter values (`is_read`), the next sample already includes
    /// the cost of the lost ones.
    pub(super) fn write(mut self, whole: Option<Loss>, is_read: bool, writer: &mut SegmentBuilder) {
        let sum = |losses: &[Loss]| losses.iter().map(|it| it.count as f64).sum::<f64>();
        let (selected, all) = self.samples;
        let lost = match self.total {
            Some(total) => total.saturating_sub(self.carried_over) as f64,
            None => sum(&self.overflows) * selected as f64 / all.max(1) as f64,
        };
        if self.throttled > 0 && !is_read {
            let time = units::duration(self.throttled);
            let text = format!(
                "The kernel throttled the sampling for up to {time}, summed over all CPUs, and \
                 that cost is missing. A lower `perf record -F` avoids that."
            );
            writer.add(Notice { text });
        }
        if is_read || whole.is_none() {
            let count = (lost + sum(&self.by_hardware)).round() as u64;
            let effect = if is_read { "is charged to the sample after them" } else { "is missing" };
            let text = format!("perf lost {} samples, whose cost {effect}.", units::count(count));
            if count > 0 {
                writer.add(Notice { text });
            }
            return;
        }
        if sum(&self.overflows) == 0.0 {
            self.overflows.extend(whole);
        }
        let share = lost / sum(&self.overflows);
        let overflows = self.overflows.iter().map(|it| (it, share));
        // Rounding the running sum keeps many small losses from adding up wrongly.
        let (mut exact, mut written) = (0.0, 0u64);
        for (loss, share) in overflows.chain(self.by_hardware.iter().map(|it| (it, 1.0))) {
            exact += loss.count as f64 * share * loss.period as f64;
            let weight = (exact.round() as u64).saturating_sub(written);
            written += weight;
            if weight > 0 {
                let Loss { thread, start, end, .. } = *loss;
                writer.add(Gap { start, end, thread, cause: GapCause::Lost, weight });
            }
        }
    }
}
