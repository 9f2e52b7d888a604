//! The privileged half of the eBPF collector. It owns the maps, programs and perf events, and never
//! reads a target's files or memory.

mod btf;
mod cpu_events;
mod hooks;
mod maps;
mod object;
mod periods;
mod rings;
mod trigger;
mod wakeups;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow, ensure};
use hooks::SchedulerHooks;
use maps::{CREDS_CHANGED, Loader, Maps, PROCESS_SIZE, Shared};
use perftap_proc as proc;
use perftap_proc::Credentials;
use perftap_sys::bpf::Program;
use rings::{RingSizes, Rings};
use rustc_hash::FxHashSet;
use trigger::Trigger;
use wakeups::WakeupSampler;

use super::{Counts, MAX_PROCESSES, PollStats, ProbeCommand, ProbeConfig, ProbeControl, awaited};
use crate::denial::{self, EventScope};

/// The programs that track forks, execs, renames, exits and mappings, with their tracepoints.
const TRACKERS: [(&str, &str); 5] = [
    ("on_fork", "sched_process_fork"),
    ("on_exec", "sched_process_exec"),
    ("on_rename", "task_rename"),
    ("on_exit", "sched_process_exit"),
    ("on_maple_write", "ma_write"),
];

/// The compiled eBPF object. Only a perftap with the same object can read its records.
pub fn programs() -> &'static [u8] {
    object::BYTES
}

/// One session's programs in the kernel. Dropping it unloads them.
pub struct Probes {
    trigger: Option<Trigger>,
    wakeups: Option<WakeupSampler>,
    hooks: Option<SchedulerHooks>,
    rings: Rings,
    trackers: Vec<(Program, OwnedFd)>,
    maps: Maps,
    /// How often the kernel has skipped a tracking program (its recursion misses).
    skipped: u64,
    is_on: bool,
    paused: FxHashSet<(u32, u32)>,
    awaited: FxHashSet<String>,
    notices: Vec<String>,
}

impl Probes {
    /// Loads the programs. Fails if this user or this kernel cannot run them.
    pub fn new(config: &ProbeConfig) -> Result<Self> {
        Self::load(config, &Loader::new(false)?, 256 << 20)
    }

    /// Loads the programs on behalf of another user. They then do not name wakers outside the
    /// targets, and drop a process whose credentials differ from those given to
    /// [`follow_as`](Self::follow_as).
    pub fn for_service(config: &ProbeConfig) -> Result<Self> {
        Self::load(config, &Loader::new(true)?, 32 << 20)
    }

    fn load(config: &ProbeConfig, loader: &Loader, max_backlog: usize) -> Result<Self> {
        let maps = Maps::new(RingSizes::new(config))?;
        let trackers = TRACKERS.into_iter().map(|(name, tracepoint)| {
            let program = loader.load(&maps, name, loader.tracepoint(tracepoint)?, &[])?;
            let link = program.attach().with_context(|| format!("the kernel cannot run {name}"))?;
            Ok((program, link))
        });
        let period = config.event.as_ref().and_then(|event| event.sample_time());
        let mut probes = Self {
            trackers: trackers.collect::<Result<_>>()?,
            trigger: config.event.as_ref().map(|it| Trigger::new(it, loader, &maps)).transpose()?,
            wakeups: period.map(|it| WakeupSampler::new(it, loader, &maps)).transpose()?,
            hooks: SchedulerHooks::new(config.hooks, loader, &maps)?,
            rings: Rings::new(&maps, max_backlog)?,
            maps,
            skipped: 0,
            is_on: false,
            paused: FxHashSet::default(),
            awaited: FxHashSet::default(),
            notices: Vec::new(),
        };
        probes.sample_online_cpus().map(|()| probes)
    }

    /// How many bytes of kernel memory the ring buffers of such a session pin.
    pub fn pinned_memory(config: &ProbeConfig) -> usize {
        let sizes = RingSizes::new(config);
        sizes.shared + sizes.per_cpu * proc::online_cpus().len()
    }

    fn sample_online_cpus(&mut self) -> Result<()> {
        let Some(trigger) = &mut self.trigger else { return Ok(()) };
        let cpus = proc::online_cpus();
        self.rings.add_cpus(&cpus, &self.maps).context("cannot make the ring buffers")?;
        match trigger {
            Trigger::PerCpu(events) => events.set_cpus(&cpus, self.is_on),
            Trigger::Syscalls(..) | Trigger::Tracepoint(..) => Ok(()),
        }
    }

    /// Reports a process and its future threads and children, for as long as they have these
    /// credentials.
    pub fn follow_as(&mut self, pid: u32, credentials: &Credentials) -> Result<()> {
        let known = self.maps.processes.get(&pid.to_ne_bytes()).unwrap_or_default();
        if btf::word(&known, CREDS_CHANGED) == Some(1) {
            self.execute(ProbeCommand::Unfollow(pid));
        }
        let ids = [credentials.uids, credentials.gids].concat();
        let mut process = vec![0; PROCESS_SIZE - 32];
        process.extend(ids.into_iter().flat_map(u32::to_ne_bytes));
        process.extend(credentials.capabilities.to_ne_bytes());
        self.maps.processes.set_if_absent(&pid.to_ne_bytes(), &process).with_context(|| {
            format!("a session can follow {MAX_PROCESSES} processes; start another for the rest")
        })
    }

