//! The processes of a session: how they join, and how they leave.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use perftap_collect::api::Scope;
use perftap_collect::runtimes::Runtime;
use perftap_collect::{proc, snapshot, targets};
use perftap_format::Task;
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;
use rustc_hash::FxHashSet;

use super::Session;
use crate::control::Named;
use crate::ledger::Usage;
use crate::observer::{Arrival, Entry, Member};

impl Session {
    /// Follows a running process and its descendants, and adds those that are new to `joined`.
    pub(super) fn join_family(&mut self, root: u32, joined: &mut Vec<u32>) -> Result<()> {
        if !self.context.members.contains_key(&root) {
            let name = proc::stat(root).map(|stat| text(&stat.name)).unwrap_or_default();
            self.join(root)
                .with_context(|| format!("cannot attach to {}", Named { pid: root, name }))?;
            joined.push(root);
        }
        self.join_descendants(root, joined);
        Ok(())
    }

    /// Follows a process from its exec of `program` on.
    pub(super) fn join_exec(
        &mut self,
        pid: u32,
        program: &Path,
        entry: Entry,
        arrival: Arrival,
    ) -> Result<()> {
        self.observers
            .mode
            .vet(&|| Runtime::of_program(program))
            .and_then(|()| self.sources.attach(pid, program))
            .and_then(|()| self.observers.mode.enter(pid, entry))
            .inspect_err(|_| self.let_go(pid))
            .with_context(|| format!("cannot record {}", program.display()))?;
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.introduce(pid, EventKind::Found { parent_pid: 0, name: name.clone() });
        self.introduce(pid, EventKind::Named(name));
        self.context.members.insert(pid, Member { is_launching: true, ..Member::default() });
        self.observers.all().try_for_each(|it| it.joined(pid, arrival, &mut self.context))
    }

    /// Begins to sample the processes that have joined. Their clocks are read only now, so that the
    /// time which the attach took is not held against the samples.
    pub(super) fn welcome(&mut self, joined: &[u32]) {
        // What the mode has put into them starts with this, and so in all of them together.
        self.observers.mode.fetch(&mut self.context);
        for &pid in joined {
            self.ledger.open(pid, Usage::read(pid, &Usage::default()).unwrap_or_default());
        }
        self.apply_switches();
        for &pid in joined.iter().filter(|pid| self.context.members.contains_key(pid)) {
            self.api.discover(pid);
        }
        self.publish_switches();
        for pid in std::mem::take(&mut self.period.parents_of_strangers) {
            self.ledger.ignore_children_of(pid);
        }
        if joined.iter().any(|pid| self.context.members.get(pid).is_some_and(|it| !it.is_launching))
        {
            self.begin(clock::now());
        }
    }

    /// Called once there is something to record.
    pub(super) fn begin(&mut self, time: u64) {
        if self.context.began.is_none() {
            self.context.began = Some(time);
            self.sources
                .event
                .notices
                .clone()
                .into_iter()
                .for_each(|text| self.context.notice(text));
            if let Err(error) = self.output.commit() {
                let kept = self.output.path().display();
                self.context.notice(format!(
                    "The file keeps the name {kept}, since the one asked for is taken: {error}."
                ));
            }
        }
    }

    /// Picks up the threads, mappings and children of a process that its events did not report.
    pub(super) fn rejoin(&mut self, pid: u32) -> Result<()> {
        let name = proc::stat(pid).map(|stat| text(&stat.name)).context("it has exited")?;
        if self.context.recorder.has_ended(pid)
            || self.context.recorder.name(pid).is_some_and(|it| !it.starts_with(&name))
        {
            self.let_go(pid);
            self.observers.end_program(pid, self.context.now, &mut self.context);
            self.join(pid)?;
        } else {
            self.sources.attach(pid, &program_of(pid)).inspect_err(|_| self.let_go(pid))?;
            self.describe(pid);
        }
        let mut joined = Vec::new();
        self.join_descendants(pid, &mut joined);
        self.welcome(&joined);
        Ok(())
    }

    /// Tells the recorder of a process's present threads and mappings.
    pub(super) fn describe(&mut self, pid: u32) {
        for mut event in snapshot::process(pid, clock::now(), &mut self.files) {
            self.observers.show_runtimes(&mut event, &mut self.context);
            self.context.recorder.apply(event);
        }
        self.observers.mode.described(pid, &mut self.context);
    }

    /// Ends a process's part in the session.
    pub(super) fn part_from(&mut self, pid: u32) {
        self.let_go(pid);
        self.observers.end_program(pid, self.context.now, &mut self.context);
        self.observers.all().for_each(|it| it.left(pid, &mut self.context));
        self.forget_api_of(pid);
        self.context.switches.forget(Scope::Process(pid));
        self.context
            .recorder
            .tids(pid)
            .into_iter()
            .for_each(|tid| self.context.switches.forget(Scope::Thread(tid)));
        self.context.recorder.close(pid, self.context.now);
        self.context.members.remove(&pid);
    }

