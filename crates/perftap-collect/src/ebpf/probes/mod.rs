//! The privileged half of the eBPF tier: it owns the maps, the programs and the events, and reads
//! nothing of a target's.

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
use maps::{IS_ESTRANGED, Loader, Maps, PROCESS_SIZE, Shared};
use perftap_sys::bpf::Program;
use rings::{RingSizes, Rings};
use rustc_hash::FxHashSet;
use trigger::Trigger;
use wakeups::WakeupSampler;

use super::{Counts, MOST_PROCESSES, Order, Port, Tally, Wish, awaited};
use crate::denial::{self, Wanted};
use crate::proc::{self, Credentials};

/// Each program that follows the targets' lives, and its tracepoint.
const TRACKERS: [(&str, &str); 5] = [
    ("on_fork", "sched_process_fork"),
    ("on_exec", "sched_process_exec"),
    ("on_rename", "task_rename"),
    ("on_exit", "sched_process_exit"),
    ("on_maple_write", "ma_write"),
];

/// The compiled programs, whose records only a perftap with the same ones can read.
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
    /// How often the kernel has not run the trackers.
    skipped: u64,
    is_on: bool,
    paused: FxHashSet<(u32, u32)>,
    awaited: FxHashSet<String>,
    notices: Vec<String>,
}

impl Probes {
    /// Loads the programs. This is where an account or a kernel that cannot is refused.
    pub fn new(wish: &Wish) -> Result<Self> {
        Self::load(wish, &Loader::new(false)?, 256 << 20)
    }

    /// Loads them for another account. They then name no outside waker, and drop a process whose
    /// credentials are no longer those given to [`follow_as`](Self::follow_as).
    pub fn to_lend(wish: &Wish) -> Result<Self> {
        Self::load(wish, &Loader::new(true)?, 32 << 20)
    }