    fn set_paused(&mut self, paused: Option<Vec<(u32, u32)>>) -> io::Result<()> {
        let on = paused.is_some();
        if let Some(paused) = paused.map(FxHashSet::from_iter) {
            let key = |&(pid, tid): &(u32, u32)| [pid, tid].map(u32::to_ne_bytes).concat();
            self.paused.difference(&paused).for_each(|task| self.maps.paused.remove(&key(task)));
            for task in paused.difference(&self.paused) {
                // If the map is full, the session drops the samples instead.
                self.maps.paused.set(&key(task), &[0]).ok();
            }
            self.maps.set(Shared::HasPaused, !paused.is_empty());
            self.paused = paused;
        }
        self.maps.set(Shared::IsOn, on);
        if std::mem::replace(&mut self.is_on, on) != on {
            self.hooks.iter_mut().try_for_each(|hooks| hooks.set_enabled(on))?;
            self.wakeups.iter_mut().try_for_each(|wakeups| wakeups.set_enabled(on))?;
            self.trigger.iter_mut().try_for_each(|trigger| trigger.set_enabled(on))?;
        }
        Ok(())
    }

    fn await_exec(&mut self, name: String, number: Option<u32>) {
        let mut key = name.clone().into_bytes();
        key.resize(awaited::NAME_SIZE, 0);
        if let Some(number) = number {
            // If the map is full, the session's polling finds the process instead.
            self.maps.awaited.set(&key, &number.to_ne_bytes()).ok();
            self.awaited.insert(name);
        } else {
            self.maps.awaited.remove(&key);
            self.awaited.remove(&name);
        }
        self.maps.set(Shared::HasAwaited, !self.awaited.is_empty());
    }
}

impl ProbeControl for Probes {
    fn follow(&mut self, pid: u32) -> Result<()> {
        // The programs can sample any process, so require permission to read its `maps`.
        if let Err(error) = File::open(format!("/proc/{pid}/maps")) {
            ensure!(proc::stat(pid).is_some(), "it has exited");
            return Err(anyhow!(denial::explain(&error, EventScope::Process(pid))));
        }
        self.follow_as(pid, &Credentials::default())
    }

    // If a layout or a table does not fit into its map, stacks are copied instead.
    fn execute(&mut self, command: ProbeCommand) {
        match command {
            ProbeCommand::Unfollow(pid) => {
                self.maps.processes.remove(&pid.to_ne_bytes());
                self.maps.layouts.remove(&pid.to_ne_bytes());
            }
            ProbeCommand::SetPaused(paused) => {
                if let Err(error) = self.set_paused(paused) {
                    self.notices = vec![format!(
                        "The kernel could not enable or disable the sampling event: {error}."
                    )];
                }
            }
            ProbeCommand::FindGoroutines => self.maps.set(Shared::HasGo, true),
            ProbeCommand::SnapshotThreads(pid) => {
                self.hooks.iter().for_each(|hooks| hooks.snapshot_threads(pid))
            }
            ProbeCommand::Layout { pid, layout } if self.counts(pid).is_some() => {
                self.maps.layouts.set(&pid.to_ne_bytes(), &layout).ok();
            }
            ProbeCommand::Layout { .. } => {}
            ProbeCommand::Table { number, chunk, table } => {
                let key = [number, chunk].map(u64::to_ne_bytes).concat();
                match table {
                    Some(table) => drop(self.maps.tables.set(&key, &table)),
                    None => self.maps.tables.remove(&key),
                }
            }
            ProbeCommand::AwaitExec { name, number } => self.await_exec(name, number),
        }
    }

    fn counts(&mut self, pid: u32) -> Option<Counts> {
        let process = self.maps.processes.get(&pid.to_ne_bytes())?;
        Some(Counts { changes: btf::word(&process, 0)?, lost_samples: btf::word(&process, 1)? })
    }

    fn take(&mut self, records: &mut Vec<u8>, check_all: bool) -> Result<PollStats> {
        let until = self.rings.take(records);
        if check_all && let Err(error) = self.sample_online_cpus() {
            self.notices.push(format!("A CPU that came online is not sampled: {error:#}."));
        }
        if let Some(Trigger::PerCpu(events)) = &mut self.trigger
            && self.maps.is_set(Shared::WantsIrregular)
            && let Err(error) = events.make_irregular(self.is_on)
        {
            self.notices.push(format!(
                "Short bursts between sleeps may be misjudged, since the timer stays periodic: \
                 {error:#}."
            ));
        }
        let has = |counter| self.maps.take(counter) > 0;
        let mut lost_track = has(Shared::LostReports);
        if check_all {
            let skipped = self.trackers.iter().filter_map(|it| it.0.skipped().ok()).sum();
            lost_track |= std::mem::replace(&mut self.skipped, skipped) != skipped;
        }
        Ok(PollStats {
            until,
            lost_samples: has(Shared::LostSamples),
            lost_track,
            unfollowed: has(Shared::Unfollowed),
            lost_sched_records: has(Shared::SchedLost),
            lost_transfers: has(Shared::LostTransfers),
            notices: std::mem::take(&mut self.notices),
        })
    }

    fn can_await_execs(&self) -> bool {
        true
    }
}