    /// The members that a pid or a name stands for, with their descendants.
    pub(super) fn members_meant_by(&self, pid_or_name: &str) -> Result<FxHashSet<u32>> {
        let mut meant: FxHashSet<u32> = match pid_or_name.parse() {
            Ok(pid) => FxHashSet::from_iter([pid]),
            Err(_) => targets::matching(pid_or_name).into_iter().collect(),
        };
        meant.retain(|pid| self.context.members.contains_key(pid));
        if meant.is_empty() {
            bail!("{pid_or_name} is not attached; `perftap status` lists the processes that are");
        }
        let descends = |&pid: &u32| self.lineage(pid).any(|ancestor| meant.contains(&ancestor));
        Ok(self.context.members.keys().copied().filter(descends).collect())
    }

    /// A member, then its ancestors as far as they are members.
    pub(super) fn lineage(&self, pid: u32) -> impl Iterator<Item = u32> {
        let parent = |&pid: &u32| {
            Some(self.ledger.usage(pid)?.parent).filter(|it| self.context.members.contains_key(it))
        };
        std::iter::successors(Some(pid), parent).take(self.context.members.len())
    }

    /// The member that a scope lies in, and the thread if it is one.
    pub(super) fn member_of(&self, scope: Scope) -> Option<(u32, u32)> {
        match scope {
            Scope::Global => None,
            Scope::Process(pid) => self.context.members.contains_key(&pid).then_some((pid, 0)),
            Scope::Thread(tid) => {
                let has_thread = |&pid: &u32| self.context.recorder.has_thread(pid, tid);
                self.context.members.keys().copied().find(has_thread).map(|pid| (pid, tid))
            }
        }
    }

    /// What the recording calls a scope: `None` inside for the global one, outside for an unknown one.
    pub(super) fn task(&mut self, scope: Scope, time: u64) -> Option<Option<Task>> {
        if scope == Scope::Global {
            return Some(None);
        }
        Some(Some(match self.member_of(scope)? {
            (pid, 0) => Task::Process(self.context.recorder.process(pid)?),
            (pid, tid) => Task::Thread(self.context.recorder.thread(pid, tid, time)?),
        }))
    }

    fn join(&mut self, pid: u32) -> Result<()> {
        let runtime = Runtime::of_process(pid);
        self.observers.mode.vet(&|| runtime)?;
        self.sources.attach(pid, &program_of(pid))?;
        let Some(stat) = proc::stat(pid) else {
            self.sources.detach(pid);
            bail!("it has exited");
        };
        self.introduce(pid, EventKind::Found { parent_pid: stat.parent, name: text(&stat.name) });
        // No mapped file shows the runtime of a single file.
        runtime.into_iter().for_each(|it| self.observers.note_runtime(pid, it, &mut self.context));
        self.describe(pid);
        self.context.members.entry(pid).or_default();
        let entry = Entry::Running(runtime, self.arrivals.selection.as_ref());
        let joined = self
            .observers
            .all()
            .try_for_each(|it| it.joined(pid, Arrival::Running, &mut self.context));
        joined
            .and_then(|()| self.observers.mode.enter(pid, entry))
            .inspect_err(|_| self.part_from(pid))
    }

    /// Takes everything of ours off a process.
    fn let_go(&mut self, pid: u32) {
        if let Err(error) = self.observers.mode.withdraw(pid) {
            self.context.notice(format!("{error:#}."));
            self.detach_failures.push(format!("{error:#}"));
        }
        self.sources.detach(pid);
    }

    pub(super) fn take_detach_failure(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.detach_failures).join("\n")).filter(|it| !it.is_empty())
    }

    /// Children are listed after their parent has its events, so that none is born unnoticed.
    fn join_descendants(&mut self, root: u32, joined: &mut Vec<u32>) {
        let mut parents = VecDeque::from([root]);
        while let Some(parent) = parents.pop_front() {
            for child in proc::children(parent) {
                if self.context.members.contains_key(&child) {
                    continue;
                }
                if child == std::process::id() || self.watches.is_declined(child) {
                    self.period.parents_of_strangers.push(parent);
                    continue;
                }
                match (self.join(child), proc::stat(child)) {
                    (Ok(()), _) => {
                        joined.push(child);
                        parents.push_back(child);
                    }
                    (Err(error), Some(stat)) if !stat.has_exited() => {
                        let child = Named { pid: child, name: text(&stat.name) };
                        self.context.notice(format!(
                            "The child process {child} is not recorded: {error:#}."
                        ));
                        self.period.parents_of_strangers.push(parent);
                    }
                    // Its time is about to show in its parent's.
                    (Err(_), Some(_)) => joined.push(child),
                    (Err(_), None) => {}
                }
            }
        }
    }

    fn introduce(&mut self, pid: u32, kind: EventKind) {
        self.context.recorder.apply(Event { time: clock::now(), pid, tid: pid, kind });
    }
}

fn program_of(pid: u32) -> PathBuf {
    format!("/proc/{}/exe", proc::live_thread(pid).unwrap_or(pid)).into()
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
