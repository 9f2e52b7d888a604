//! The privileged half of the eBPF collector. It owns the maps, programs and perf events, and never
//! reads a target's files or memory.

mod config;
mod cpu_events;
mod maps;
mod min_btf;
mod object;
mod periods;
mod rings;
#[cfg(test)]
mod tests;
mod tracepoints;
mod trigger;
mod unwind_tables;
mod windows;

use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, ensure};
use maps::Maps;
use perftap_proc as proc;
use perftap_proc::Credentials;
use perftap_stacks::FrameChain;
use perftap_sys::log::LogError;
use perftap_sys::{bpf, clock};
use rings::{RingSizes, Rings};
use rustc_hash::FxHashSet;
use tracepoints::{TRACKERS, Tracepoints};
use tracing::debug;
use trigger::Trigger;
use unwind_tables::UnwindTables;
use windows::{OmittedEvents, WindowSchedule};
use zerocopy::{FromZeros, TryFromBytes};

use self::object::Object;
pub use self::object::programs;
use super::abi::{self, Counters, Layout, MAX_PROCESSES, Name, Process, Table, TableKey, ThreadId};
use super::control::{PollStats, ProbeCommand, ProbeConfig, ProbeControl, ProcessCounters};
use super::{frame_chain, records};
use crate::Hooks;
use crate::denial::{self, EventScope};

/// One session's programs in the kernel. Dropping it unloads them.
pub struct Probes {
    trigger: Option<Trigger>,
    /// The tracepoint programs that are attached only while collection is enabled.
    hooks: Tracepoints,
    transfer_hooks: Tracepoints,
    /// `None` if those stay attached like the others.
    windows: Option<WindowSchedule>,
    /// See [`PollStats::transfer_windows`].
    window_changes: Vec<(u64, bool)>,
    has_summed: bool,
    rings: Rings,
    _trackers: Tracepoints,
    object: Object,
    maps: Maps,
    tables: UnwindTables,
    /// As of the last poll.
    counters: Counters,
    /// How often the kernel has skipped a tracking program.
    recursion_misses: u64,
    has_event: bool,
    follows_all: bool,
    is_on: bool,
    paused: FxHashSet<(u32, u32)>,
    awaited: FxHashSet<String>,
    notices: Vec<String>,
}

impl Probes {
    /// Loads the programs. Fails if this user or this kernel cannot run them.
    pub fn new(config: &ProbeConfig) -> Result<Self> {
        Self::load(config, false, 256 << 20)
    }

    /// Loads the programs on behalf of another user. They then do not name wakers outside the
    /// targets, and drop a process whose credentials differ from those given to
    /// [`follow_as`](Self::follow_as).
    pub fn for_service(config: &ProbeConfig) -> Result<Self> {
        Self::load(config, true, 32 << 20)
    }

    fn load(config: &ProbeConfig, via_service: bool, max_backlog: usize) -> Result<Self> {
        let ring_sizes = RingSizes::new(config);
        let mut object = config::load(config, ring_sizes, via_service)?;
        let mut trackers = Tracepoints::new(TRACKERS.to_vec());
        trackers.set_attached(true, &mut object)?;
        let mut probes = Self {
            trigger: config
                .event
                .as_ref()
                .map_or(Ok(None), |it| Trigger::new(it, config.samples_idle(), &object))?,
            hooks: Tracepoints::new(tracepoints::while_enabled(config)),
            transfer_hooks: Tracepoints::new(tracepoints::on_transfers(config)),
            windows: (config.hooks == Hooks::Waits && !config.scope.all_io)
                .then(|| WindowSchedule::new(!config.scope.all_switches)),
            window_changes: Vec::new(),
            has_summed: false,
            rings: Rings::new(&mut object, ring_sizes, max_backlog)?,
            _trackers: trackers,
            maps: Maps::new(&mut object)?,
            tables: UnwindTables::new(&mut object)?,
            object,
            counters: Counters::new_zeroed(),
            recursion_misses: 0,
            has_event: config.event.is_some(),
            follows_all: config.scope.follows_all,
            is_on: false,
            paused: FxHashSet::default(),
            awaited: FxHashSet::default(),
            notices: Vec::new(),
        };
        probes.object.close_other_maps();
        if probes.follows_all {
            // The programs add those that start from now on.
            for pid in proc::pids().into_iter().chain(config.samples_idle().then_some(0)) {
                probes.follow_as(pid, &Credentials::default())?;
            }
        }
        probes.sample_online_cpus().map(|()| probes)
    }

