//! Takes in what the collectors report, and settles it against the kernel's account.

use perftap_collect::api::Scope;
use perftap_collect::{Audit, proc};
use perftap_format::CpuTime;
use perftap_stacks::{Event, EventKind};
use rustc_hash::FxHashSet;

use super::Session;
use super::switch_samples::SwitchSamples;
use crate::ledger::{Coverage, Statement, Usage};
use crate::observer::Member;

/// What has happened since the last settlement, and needs attention at the next.
#[derive(Default)]
pub(super) struct Period {
    /// Processes whose collection was switched at moments for which we have no reading of their clocks.
    pub(super) switched: FxHashSet<u32>,
    pub(super) switched_globally: bool,
    /// Members with a child that is not followed.
    pub(super) parents_of_strangers: Vec<u32>,
    lost_track: bool,
    switch_samples: SwitchSamples,
}

impl Session {
    /// Takes in everything up to now.
    pub(super) fn advance(&mut self, audit: Option<Audit>) {
        let mut harvest = self.sources.poll(&mut self.files, audit);
        // The recording ends where the agent was taken out, however late we come to it.
        if let Some(end) = self.listener.halted_at() {
            harvest.until = harvest.until.min(end).max(self.context.now);
            harvest.events.retain(|event| event.time <= harvest.until);
        }
        self.admit_caught();
        self.observers.mode.fetch(&mut self.context);
        self.collect_api_calls(&harvest.events);
        let mut has_new_tasks = false;
        for mut event in harvest.events {
            self.apply_api_calls(event.time);
            has_new_tasks |= matches!(event.kind, EventKind::Fork { .. });
            self.observers.event(&mut event, &mut self.context);
            self.context.recorder.advance(event.time);
            self.take_in(event);
        }
        self.apply_api_calls(harvest.until);
        self.observers.all().for_each(|it| it.catch_up(harvest.until, &mut self.context));
        self.context.now = harvest.until;
        self.context.recorder.advance(self.context.now);
        self.observers.share_finds(&mut self.context);
        self.ledger.note(harvest.trouble);
        self.period.lost_track |= harvest.trouble.lost_track;
        harvest.notices.into_iter().for_each(|text| self.context.notice(text));
        // A new task is on, though it may have inherited events that are off.
        if self.api.take_switched_on() || has_new_tasks && self.context.switches.is_selective() {
            self.apply_switches();
        }
        self.acknowledge_api_calls();
    }

    /// Takes in everything up to now, and accounts for it. `closing` if some collection stops here.
    pub(super) fn settle(&mut self, closing: bool) {
        let readings = self.ledger.read();
        let exited =
            readings.iter().filter(|(_, usage)| usage.is_none_or(|usage| usage.has_exited));
        let mut exited: Vec<u32> = exited.map(|&(pid, _)| pid).collect();
        self.advance(Some(Audit { user_share: self.ledger.user_share(), closing }));

        let mut partial = std::mem::take(&mut self.period.switched);
        let threads_off = self
            .context
            .switches
            .threads_off()
            .filter_map(|tid| self.member_of(Scope::Thread(tid)));
        partial.extend(threads_off.map(|(pid, _)| pid));
        let all_partial = std::mem::take(&mut self.period.switched_globally);
        let coverage = |pid| match () {
            () if all_partial || partial.contains(&pid) => Coverage::Partial,
            () if self.context.switches.is_process_on(pid) => Coverage::On,
            () => Coverage::Off,
        };
        let (since, sight) =
            (std::mem::replace(&mut self.settled, self.context.now), self.sources.sight());
        for statement in self.ledger.settle(readings, since..self.context.now, sight, coverage) {
            self.write_statement(statement, since);
        }
        for sample in self.period.switch_samples.drain(sight.sample_time.unwrap_or(1)) {
            self.context.samples += 1;
            self.context.recorder.writer().sample(sample);
        }
        if (all_partial || !partial.is_empty()) && !sight.kernel && sight.sample_time.is_some() {
            self.context.notice(
                "While single threads were paused, or the program was switching collection itself, \
                 its time in the kernel could not be measured, and is left out."
                    .into(),
            );
        }
        // An account outlasts its member until the parent has reaped it.
        exited.retain(|pid| self.context.members.contains_key(pid));
        self.observers.all().for_each(|it| it.settled(&mut self.context));
        exited.into_iter().for_each(|pid| self.part_from(pid));
    }

