//! The collector that samples on every CPU, and keeps only its targets' records.

use std::path::Path;

use anyhow::Result;
use perftap_format::GapCause;
use perftap_proc::Access;
use perftap_proc::files::Files;
use perftap_stacks::{Event, EventKind, FrameChain};
use perftap_sys::clock;

use super::abi::{Kind, MAX_PROCESSES};
use super::control::{PollStats, ProbeCommand, ProbeConfig, ProbeControl};
use super::records::{self, Record};
use super::scheduler::Scheduler;
use super::translator::Translator;
use crate::{Collector, EventBatch, ExecMatch, Hooks, IsOn, LossFlags, Reconciliation, events};

/// What the buffer of records shrinks to after a burst.
const IDLE_CAPACITY: usize = 8 << 20;

/// Samples with per-CPU events, and unwinds in the kernel.
pub struct Sampler {
    config: ProbeConfig,
    scheduler: Option<Scheduler>,
    translator: Translator,
    records: Vec<u8>,
    /// The latest timestamp so far. Later records are clamped to it.
    latest: u64,
    failure: Option<String>,
}

impl Sampler {
    /// The collector's name in the recording.
    pub const NAME: &str = "ebpf";

    /// Reads the records of programs that were loaded with this configuration.
    pub fn new(config: ProbeConfig, control: Box<dyn ProbeControl>, access: Access) -> Self {
        let scheduler = (config.hooks != Hooks::None).then(|| Scheduler::new(access));
        Self {
            translator: Translator::new(control, config.scope.follows_all),
            config,
            scheduler,
            records: Vec::new(),
            latest: clock::now(),
            failure: None,
        }
    }

    /// Ring buffer order is causal order. So a record stamped slightly earlier than its predecessor
    /// keeps its position, and its timestamp is adjusted.
    fn translate(&mut self, files: &mut Files) -> Vec<Event> {
        let trigger = self.config.event.as_ref().map(|event| event.trigger);
        // A switch makes two events. Growing the list would copy them all.
        let mut events = Vec::with_capacity(2 * records::split(&self.records).count());
        for record in records::split(&self.records).filter_map(Record::parse) {
            self.latest = self.latest.max(record.header.time);
            let (time, pid) = (self.latest, record.header.pid);
            if record.header.kind == Kind::CredsChanged {
                // Report an exit, as perf events do on a change of credentials. The session then
                // finds the process alive, and attaches again.
                let end = |tid| Event { time, pid, tid, kind: EventKind::Exit };
                events.extend(self.translator.targets.remove(pid).into_iter().map(end));
                self.translator.control.execute(ProbeCommand::Unfollow(pid));
            }
            let mut event = self.translator.translate(&record, time, files);
            if let Some(Event { kind: EventKind::Sample(sample), .. }) = &mut event
                && trigger == Some(events::Trigger::Syscalls)
                && let Some(payload) = record.header.payload.sample()
            {
                let name = record.arch().syscall_name(payload.syscall_nr);
                sample.leaf = Some(name.unwrap_or("[unknown system call]"));
            }
            events.extend(event);
            if let Some(scheduler) = &mut self.scheduler {
                scheduler.translate(&record, time, &mut self.translator, &mut events);
            }
        }
        let used = self.records.len();
        self.records.clear();
        self.records.shrink_to(IDLE_CAPACITY.max(2 * used));
        events
    }

    fn report_losses(&mut self, stats: &PollStats, since: u64, batch: &mut EventBatch) {
        if stats.unfollowed {
            batch.notices.push(format!(
                "Some new processes are not recorded: a session can follow {MAX_PROCESSES} at a \
                 time."
            ));
        }
        if stats.lost_sched_records && self.config.hooks == Hooks::Switches {
            batch.notices.push(crate::collector::SWITCHES_LOST.into());
        }
        self.scheduler.iter_mut().for_each(|it| it.check(stats, batch));
        // The session reconciles CPU time itself. For other events, use the kernel's count of lost
        // samples.
        let Some(event) =
            self.config.event.as_ref().filter(|it| stats.lost_samples && !it.is_cpu())
        else {
            return;
        };
        for (pid, samples) in self.translator.targets.take_lost(&mut *self.translator.control) {
            let weight = event.interval.saturating_mul(samples.into());
            let kind = EventKind::Missed { since, weight, cause: GapCause::Lost };
            batch.events.push(Event { time: batch.until, pid, tid: 0, kind });
        }
    }
}

impl Collector for Sampler {
    fn name(&self) -> &'static str {
        if self.config.event.is_some() { Self::NAME } else { "agent" }
    }

    fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        // Its first stacks arrive before its mappings have been read.
        if perftap_proc::files::is_go_program(program) {
            self.translator.control.execute(ProbeCommand::FindGoroutines);
        }
        self.translator.attach(pid)
    }

    fn detach(&mut self, pid: u32) {
        self.translator.detach(pid);
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.forget(pid));
    }

    fn set_enabled(&mut self, is_on: IsOn) {
        // Without a sampling event, a pause has nothing to disable.
        let is_on: IsOn = if self.config.event.is_some() { is_on } else { &|_, _| true };
        let expects_more = !self.translator.awaited.is_empty() || self.config.scope.follows_all;
        let awaits_more = expects_more && is_on(0, 0);
        self.translator
            .control
            .execute(ProbeCommand::SetPaused(self.translator.targets.paused(is_on, awaits_more)));
    }

    fn poll(&mut self, files: &mut Files, reconciliation: Option<Reconciliation>) -> EventBatch {
        self.translator.update_unwind_maps(files, reconciliation.is_some());
        let since = self.latest;
        let mut stats =
            match self.translator.control.take(&mut self.records, reconciliation.is_some()) {
                Ok(stats) => stats,
                Err(error) => {
                    self.failure = Some(format!("{error:#}"));
                    return EventBatch { until: since, ..EventBatch::default() };
                }
            };
        self.translator.tables.forget_evicted(&stats.evicted_tables);
        let events = self.translate(files);
        self.latest = self.latest.max(stats.until);
        let loss_flags = LossFlags {
            overrun: stats.lost_samples,
            uncovered: stats.unfollowed,
            sideband_lost: stats.sideband_lost,
            ..LossFlags::default()
        };
        let notices = std::mem::take(&mut stats.notices);
        let mut batch = EventBatch { events, until: self.latest, loss_flags, notices };
        self.report_losses(&stats, since, &mut batch);
        batch
    }

    fn follow_interpreter(&mut self, pid: u32, chain: &FrameChain) -> bool {
        self.translator.control.execute(ProbeCommand::FollowInterpreter(pid, chain.clone()));
        true
    }

    fn samples_at_random(&self) -> bool {
        true
    }

    fn report_every_switch(&mut self) {
        self.translator.control.execute(ProbeCommand::ReportEverySwitch);
    }

    fn snapshot_threads(&mut self, pid: u32) {
        self.translator.control.execute(ProbeCommand::SnapshotThreads(pid));
    }

    fn await_execs(&mut self, names: &[&str]) -> bool {
        let can = self.translator.control.can_await_execs();
        if can {
            self.translator.awaited.set(names, &mut *self.translator.control);
        }
        can
    }

    fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    fn take_exec_matches(&mut self) -> Vec<ExecMatch> {
        std::mem::take(&mut self.translator.exec_matches)
    }
}
