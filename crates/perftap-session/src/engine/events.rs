//! Processes the collectors' events, and reconciles the samples with the kernel's CPU time
//! accounting.

use perftap_capture::Reconciliation;
use perftap_capture::api::Scope;
use perftap_format::CpuTime;
use perftap_proc as proc;
use perftap_stacks::{Event, EventKind};
use rustc_hash::FxHashSet;

use super::Session;
use super::switch_samples::SwitchSamples;
use crate::accounting::{Coverage, PeriodUsage, Usage};
use crate::observer::TargetProcess;

/// What has happened since the last reconciliation, and needs attention at the next.
#[derive(Default)]
pub(super) struct Period {
    /// Processes that were paused or resumed at times for which we have no reading of their CPU
    /// clocks.
    pub(super) toggled: FxHashSet<u32>,
    pub(super) toggled_globally: bool,
    /// Targets with a child that is not followed.
    pub(super) untracked_child_parents: Vec<u32>,
    sideband_lost: bool,
    switch_samples: SwitchSamples,
}

impl Session {
    /// Processes all events up to now.
    pub(super) fn advance(&mut self, reconciliation: Option<Reconciliation>) {
        let mut batch = self.collectors.poll(&mut self.files, reconciliation);
        // The recording ends when the agent was removed, however far behind this thread is.
        if let Some(end) = self.listener.agent_removed_at() {
            batch.until = batch.until.min(end).max(self.context.now);
            batch.events.retain(|event| event.time <= batch.until);
        }
        self.add_caught_execs();
        self.observers.mode.fetch(&mut self.context);
        self.collect_api_calls(&batch.events);
        let mut has_new_tasks = false;
        for mut event in batch.events {
            self.apply_api_calls(event.time);
            has_new_tasks |= matches!(event.kind, EventKind::Fork { .. });
            self.observers.event(&mut event, &mut self.context);
            self.context.recorder.advance(event.time);
            self.handle_event(event);
        }
        self.apply_api_calls(batch.until);
        self.observers.all().for_each(|it| it.catch_up(batch.until, &mut self.context));
        self.context.now = batch.until;
        self.context.recorder.advance(self.context.now);
        self.observers.notify_found_runtimes(&mut self.context);
        self.accounting.note(batch.loss_flags);
        self.period.sideband_lost |= batch.loss_flags.sideband_lost;
        batch.notices.into_iter().for_each(|text| self.context.notice(text));
        // A new task starts enabled, though it may have inherited disabled events.
        if self.api.take_was_enabled() || has_new_tasks && self.context.enable_state.is_selective()
        {
            self.apply_enable_state();
        }
        self.acknowledge_api_calls();
    }

    /// Processes all events up to now, and reconciles CPU time. `closing` is set if some collection
    /// stops here.
    pub(super) fn reconcile(&mut self, closing: bool) {
        let readings = self.accounting.read();
        let exited =
            readings.iter().filter(|(_, usage)| usage.is_none_or(|usage| usage.has_exited));
        let mut exited: Vec<u32> = exited.map(|&(pid, _)| pid).collect();
        self.advance(Some(Reconciliation { user_share: self.accounting.user_share(), closing }));

        let mut partial = std::mem::take(&mut self.period.toggled);
        let threads_off = self
            .context
            .enable_state
            .threads_off()
            .filter_map(|tid| self.target_of(Scope::Thread(tid)));
        partial.extend(threads_off.map(|(pid, _)| pid));
        let all_partial = std::mem::take(&mut self.period.toggled_globally);
        let coverage = |pid| match () {
            () if all_partial || partial.contains(&pid) => Coverage::Partial,
            () if self.context.enable_state.is_process_on(pid) => Coverage::On,
            () => Coverage::Off,
        };
        let (since, sampler_coverage) = (
            std::mem::replace(&mut self.reconciled, self.context.now),
            self.collectors.sampler_coverage(),
        );
        for period_usage in
            self.accounting.reconcile(readings, since..self.context.now, sampler_coverage, coverage)
        {
            self.write_period_usage(period_usage, since);
        }
        for sample in self.period.switch_samples.drain(sampler_coverage.sample_time.unwrap_or(1)) {
            self.context.samples += 1;
            self.context.recorder.writer().sample(sample);
        }
        if (all_partial || !partial.is_empty())
            && !sampler_coverage.kernel
            && sampler_coverage.sample_time.is_some()
        {
            self.context.notice(
                "While single threads were paused, or the program was switching collection itself, \
                 its time in the kernel could not be measured, and is left out."
                    .into(),
            );
        }
        // A process stays in the CPU accounting after it leaves, until its parent has reaped it.
        exited.retain(|pid| self.context.targets.contains_key(pid));
        self.observers.all().for_each(|it| it.reconciled(&mut self.context));
        exited.into_iter().for_each(|pid| self.remove_target(pid));
    }

