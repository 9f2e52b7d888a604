//! The last check on records before they go to another account.

use rustc_hash::FxHashSet;

use super::records::{self, HEADER_WORDS, Kind, Record};

/// Passes only the records of admitted processes and their descendants.
///
/// The programs do the same. But a process is entered in their list before its admission is certain,
/// and may change in between.
#[derive(Default)]
pub struct Screen {
    admitted: FxHashSet<u32>,
    /// Their last records are still on the way.
    leaving: FxHashSet<u32>,
}

impl Screen {
    /// Lets a process's records pass.
    pub fn admit(&mut self, pid: u32) {
        self.leaving.remove(&pid);
        self.admitted.insert(pid);
    }

    /// Lets them pass for one more batch.
    pub fn dismiss(&mut self, pid: u32) {
        self.leaving.extend(self.admitted.get(&pid));
    }

    /// Whether a process's records pass.
    pub fn admits(&self, pid: u32) -> bool {
        self.admitted.contains(&pid)
    }

    /// Appends the records of a batch that may pass. Returns the processes that were born to one that is
    /// not admitted, which the programs should forget. Unless it `shows_kernel`, each kernel address becomes 0.
    pub fn pass(&mut self, batch: &[u8], shows_kernel: bool, passed: &mut Vec<u8>) -> Vec<u32> {
        let mut strangers = Vec::new();
        for bytes in records::split(batch) {
            let Some(record) = Record::parse(bytes) else { continue };
            let (pid, other) = (record.pid, record.values[0] as u32);
            let concerned = match record.kind {
                Kind::Fork if self.admits(other) => {
                    self.admit(pid);
                    [pid, other]
                }
                Kind::Fork if !self.admits(pid) => {
                    strangers.push(pid);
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
        strangers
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
        let (mut screen, mut passed) = (Screen::default(), Vec::new());
        screen.admit(10);
        let batch = [
            record(Kind::Sample, 20, 0, &[], &[5]),
            record(Kind::Fork, 11, 10, &[], &[]),
            record(Kind::Fork, 21, 20, &[], &[]),
            record(Kind::Sample, 11, 0, &[u64::MAX, u64::MAX], &[6, 7]),
            record(Kind::Sample, 21, 0, &[], &[5]),
            record(Kind::Waking, 20, 10, &[], &[5]),
        ];
        assert_eq!(screen.pass(&batch.concat(), false, &mut passed), [21]);
        assert_eq!(
            passed,
            [batch[1].clone(), record(Kind::Sample, 11, 0, &[0, 0], &[6, 7])].concat()
        );
    }
}
