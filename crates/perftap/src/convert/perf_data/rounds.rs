//! Tells whether the output of `perf record -o -` was cut short. It has no length and no end marker.
//!
//! But perf ends each pass over its buffers with `PERF_RECORD_FINISHED_ROUND`, the last one too.

use linux_perf_data::UserRecordType;
use linux_perf_data::linux_perf_event_reader::RecordType;

/// How the records so far end.
#[derive(Clone, Copy, Default)]
pub(super) struct Rounds {
    /// Whether a round with samples was finished. `perf inject` may write all samples after the rounds.
    has_finished_one: bool,
    /// Whether samples have come since the last round was finished.
    has_open_one: bool,
    /// Whether the input ended inside a record.
    pub(super) has_cut_record: bool,
}

impl Rounds {
    pub(super) fn add(&mut self, kind: RecordType) {
        match UserRecordType::try_from(kind) {
            Some(UserRecordType::PERF_FINISHED_ROUND) => {
                self.has_finished_one |= std::mem::take(&mut self.has_open_one)
            }
            Some(UserRecordType::PERF_COMPRESSED | UserRecordType::PERF_COMPRESSED2) => {
                self.has_open_one = true
            }
            _ => self.has_open_one |= kind == RecordType::SAMPLE,
        }
    }

    pub(super) fn is_cut(self) -> bool {
        self.has_cut_record || self.has_finished_one && self.has_open_one
    }
}
