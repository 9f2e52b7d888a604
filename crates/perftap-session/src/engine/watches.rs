//! Targets that are not one process: services, containers, and programs that have yet to start.

use anyhow::Result;
use perftap_capture::ExecMatch;
use perftap_proc as proc;
use perftap_proc::targets::{self, Group};
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;
use rustc_hash::FxHashSet;

use super::Session;
use crate::accounting::Usage;
use crate::observer::TargetProcess;

/// How often processes are listed when only rare cases need it: a group's restart, or an awaited
/// name that the kernel cannot see at an exec.
const LISTING_PERIOD: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Watches {
    groups: Vec<Group>,
    listed: u64,
    awaited: Vec<Awaited>,
    /// Whether the sampler catches the awaited programs as they start.
    sampler_catches_execs: bool,
    /// Processes that were detached or could not be attached, and must not be attached
    /// automatically.
    excluded: FxHashSet<u32>,
}

struct Awaited {
    name: String,
    /// Those that ran under the name before, and their forks.
    old: FxHashSet<u32>,
    /// Those that have been seen once. They may be in mid-exec, and about to be caught by the
    /// sampler.
    seen_once: FxHashSet<u32>,
}

impl Watches {
    pub(super) fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.awaited.is_empty()
    }

    /// Whether only polling can find an awaited program, so that any delay is missing from the
    /// recording.
    pub(super) fn needs_fast_polling(&self) -> bool {
        !self.awaited.is_empty() && !self.sampler_catches_execs
    }

    pub(super) fn descriptions(&self) -> Vec<String> {
        let awaited = self.awaited.iter().map(|it| format!("the next start of {}", it.name));
        self.groups.iter().map(Group::to_string).chain(awaited).collect()
    }

    pub(super) fn add_group(&mut self, group: Group) {
        self.groups.push(group);
    }

    pub(super) fn await_start(&mut self, name: String) {
        let old = targets::matching(&name).into_iter().collect();
        self.awaited.push(Awaited { name, old, seen_once: FxHashSet::default() });
    }

    pub(super) fn is_awaited(&self, name: &str) -> bool {
        self.awaited.iter().any(|it| it.name == name)
    }

    pub(super) fn stop_awaiting(&mut self, name: &str) {
        self.awaited.retain(|it| it.name != name);
    }

    pub(super) fn set_excluded(&mut self, pid: u32, excluded: bool) {
        if excluded {
            self.excluded.insert(pid);
        } else {
            self.excluded.remove(&pid);
        }
    }

    pub(super) fn is_excluded(&self, pid: u32) -> bool {
        self.excluded.contains(&pid)
    }

    fn is_listing_due(&mut self) -> bool {
        let now = clock::now();
        let is_due = !self.is_empty() && now - self.listed >= LISTING_PERIOD;
        if is_due {
            self.listed = now;
        }
        is_due
    }

    fn group_pids(&mut self) -> Vec<u32> {
        self.excluded.retain(|&pid| clock::process_cpu_time(pid).is_some());
        self.groups.iter().flat_map(Group::pids).collect()
    }

    fn take_started(&mut self) -> Vec<u32> {
        let mut started = Vec::new();
        self.awaited.retain_mut(|awaited| {
            for pid in targets::matching(&awaited.name) {
                if awaited.old.contains(&pid) {
                    continue;
                }
                if proc::stat(pid).is_some_and(|stat| stat.is_fork_no_exec) {
                    awaited.old.insert(pid);
                } else if !self.sampler_catches_execs || !awaited.seen_once.insert(pid) {
                    started.push(pid);
                    return false;
                }
            }
            true
        });
        started
    }
}

impl Session {
    /// Attaches to every process of a group. Failing to attach to a running one is an error.
    pub(super) fn attach_group(&mut self, group: &Group, joined: &mut Vec<u32>) -> Result<()> {
        group.check()?;
        for pid in group.pids() {
            match self.attach_tree(pid, joined) {
                Err(error) if is_running(pid) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Tells the sampler which programs are awaited now.
    pub(super) fn publish_awaited(&mut self) {
        let names: Vec<&str> = self.watches.awaited.iter().map(|it| it.name.as_str()).collect();
        self.watches.sampler_catches_execs = self.collectors.set_awaited_programs(&names);
    }

    /// Adds the programs that the sampler has caught at exec as targets. Their events follow.
    pub(super) fn add_caught_execs(&mut self) {
        for ExecMatch { pid, parent_pid, name, time, cpu_time } in
            self.collectors.drain_caught_execs()
        {
            self.watches.stop_awaiting(&name);
            self.publish_awaited();
            self.context.recorder.apply(Event {
                time,
                pid,
                tid: pid,
                kind: EventKind::Found { parent_pid, name },
            });
            self.context
                .targets
                .insert(pid, TargetProcess { is_explicit: true, is_launching: true });
            let mut usage = Usage::read(pid, &Usage::default()).unwrap_or_default();
            (usage.own.total, usage.start_time) = (cpu_time, 0);
            usage.own.system = usage.own.system.min(cpu_time);
            self.accounting.open(pid, usage);
            self.api.discover(pid);
        }
    }

    pub(super) fn poll_new_processes(&mut self) {
        let is_due = self.watches.is_listing_due();
        let started = if is_due || self.watches.needs_fast_polling() {
            self.watches.take_started()
        } else {
            Vec::new()
        };
        if !started.is_empty() {
            self.publish_awaited();
        }
        let grouped = if is_due { self.watches.group_pids() } else { Vec::new() };
        let mut new_pids = [grouped, started.clone()].concat();
        new_pids.retain(|pid| {
            !self.context.targets.contains_key(pid) && !self.watches.is_excluded(*pid)
        });
        if new_pids.is_empty() {
            return;
        }
        // Most are children of targets, whose fork events have not been read yet.
        self.advance(None);
        new_pids.retain(|pid| !self.context.targets.contains_key(pid));
        let mut joined = Vec::new();
        for pid in new_pids {
            let is_awaited = started.contains(&pid);
            match self.attach_tree(pid, &mut joined) {
                Ok(()) if is_awaited => self.note_late_start(pid),
                Err(error) if is_running(pid) || is_awaited => {
                    self.watches.set_excluded(pid, true);
                    self.report_attach_failure(error);
                }
                _ => {}
            }
        }
        self.start_collecting(&joined);
    }

    pub(super) fn mark_explicit(&mut self, pid: u32) {
        self.context.targets.entry(pid).and_modify(|target| target.is_explicit = true);
        self.context.recorder.process(pid);
    }

    fn note_late_start(&mut self, pid: u32) {
        self.mark_explicit(pid);
        let missed = clock::process_cpu_time(pid).unwrap_or_default() as f64 / 1e6;
        let remedy = match self.watches.sampler_catches_execs {
            _ if self.collectors.options.needs_agent() => {
                "As root, and given the path of its file, perftap traces a program"
            }
            true => "Give the name that it is started under, to catch it",
            false => "As root, perftap catches a program",
        };
        self.context.notice(format!(
            "The start of {} was found by polling, so its first {missed:.1} ms of CPU time are \
             missed. {remedy} from its first instruction.",
            self.context.named(pid)
        ));
    }

    pub(super) fn report_attach_failure(&mut self, error: anyhow::Error) {
        if self.context.began.is_none() && !self.settings.background {
            self.end.get_or_insert_default().failure = Some(format!("{error:#}"));
        }
        self.context.notice(format!("A process is missing: {error:#}."));
    }
}

fn is_running(pid: u32) -> bool {
    proc::stat(pid).is_some_and(|stat| !stat.has_exited())
}
