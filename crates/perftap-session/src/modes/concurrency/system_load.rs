//! What else decides how much CPU the targets get: other processes, and quotas.

use std::collections::BTreeSet;
use std::ops::Range;

use perftap_format::{CoreUse, Nanos, SegmentBuilder, Throttling};
use perftap_proc::counters::KernelStat;
use perftap_proc::targets::{Membership, Quota};
use rustc_hash::FxHashMap;
use rustix::process::Pid;
use rustix::thread::sched_getaffinity;

#[derive(Default)]
pub(super) struct SystemLoad {
    /// When the figures below were read.
    read: Nanos,
    idle: FxHashMap<u32, Nanos>,
    throttled: FxHashMap<Quota, Nanos>,
    /// The CPUs that the targets have run on. A thread's affinity may differ from the main
    /// thread's.
    cpus_seen: Vec<bool>,
    cgroups: FxHashMap<u32, Membership>,
}

impl SystemLoad {
    pub(super) fn note_cpu(&mut self, cpu: u32) {
        self.cpus_seen.resize(self.cpus_seen.len().max(cpu as usize + 1), false);
        self.cpus_seen[cpu as usize] = true;
    }

    /// Writes the figures of the time since the last call, if collection `was_on`.
    pub(super) fn account(
        &mut self,
        pids: &[u32],
        was_on: bool,
        now: Nanos,
        writer: &mut SegmentBuilder,
    ) {
        let period = std::mem::replace(&mut self.read, now)..now;
        let (before, throttled) =
            (std::mem::replace(&mut self.idle, idle_times()), self.throttled_since());
        self.find_quotas(pids);
        if !was_on || before.is_empty() || period.is_empty() {
            return;
        }
        let Range { start, end } = period;
        let cpus = self.cpus_of(pids);
        let idle = cpus
            .iter()
            .filter_map(|cpu| Some(self.idle.get(cpu)?.saturating_sub(*before.get(cpu)?)));
        writer.add(CoreUse { start, end, cores: cpus.len() as u32, idle: idle.sum() });
        for (Quota { cgroup, millicores, .. }, throttled) in throttled {
            writer.add(Throttling { start, end, cgroup, millicores, throttled });
        }
    }

    fn cpus_of(&self, pids: &[u32]) -> BTreeSet<u32> {
        let allowed: Vec<_> = pids
            .iter()
            .filter_map(|&pid| sched_getaffinity(Pid::from_raw(pid as i32)).ok())
            .collect();
        let is_usable = |&cpu: &u32| {
            self.cpus_seen.get(cpu as usize) == Some(&true)
                || (cpu as usize) < rustix::thread::CpuSet::MAX_CPU
                    && allowed.iter().any(|mask| mask.is_set(cpu as usize))
        };
        self.idle.keys().copied().filter(is_usable).collect()
    }

    fn throttled_since(&mut self) -> Vec<(Quota, Nanos)> {
        let mut growth = Vec::new();
        // A cgroup that has been removed is forgotten.
        self.throttled.retain(|quota, total| {
            let Some(now) = quota.throttled() else { return false };
            growth.extend((now > *total).then(|| (quota.clone(), now - *total)));
            *total = now;
            true
        });
        growth
    }

    fn find_quotas(&mut self, pids: &[u32]) {
        let mut before = std::mem::take(&mut self.cgroups);
        self.cgroups = pids.iter().filter_map(|pid| before.remove_entry(pid)).collect();
        for &pid in pids {
            if self.cgroups.contains_key(&pid) {
                continue;
            }
            let Some(cgroups) = Membership::of(pid) else { continue };
            if self.cgroups.values().all(|known| *known != cgroups) {
                for quota in Quota::above(&cgroups) {
                    let total = quota.throttled().unwrap_or_default();
                    self.throttled.entry(quota).or_insert(total);
                }
            }
            self.cgroups.insert(pid, cgroups);
        }
    }
}

/// Each CPU's time idle and waiting for I/O.
fn idle_times() -> FxHashMap<u32, Nanos> {
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second().max(1);
    KernelStat::read().cpus.iter().map(|it| (it.cpu, (it.idle + it.iowait) * tick)).collect()
}
