//! The processes that the kernel follows, and which of their threads are on.

use std::fs::File;

use anyhow::{Context, Result, anyhow, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::btf::word;
use super::kernel::{Kernel, MOST_PROCESSES, PROCESS_SIZE, Shared};
use crate::denial::{self, Wanted};
use crate::{IsOn, proc};

#[derive(Default)]
struct Target {
    threads: FxHashSet<u32>,
    /// The kernel's count when it was last read.
    lost_samples: u32,
}

#[derive(Default)]
pub(super) struct Targets {
    followed: FxHashMap<u32, Target>,
    /// Pids with a tid, or with 0 for the whole process.
    paused: FxHashSet<(u32, u32)>,
}

impl Targets {
    pub(super) fn attach(&mut self, pid: u32, kernel: &Kernel) -> Result<()> {
        // The programs would sample any process, but one whose mappings are secret is not ours to see.
        if let Err(error) = File::open(format!("/proc/{pid}/maps")) {
            ensure!(proc::stat(pid).is_some(), "it has exited");
            return Err(anyhow!(denial::explain(&error, Wanted::Process(pid))));
        }
        kernel.processes.set_if_absent(&pid.to_ne_bytes(), &[0; PROCESS_SIZE]).with_context(
            || {
                format!(
                    "a session can follow {MOST_PROCESSES} processes; start another for the rest"
                )
            },
        )?;
        self.followed.entry(pid).or_default().threads.extend(proc::tasks(pid));
        Ok(())
    }

    pub(super) fn detach(&mut self, pid: u32, kernel: &Kernel) {
        self.followed.remove(&pid);
        kernel.processes.remove(&pid.to_ne_bytes());
        kernel.layouts.remove(&pid.to_ne_bytes());
    }

    pub(super) fn contains(&self, pid: u32) -> bool {
        self.followed.contains_key(&pid)
    }

    pub(super) fn add_thread(&mut self, pid: u32, tid: u32) {
        self.followed.entry(pid).or_default().threads.insert(tid);
    }

    pub(super) fn remove_thread(&mut self, pid: u32, tid: u32) {
        self.followed.get_mut(&pid).map(|target| target.threads.remove(&tid));
    }

    /// After an exec, the process's only thread has its pid.
    pub(super) fn exec(&mut self, pid: u32) {
        self.followed.entry(pid).or_default().threads = FxHashSet::from_iter([pid]);
    }

    /// Tells the kernel which are off, and returns whether any is on.
    pub(super) fn switch(&mut self, is_on: IsOn, awaits_more: bool, kernel: &Kernel) -> bool {
        if !awaits_more && !self.followed.keys().any(|&pid| is_on(pid, 0)) {
            kernel.set(Shared::IsOn, false);
            return false;
        }
        let mut paused = FxHashSet::default();
        for (&pid, target) in &self.followed {
            match is_on(pid, 0) {
                true => paused.extend(
                    target.threads.iter().filter(|&&tid| !is_on(pid, tid)).map(|&tid| (pid, tid)),
                ),
                false => drop(paused.insert((pid, 0))),
            }
        }
        let key = |&(pid, tid): &(u32, u32)| [pid, tid].map(u32::to_ne_bytes).concat();
        self.paused.difference(&paused).for_each(|task| kernel.paused.remove(&key(task)));
        for task in paused.difference(&self.paused) {
            // Past the map's size, it is left to the session to drop the samples.
            kernel.paused.set(&key(task), &[0]).ok();
        }
        self.paused = paused;
        kernel.set(Shared::HasPaused, !self.paused.is_empty());
        kernel.set(Shared::IsOn, true);
        true
    }

    /// How many samples each process has lost since the last call.
    pub(super) fn take_lost(&mut self, kernel: &Kernel) -> Vec<(u32, u32)> {
        let lost = self.followed.iter_mut().filter_map(|(&pid, target)| {
            let count = word(&kernel.processes.get(&pid.to_ne_bytes())?, 1)?;
            Some((pid, count.wrapping_sub(std::mem::replace(&mut target.lost_samples, count))))
        });
        lost.filter(|&(_, count)| count > 0).collect()
    }
}

/// How often a followed process's executable memory has changed.
pub(super) fn changes(pid: u32, kernel: &Kernel) -> Option<u32> {
    word(&kernel.processes.get(&pid.to_ne_bytes())?, 0)
}