    /// How many bytes of kernel memory the ring buffers of such a session pin.
    pub fn pinned_memory(config: &ProbeConfig) -> usize {
        let sizes = RingSizes::new(config);
        sizes.shared + sizes.per_cpu * proc::online_cpus().len()
    }

    fn sample_online_cpus(&mut self) -> Result<()> {
        if !self.has_event {
            return Ok(());
        }
        let cpus = proc::online_cpus();
        self.rings.add_cpus(&cpus).context("cannot make the ring buffers")?;
        match &mut self.trigger {
            Some(Trigger::PerCpu(events)) => events.set_cpus(&cpus, self.is_on),
            Some(Trigger::Tracepoint(..)) | None => Ok(()),
        }
    }

    /// Reports a process and its future threads and children, for as long as they have these
    /// credentials.
    pub fn follow_as(&mut self, pid: u32, credentials: &Credentials) -> Result<()> {
        if self.maps.processes.get(&pid).is_some_and(|known| known.creds_changed != 0) {
            self.execute(ProbeCommand::Unfollow(pid));
        }
        self.end_summing()?;
        let &Credentials { uids, gids, capabilities, .. } = credentials;
        let credentials = abi::Credentials { uids, gids, capabilities };
        let process = Process { credentials, ..Process::new_zeroed() };
        self.maps.processes.insert_if_absent(&pid, &process).with_context(|| {
            format!("a session can follow {MAX_PROCESSES} processes; start another for the rest")
        })
    }

    fn set_paused(&mut self, paused: Option<Vec<(u32, u32)>>) -> Result<()> {
        let on = paused.is_some();
        if let Some(paused) = paused.map(FxHashSet::from_iter) {
            for &(pid, tid) in self.paused.difference(&paused) {
                self.maps.paused.remove(&ThreadId { pid, tid });
            }
            for &(pid, tid) in paused.difference(&self.paused) {
                // If the map is full, the session drops the samples instead.
                self.maps.paused.insert(&ThreadId { pid, tid }, &0).ok();
            }
            if self.paused != paused {
                self.end_summing()?;
            }
            self.paused = paused;
            self.maps.controls.update(|it| it.has_paused = !self.paused.is_empty())?;
        }
        self.maps.controls.update(|it| it.is_on = on)?;
        if std::mem::replace(&mut self.is_on, on) != on {
            self.reset_windows()?;
            // The next poll detaches them.
            if on {
                self.set_hooks_attached(true)?;
            }
            self.trigger.iter_mut().try_for_each(|trigger| trigger.set_enabled(on))?;
        }
        Ok(())
    }

    fn set_hooks_attached(&mut self, on: bool) -> Result<()> {
        self.transfer_hooks.set_attached(on, &mut self.object)?;
        self.hooks.set_attached(on, &mut self.object)
    }

    fn open_or_close_window(&mut self) -> Result<()> {
        let windows = self.windows.as_mut().filter(|_| self.is_on);
        let was_summing = windows.as_ref().is_some_and(|it| it.is_summing());
        let Some(omitted) = windows.and_then(|it| it.poll(clock::now())) else { return Ok(()) };
        if was_summing {
            // The gap's reads and writes are estimated from its switches.
            self.read_sums();
        }
        let (opens, before) = (omitted == OmittedEvents::Nothing, clock::now());
        self.set_summing(omitted == OmittedEvents::CallsAndShortWaits)?;
        self.transfer_hooks.set_attached(opens, &mut self.object)?;
        // Both hooks are attached throughout the window.
        self.window_changes.push((if opens { clock::now() } else { before }, opens));
        Ok(())
    }

