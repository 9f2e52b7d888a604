//! Samples of context switches, which wait for the next settlement to learn their weight.
//!
//! No sampling event fires in a thread from the moment it begins to leave its CPU until it is back on
//! one, but the kernel charges it from its wake-up on. That shows as a shortfall against its CPU clock.

use perftap_format::Sample;
use perftap_stacks::{RawSample, Recorder};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct SwitchSamples(FxHashMap<u32, Vec<Sample>>);

impl SwitchSamples {
    /// Unwinds it now, while the process's mappings are those of its time.
    pub(super) fn add(
        &mut self,
        (pid, tid): (u32, u32),
        time: u64,
        raw: &RawSample,
        recorder: &mut Recorder<impl std::io::Write>,
    ) {
        let Some(thread) = recorder.thread(pid, tid, time) else { return };
        let (time, stack) = (recorder.relative(time), recorder.stack(pid, raw));
        let &RawSample { weight, cpu, .. } = raw;
        self.0.entry(pid).or_default().push(Sample { time, thread, stack, weight, cpu });
    }

    /// Shares a CPU time among a process's samples.
    pub(super) fn charge(&mut self, pid: u32, cpu_time: u64) {
        let Some(samples) = self.0.get_mut(&pid) else { return };
        let part = cpu_time / samples.len() as u64;
        samples.iter_mut().for_each(|sample| sample.weight += part);
    }

    /// Takes out those that have a weight, and drops the rest.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = Sample> {
        self.0.drain().flat_map(|(_, samples)| samples).filter(|sample| sample.weight > 0)
    }
}
