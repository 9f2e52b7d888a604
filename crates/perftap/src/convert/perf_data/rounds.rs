//! Detects whether the output of `perf record -o -` is truncated. It has no length and no end
//! marker.
//!
//! But perf ends each pass over its buffers with `PERF_RECORD_FINISHED_ROUND`, the last one too.

use linux_perf_data::UserRecordType;
use linux_perf_data::linux_perf_event_reader::RecordType;

/// The state of the rounds after the records read so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Rounds {
    /// Whether a round with samples was finished. `perf inject` may write all samples after the
    /// rounds.
    has_finished_round: bool,
    /// Whether samples have come since the last round was finished.
    has_open_round: bool,
    /// Whether the input ended inside a record.
    pub(super) has_truncated_record: bool,
}

impl Rounds {
    pub(super) fn add(&mut self, kind: RecordType) {
        match UserRecordType::try_from(kind) {
            Some(UserRecordType::PERF_FINISHED_ROUND) => {
                self.has_finished_round |= std::mem::take(&mut self.has_open_round)
            }
            Some(UserRecordType::PERF_COMPRESSED | UserRecordType::PERF_COMPRESSED2) => {
                self.has_open_round = true
            }
            _ => self.has_open_round |= kind == RecordType::SAMPLE,
        }
    }

    pub(super) fn is_truncated(self) -> bool {
        self.has_truncated_record || self.has_finished_round && self.has_open_round
    }
}