    fn reset_windows(&mut self) -> Result<()> {
        if self.windows.as_mut().is_some_and(WindowSchedule::reset) {
            self.set_summing(false)?;
            if self.is_on {
                self.transfer_hooks.set_attached(true, &mut self.object)?;
            }
            self.window_changes.push((clock::now(), true));
        }
        Ok(())
    }

    /// For when the session may have missed the start of a thread's sums, or a site.
    fn end_summing(&mut self) -> Result<()> {
        if self.windows.as_ref().is_some_and(WindowSchedule::is_summing) {
            self.reset_windows()
        } else {
            Ok(())
        }
    }

    fn set_summing(&mut self, on: bool) -> Result<()> {
        self.has_summed |= on;
        self.maps
            .controls
            .update(|it| (it.is_summing, it.sum_epoch) = (on, it.sum_epoch + u32::from(on)))
    }

    fn read_sums(&mut self) {
        if let Ok(iterator) = self.object.fd(config::READ_SUMS) {
            bpf::run_task_iterator(iterator.as_fd(), 0)
                .ok_or_log(|error| debug!("cannot read the sums of waits: {error}"));
        }
    }

    fn await_exec(&mut self, name: String, number: Option<u32>) -> Result<()> {
        let mut key = Name::new_zeroed();
        key.bytes.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
        if let Some(number) = number {
            // If the map is full, the session's polling finds the process instead.
            self.maps.awaited.insert(&key, &number).ok();
            self.awaited.insert(name);
        } else {
            self.maps.awaited.remove(&key);
            self.awaited.remove(&name);
        }
        self.maps.controls.update(|it| it.has_awaited = !self.awaited.is_empty())
    }

    fn follow_interpreter(&mut self, pid: u32, chain: &FrameChain) -> Result<()> {
        let chain = frame_chain::encode(chain).context("the way to its frames is invalid")?;
        if self.counters(pid).is_some() {
            self.maps.frame_chains.insert(&pid, &chain)?;
        }
        self.maps.controls.update(|it| it.has_interpreter = true)
    }

    /// Fails only if the programs no longer do what the session expects. Without a layout or a
    /// table, they copy stacks instead.
    fn try_execute(&mut self, command: ProbeCommand) -> Result<()> {
        match command {
            // Its pid may have been reused by now.
            ProbeCommand::Unfollow(pid) if self.follows_all && is_running(pid) => {}
            ProbeCommand::Unfollow(pid) => {
                self.maps.processes.remove(&pid);
                self.maps.layouts.remove(&pid);
                self.maps.frame_chains.remove(&pid);
            }
            ProbeCommand::SetPaused(paused) => {
                self.set_paused(paused).context("enable or disable the sampling event")?
            }
            ProbeCommand::ReportEverySwitch => {
                self.windows.iter_mut().for_each(WindowSchedule::never_sum);
                self.end_summing().context("report every switch")?
            }
            ProbeCommand::FindGoroutines => {
                self.maps.controls.update(|it| it.has_go = true).context("look for goroutines")?
            }
            ProbeCommand::FollowInterpreter(pid, chain) => {
                self.follow_interpreter(pid, &chain).context("follow an interpreter")?
            }
            ProbeCommand::SnapshotThreads(pid) => {
                // Only concurrency mode loads it. It fails only for a process that has gone.
                if let Ok(iterator) = self.object.fd(config::SNAPSHOT_TASK) {
                    bpf::run_task_iterator(iterator.as_fd(), pid)
                        .ok_or_log(|error| debug!(pid, "cannot snapshot its threads: {error}"));
                }
            }
            ProbeCommand::Layout { pid, layout } => {
                if let Ok(layout) = Layout::try_read_from_bytes(&layout)
                    && self.counters(pid).is_some()
                {
                    // Without a layout or a table, stacks are copied and unwound in user space.
                    self.maps
                        .layouts
                        .insert(&pid, &layout)
                        .ok_or_log(|error| debug!(pid, "cannot store its layout: {error}"));
                }
            }
            ProbeCommand::LoadTable { file_id, chunk, table } => {
                if let Ok(table) = Table::try_read_from_bytes(&table) {
                    let key = TableKey { file_id, chunk };
                    let loaded = self.tables.load(key, table, &mut self.maps.controls);
                    loaded.ok_or_log(|error| debug!("cannot load an unwind table: {error}"));
                }
            }
            ProbeCommand::UnloadTables(file_id) => self.tables.unload_file(file_id),
            ProbeCommand::AwaitExec { name, number } => {
                self.await_exec(name, number).context("watch for an exec")?
            }
        }
        Ok(())
    }
}