    /// Looks in `/proc` for what the collectors have not reported.
    pub(super) fn rescan_proc(&mut self) {
        let sideband_lost = std::mem::take(&mut self.period.sideband_lost);
        if sideband_lost {
            self.context.notice(
                "New threads and mappings have gone unreported, so for a moment some samples \
                 may be missing or have the names of code that was mapped there before."
                    .into(),
            );
        }
        let unmapped_pids = self.context.recorder.take_unmapped_pids();
        for pid in self.context.targets.keys().copied().collect::<Vec<_>>() {
            if self.context.recorder.has_ended(pid)
                && proc::stat(pid).is_some_and(|stat| !stat.is_exiting)
            {
                // The kernel removes the perf events of a process that gains privileges in an exec.
                if let Err(error) = self.reattach(pid) {
                    self.context.notice(format!(
                        "{} is recorded no further: {error:#}.",
                        self.context.named(pid)
                    ));
                    self.accounting.abandon(pid);
                    self.remove_target(pid);
                }
            } else if self.context.recorder.has_ended(pid)
                || self.context.targets.get(&pid).is_none_or(|it| it.is_launching)
            {
                continue;
            } else if sideband_lost {
                // If it has exited, the next reconciliation finds out.
                self.reattach(pid).ok();
            } else if unmapped_pids.contains(&pid) {
                self.snapshot_process(pid);
            }
        }
        self.scan_for_api_channels();
        self.files.sweep();
    }

    fn handle_event(&mut self, event: Event) {
        if let EventKind::Scheduling(_) = event.kind {
            return self.record(event);
        }
        let Event { pid, tid, time, .. } = event;
        let is_launching = self.context.targets.get(&pid).is_some_and(|target| target.is_launching);
        match &event.kind {
            EventKind::Sample(_) | EventKind::SwitchSample(..) | EventKind::Logged(..)
                if is_launching || !self.context.enable_state.is_on(pid, tid) =>
            {
                return;
            }
            EventKind::Missed { .. } if !self.context.enable_state.is_process_on(pid) => return,
            EventKind::Sample(sample) => {
                self.context.samples += 1;
                if self.collectors.event.is_cpu() {
                    self.accounting.sampled(pid, sample.weight);
                }
            }
            EventKind::SwitchSample(sample, max_extra) => {
                self.accounting.sampled(pid, sample.weight);
                self.accounting.sampled_switches(pid, *max_extra);
                let recorder = &mut self.context.recorder;
                return self.period.switch_samples.add((pid, tid), time, sample, recorder);
            }
            &EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                self.context.targets.insert(pid, TargetProcess::default());
                self.accounting.open(pid, Usage { parent: parent_pid, ..Usage::default() });
            }
            EventKind::Fork { .. } => self.accounting.churn(pid),
            EventKind::Exit => {
                // A paused thread's time is on its process's clock, and must not become a gap.
                if !self.context.enable_state.level(Scope::Thread(tid)).is_on() {
                    self.period.toggled.insert(pid);
                }
                self.context.enable_state.forget(Scope::Thread(tid));
            }
            EventKind::Exec(_) if is_launching => {
                self.context.targets.entry(pid).and_modify(|target| target.is_launching = false);
                self.record(event);
                self.context.recorder.process(pid);
                return self.begin(time);
            }
            _ => {}
        }
        self.record(event);
    }

    fn record(&mut self, event: Event) {
        self.observers.mode.record(event, &mut self.context);
    }

    fn write_period_usage(
        &mut self,
        PeriodUsage { pid, cpu_time, system_time, switch_time, gaps, gaps_since }: PeriodUsage,
        since: u64,
    ) {
        let (start, end) = (
            self.context.recorder.relative(since),
            self.context.recorder.relative(self.context.now),
        );
        if cpu_time > 0
            && self.context.targets.get(&pid).is_some_and(|target| !target.is_launching)
            && let Some(process) = self.context.recorder.process(pid)
        {
            self.context.recorder.writer().add(CpuTime {
                start,
                end,
                process,
                total: cpu_time,
                system: system_time,
            });
        }
        self.period.switch_samples.charge(pid, switch_time);
        for (cause, weight) in gaps {
            let kind = EventKind::Missed { since: gaps_since, weight, cause };
            self.context.recorder.apply(Event { time: self.context.now, pid, tid: 0, kind });
        }
    }
}