    fn load(wish: &Wish, loader: &Loader, most_waiting: usize) -> Result<Self> {
        let maps = Maps::new(RingSizes::new(wish))?;
        let trackers = TRACKERS.into_iter().map(|(name, tracepoint)| {
            let program = loader.load(&maps, name, loader.tracepoint(tracepoint)?, &[])?;
            let link = program.attach().with_context(|| format!("the kernel cannot run {name}"))?;
            Ok((program, link))
        });
        let period = wish.event.as_ref().and_then(|event| event.sample_time());
        let mut probes = Self {
            trackers: trackers.collect::<Result<_>>()?,
            trigger: wish.event.as_ref().map(|it| Trigger::new(it, loader, &maps)).transpose()?,
            wakeups: period.map(|it| WakeupSampler::new(it, loader, &maps)).transpose()?,
            hooks: SchedulerHooks::new(wish.hooks, loader, &maps)?,
            rings: Rings::new(&maps, most_waiting)?,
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
    pub fn pinned_memory(wish: &Wish) -> usize {
        let sizes = RingSizes::new(wish);
        sizes.shared + sizes.per_cpu * proc::online_cpus().len()
    }

    fn sample_online_cpus(&mut self) -> Result<()> {
        let Some(trigger) = &mut self.trigger else { return Ok(()) };
        let cpus = proc::online_cpus();
        self.rings.add_cpus(&cpus, &self.maps).context("cannot make the ring buffers")?;
        match trigger {
            Trigger::PerCpu(events) => events.set_cpus(&cpus, self.is_on),
            Trigger::Calls(..) | Trigger::Tracepoint(..) => Ok(()),
        }
    }

    /// Has the programs report a process, and whatever it starts, while they have these credentials.
    pub fn follow_as(&mut self, pid: u32, credentials: &Credentials) -> Result<()> {
        let known = self.maps.processes.get(&pid.to_ne_bytes()).unwrap_or_default();
        if btf::word(&known, IS_ESTRANGED) == Some(1) {
            self.order(Order::Unfollow(pid));
        }
        let ids = [credentials.uids, credentials.gids].concat();
        let mut process = vec![0; PROCESS_SIZE - 32];
        process.extend(ids.into_iter().flat_map(u32::to_ne_bytes));
        process.extend(credentials.capabilities.to_ne_bytes());
        self.maps.processes.set_if_absent(&pid.to_ne_bytes(), &process).with_context(|| {
            format!("a session can follow {MOST_PROCESSES} processes; start another for the rest")
        })
    }

    fn switch(&mut self, paused: Option<Vec<(u32, u32)>>) -> io::Result<()> {
        let on = paused.is_some();
        if let Some(paused) = paused.map(FxHashSet::from_iter) {
            let key = |&(pid, tid): &(u32, u32)| [pid, tid].map(u32::to_ne_bytes).concat();
            self.paused.difference(&paused).for_each(|task| self.maps.paused.remove(&key(task)));
            for task in paused.difference(&self.paused) {
                // Past the map's size, it is left to the session to drop the samples.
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

    fn await_start(&mut self, name: String, number: Option<u32>) {
        let mut key = name.clone().into_bytes();
        key.resize(awaited::NAME_SIZE, 0);
        if let Some(number) = number {
            // What does not fit is found by the session's polling.
            self.maps.awaited.set(&key, &number.to_ne_bytes()).ok();
            self.awaited.insert(name);
        } else {
            self.maps.awaited.remove(&key);
            self.awaited.remove(&name);
        }
        self.maps.set(Shared::HasAwaited, !self.awaited.is_empty());
    }
}

impl Port for Probes {
    fn follow(&mut self, pid: u32) -> Result<()> {
        // The programs would sample any process, but one whose mappings are secret is not ours to see.
        if let Err(error) = File::open(format!("/proc/{pid}/maps")) {
            ensure!(proc::stat(pid).is_some(), "it has exited");
            return Err(anyhow!(denial::explain(&error, Wanted::Process(pid))));
        }
        self.follow_as(pid, &Credentials::default())
    }

    // Where a layout or a table does not fit, stacks are copied.
    fn order(&mut self, order: Order) {
        match order {
            Order::Unfollow(pid) => {
                self.maps.processes.remove(&pid.to_ne_bytes());
                self.maps.layouts.remove(&pid.to_ne_bytes());
            }
            Order::Switch(paused) => {
                if let Err(error) = self.switch(paused) {
                    self.notices =
                        vec![format!("The kernel would not switch the sampling event: {error}.")];
                }
            }
            Order::FindGoroutines => self.maps.set(Shared::HasGo, true),
            Order::Survey(pid) => self.hooks.iter().for_each(|hooks| hooks.survey(pid)),
            Order::Layout { pid, layout } if self.counts(pid).is_some() => {
                self.maps.layouts.set(&pid.to_ne_bytes(), &layout).ok();
            }
            Order::Layout { .. } => {}
            Order::Table { number, piece, table } => {
                let key = [number, piece].map(u64::to_ne_bytes).concat();
                match table {
                    Some(table) => drop(self.maps.tables.set(&key, &table)),
                    None => self.maps.tables.remove(&key),
                }
            }
            Order::Await { name, number } => self.await_start(name, number),
        }
    }

    fn counts(&mut self, pid: u32) -> Option<Counts> {
        let process = self.maps.processes.get(&pid.to_ne_bytes())?;
        Some(Counts { changes: btf::word(&process, 0)?, lost_samples: btf::word(&process, 1)? })
    }

    fn take(&mut self, records: &mut Vec<u8>, thoroughly: bool) -> Result<Tally> {
        let until = self.rings.take(records);
        if thoroughly && let Err(error) = self.sample_online_cpus() {
            self.notices.push(format!("A CPU that came online is not sampled: {error:#}."));
        }
        if let Some(Trigger::PerCpu(events)) = &mut self.trigger
            && self.maps.is_set(Shared::WantsIrregular)
            && let Err(error) = events.make_irregular(self.is_on)
        {
            self.notices.push(format!(
                "Short bursts between sleeps may be misjudged, since the timer stays periodic: {error:#}."
            ));
        }
        let has = |counter| self.maps.take(counter) > 0;
        let mut lost_track = has(Shared::LostReports);
        if thoroughly {
            let skipped = self.trackers.iter().filter_map(|it| it.0.skipped().ok()).sum();
            lost_track |= std::mem::replace(&mut self.skipped, skipped) != skipped;
        }
        Ok(Tally {
            until,
            lost_samples: has(Shared::LostSamples),
            lost_track,
            unfollowed: has(Shared::Unfollowed),
            was_blind: has(Shared::IsBlind),
            lost_transfers: has(Shared::LostTransfers),
            notices: std::mem::take(&mut self.notices),
        })
    }

    fn catches_starts(&self) -> bool {
        true
    }
}