fn is_running(pid: u32) -> bool {
    clock::process_cpu_time(pid).is_some() && proc::stat(pid).is_some_and(|it| !it.has_exited())
}

impl ProbeControl for Probes {
    fn follow(&mut self, pid: u32) -> Result<()> {
        // The programs can sample any process, so require permission to read its `maps`.
        if let Err(error) = proc::open_maps(pid) {
            ensure!(proc::stat(pid).is_some(), "it has exited");
            return Err(anyhow!(denial::explain(&error, EventScope::Process(pid))));
        }
        self.follow_as(pid, &Credentials::default())
    }

    fn execute(&mut self, command: ProbeCommand) {
        if let Err(error) = self.try_execute(command) {
            self.notices = vec![format!("The kernel could not {error:#}.")];
        }
    }

    fn counters(&mut self, pid: u32) -> Option<ProcessCounters> {
        let Process { changes, lost_samples, .. } = self.maps.processes.get(&pid)?;
        Some(ProcessCounters { changes, lost_samples })
    }

    fn take(&mut self, records: &mut Vec<u8>, check_all: bool) -> Result<PollStats> {
        if let Err(error) = self.open_or_close_window() {
            self.notices.push(format!("Some reads and writes are not recorded: {error:#}."));
        }
        if check_all && self.has_summed && self.is_on {
            self.read_sums();
        }
        let until = self.rings.take(records);
        if !self.is_on {
            // This can wait for an RCU grace period, which must not count as time of the recording.
            self.set_hooks_attached(false)?;
        }
        if let Some(windows) = self.windows.as_mut().filter(|_| self.is_on) {
            windows.count_switches(records::count_switches(records), until);
        }
        let now = self.maps.counters.get()?;
        let before = std::mem::replace(&mut self.counters, now);
        if check_all && let Err(error) = self.sample_online_cpus() {
            self.notices.push(format!("A CPU that came online is not sampled: {error:#}."));
        }
        if let Some(Trigger::PerCpu(events)) = &mut self.trigger
            && now.needs_irregular_timer != 0
            && let Err(error) = events.make_irregular(self.is_on)
        {
            self.notices.push(format!(
                "Short bursts between sleeps may be misjudged, since the timer stays periodic: \
                 {error:#}."
            ));
        }
        if let Some(Trigger::PerCpu(events)) = &mut self.trigger
            && self.is_on
            && let Some(weight) = events.vary_period()
        {
            self.maps.controls.update(|it| it.timer_weight = weight)?;
        }
        let lost_sched_records = now.sched_losses != before.sched_losses;
        if lost_sched_records {
            self.end_summing()?;
            self.maps.controls.update(|it| it.sched_losses_seen = now.sched_losses)?;
        }
        let mut sideband_lost = now.lost_sideband != before.lost_sideband;
        if check_all {
            let misses = TRACKERS.iter().flat_map(|it| self.object.recursion_misses(it)).sum();
            sideband_lost |= std::mem::replace(&mut self.recursion_misses, misses) != misses;
        }
        Ok(PollStats {
            until,
            lost_samples: now.lost_samples != before.lost_samples,
            sideband_lost,
            unfollowed: now.unfollowed != before.unfollowed,
            lost_sched_records,
            lost_transfers: now.lost_transfers != before.lost_transfers,
            transfer_windows: std::mem::take(&mut self.window_changes),
            evicted_tables: self.tables.take_evicted(),
            notices: std::mem::take(&mut self.notices),
        })
    }

    fn can_await_execs(&self) -> bool {
        true
    }
}
