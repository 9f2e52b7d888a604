//! The final filter on records before the service sends them to another user.

use rustc_hash::FxHashSet;

use super::records::{self, HEADER_WORDS, Kind, Record};

/// Passes only the records of admitted processes and their descendants.
///
/// The eBPF programs filter too. But a process is added to their map before its admission is
/// confirmed, and may change in between.
#[derive(Default)]
pub struct RecordFilter {
    admitted: FxHashSet<u32>,
    /// Removed processes whose last records have yet to be read.
    leaving: FxHashSet<u32>,
}

impl RecordFilter {
    /// Lets a process's records pass.
    pub fn admit(&mut self, pid: u32) {
        self.leaving.remove(&pid);
        self.admitted.insert(pid);
    }

    /// Stops passing a process's records after one more batch.
    pub fn remove_after_batch(&mut self, pid: u32) {
        self.leaving.extend(self.admitted.get(&pid));
    }

    /// Whether a process's records pass.
    pub fn admits(&self, pid: u32) -> bool {
        self.admitted.contains(&pid)
    }

    /// Appends the permitted records of a batch to `passed`. Returns the children of processes that
    /// are not admitted, which the programs should stop following. Unless `shows_kernel` is set,
    /// kernel addresses are zeroed.
    pub fn filter_batch(
        &mut self,
        batch: &[u8],
        shows_kernel: bool,
        passed: &mut Vec<u8>,
    ) -> Vec<u32> {
        let mut rejected = Vec::new();
        for bytes in records::split(batch) {
            let Some(record) = Record::parse(bytes) else { continue };
            let (pid, other) = (record.pid, record.values[0] as u32);
            let concerned = match record.kind {
                Kind::Fork if self.admits(other) => {
                    self.admit(pid);
                    [pid, other]
                }
                Kind::Fork if !self.admits(pid) => {
                    rejected.push(pid);
                    continue;
                }
                Kind::Switch | Kind::Waking => [pid, other],
                _ => [pid, 0],
            };
            if !concerned.iter().all(|&pid| pid == 0 || self.admits(pid)) {
                continue;
            }
            passed.extend_from_slice(&(bytes.len() as u32).to_ne_bytes());
            let body = passed.len() + 8 * HEADER_WORDS;
            passed.extend_from_slice(bytes);
            if record.kind == Kind::Sample && !shows_kernel {
                passed[body..].iter_mut().take(8 * record.kernel_frames).for_each(|it| *it = 0);
            }
        }
        for pid in self.leaving.drain() {
            self.admitted.remove(&pid);
        }
        rejected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: Kind, pid: u32, first_value: u32, kernel: &[u64], user: &[u64]) -> Vec<u8> {
        let details = kind as u64 | (kernel.len() as u64) << 48;
        let header = [1, pid.into(), details, first_value.into(), 0, 0, 0];
        let bytes: Vec<u8> =
            [&header, kernel, user].concat().into_iter().flat_map(u64::to_le_bytes).collect();
        [&(bytes.len() as u32).to_ne_bytes()[..], &bytes].concat()
    }

    #[test]
    fn only_the_admitted_and_their_children_pass_and_without_kernel_addresses() {
        let (mut filter, mut passed) = (RecordFilter::default(), Vec::new());
        filter.admit(10);
        let batch = [
            record(Kind::Sample, 20, 0, &[], &[5]),
            record(Kind::Fork, 11, 10, &[], &[]),
            record(Kind::Fork, 21, 20, &[], &[]),
            record(Kind::Sample, 11, 0, &[u64::MAX, u64::MAX], &[6, 7]),
            record(Kind::Sample, 21, 0, &[], &[5]),
            record(Kind::Waking, 20, 10, &[], &[5]),
        ];
        assert_eq!(filter.filter_batch(&batch.concat(), false, &mut passed), [21]);
        assert_eq!(
            passed,
            [batch[1].clone(), record(Kind::Sample, 11, 0, &[0, 0], &[6, 7])].concat()
        );
    }
}