    /// Looks in `/proc` for what the collectors have not reported.
    pub(super) fn look_around(&mut self) {
        let lost_track = std::mem::take(&mut self.period.lost_track);
        if lost_track {
            self.context.notice(
                "New threads and mappings have gone unreported, so for a moment some samples \
                 may be missing or have the names of code that was mapped there before."
                    .into(),
            );
        }
        let strayed = self.context.recorder.take_strayed();
        for pid in self.context.members.keys().copied().collect::<Vec<_>>() {
            if self.context.recorder.has_ended(pid)
                && proc::stat(pid).is_some_and(|stat| !stat.is_exiting)
            {
                // The kernel takes the events off a process that gains privileges in an exec.
                if let Err(error) = self.rejoin(pid) {
                    self.context.notice(format!(
                        "{} is recorded no further: {error:#}.",
                        self.context.named(pid)
                    ));
                    self.ledger.abandon(pid);
                    self.part_from(pid);
                }
            } else if self.context.recorder.has_ended(pid)
                || self.context.members.get(&pid).is_none_or(|it| it.is_launching)
            {
                continue;
            } else if lost_track {
                // If it has exited, the next settlement finds out.
                self.rejoin(pid).ok();
            } else if strayed.contains(&pid) {
                self.describe(pid);
            }
        }
        self.look_for_api_users();
        self.files.sweep();
    }

    fn take_in(&mut self, event: Event) {
        if let EventKind::Scheduling(_) = event.kind {
            return self.record(event);
        }
        let Event { pid, tid, time, .. } = event;
        let is_launching = self.context.members.get(&pid).is_some_and(|member| member.is_launching);
        match &event.kind {
            EventKind::Sample(_) | EventKind::SwitchSample(..) | EventKind::Logged(..)
                if is_launching || !self.context.switches.is_on(pid, tid) =>
            {
                return;
            }
            EventKind::Missed { .. } if !self.context.switches.is_process_on(pid) => return,
            EventKind::Sample(sample) => {
                self.context.samples += 1;
                if self.sources.event.is_cpu() {
                    self.ledger.sampled(pid, sample.weight);
                }
            }
            EventKind::SwitchSample(sample, max_extra) => {
                self.ledger.sampled(pid, sample.weight);
                self.ledger.sampled_switches(pid, *max_extra);
                let recorder = &mut self.context.recorder;
                return self.period.switch_samples.add((pid, tid), time, sample, recorder);
            }
            &EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                self.context.members.insert(pid, Member::default());
                self.ledger.open(pid, Usage { parent: parent_pid, ..Usage::default() });
            }
            EventKind::Fork { .. } => self.ledger.churn(pid),
            EventKind::Exit => {
                // A paused thread's time is on its process's clock, and must not become a gap.
                if !self.context.switches.level(Scope::Thread(tid)).is_on() {
                    self.period.switched.insert(pid);
                }
                self.context.switches.forget(Scope::Thread(tid));
            }
            EventKind::Exec(_) if is_launching => {
                self.context.members.entry(pid).and_modify(|member| member.is_launching = false);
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

    fn write_statement(
        &mut self,
        Statement { pid, cpu_time, system_time, switch_time, gaps, gaps_since }: Statement,
        since: u64,
    ) {
        let (start, end) = (
            self.context.recorder.relative(since),
            self.context.recorder.relative(self.context.now),
        );
        if cpu_time > 0
            && self.context.members.get(&pid).is_some_and(|member| !member.is_launching)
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
