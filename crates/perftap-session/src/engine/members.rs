//! The processes of a session: how they join, and how they leave.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use perftap_collect::api::Scope;
use perftap_collect::runtimes::Runtime;
use perftap_collect::{proc, snapshot, targets};
use perftap_format::Task;
use perftap_service::client::Tracer;
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;
use rustc_hash::FxHashSet;

use super::Session;
use super::dotnet::is_dotnet;
use crate::control::Named;
use crate::ledger::Usage;

#[derive(Default)]
pub(super) struct Member {
    /// Whether it was asked for, rather than followed as somebody's child.
    pub(super) is_named: bool,
    /// It is still a copy of perftap, whose samples are nobody's concern.
    pub(super) is_launching: bool,
}

impl Session {
    /// Follows a running process and its descendants, and adds those that are new to `joined`.
    pub(super) fn join_family(&mut self, root: u32, joined: &mut Vec<u32>) -> Result<()> {
        if !self.members.contains_key(&root) {
            let name = proc::stat(root).map(|stat| text(&stat.name)).unwrap_or_default();
            self.join(root)
                .with_context(|| format!("cannot attach to {}", Named { pid: root, name }))?;
            joined.push(root);
        }
        self.join_descendants(root, joined);
        Ok(())
    }

    /// Follows a child that is held just before it execs `program`.
    pub(super) fn join_launching(&mut self, pid: u32, program: &Path) -> Result<()> {
        let is_managed = self.sources.how.is_memory() && is_dotnet(Runtime::of_program(program));
        self.join_exec(pid, program, |tracer| match is_managed {
            true => Ok(()),
            false => tracer.await_exec(pid, program),
        })
    }

    /// Follows a process from its exec on. In trace mode, `patch` sees to the new program.
    pub(super) fn join_exec(
        &mut self,
        pid: u32,
        program: &Path,
        patch: impl FnOnce(&Tracer) -> Result<()>,
    ) -> Result<()> {
        self.check_traceable(|| Runtime::of_program(program))
            .and_then(|()| self.sources.attach(pid, program))
            .and_then(|()| self.sources.tracing.as_ref().map_or(Ok(()), |it| patch(&it.tracer)))
            .inspect_err(|_| self.sources.detach(pid))
            .with_context(|| format!("cannot record {}", program.display()))?;
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.introduce(pid, EventKind::Found { parent_pid: 0, name: name.clone() });
        self.introduce(pid, EventKind::Named(name));
        self.members.insert(pid, Member { is_launching: true, ..Member::default() });
        self.scout_for_dotnet(pid);
        Ok(())
    }

    /// Begins to sample the processes that have joined. Their clocks are read only now, so that the
    /// time which the attach took is not held against the samples.
    pub(super) fn welcome(&mut self, joined: &[u32]) {
        for &pid in joined {
            self.ledger.open(pid, Usage::read(pid, &Usage::default()).unwrap_or_default());
        }
        self.apply_switches();
        for &pid in joined.iter().filter(|pid| self.members.contains_key(pid)) {
            self.api.discover(pid);
        }
        self.publish_switches();
        for pid in std::mem::take(&mut self.period.parents_of_strangers) {
            self.ledger.ignore_children_of(pid);
        }
        if joined.iter().any(|pid| self.members.get(pid).is_some_and(|it| !it.is_launching)) {
            self.begin(clock::now());
        }
    }

    /// Called once there is something to record.
    pub(super) fn begin(&mut self, time: u64) {
        if self.began.is_none() {
            self.began = Some(time);
            self.sources.event.notices.clone().into_iter().for_each(|text| self.notice(text));
            if let Err(error) = self.output.commit() {
                let kept = self.output.path().display();
                self.notice(format!(
                    "The file keeps the name {kept}, since the one asked for is taken: {error}."
                ));
            }
        }
    }

    /// Picks up the threads, mappings and children of a process that its events did not report.
    pub(super) fn rejoin(&mut self, pid: u32) -> Result<()> {
        let name = proc::stat(pid).map(|stat| text(&stat.name)).context("it has exited")?;
        if self.recorder.has_ended(pid)
            || self.recorder.name(pid).is_some_and(|it| !it.starts_with(&name))
        {
            self.sources.detach(pid);
            self.end_program(pid);
            self.timeline.iter_mut().for_each(|it| it.close(pid, self.now, &mut self.recorder));
            self.join(pid)?;
        } else {
            self.sources.attach(pid, &program_of(pid))?;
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
            self.runtimes_event(&event);
            self.dotnet_event(&mut event);
            self.recorder.apply(event);
        }
        self.timeline.iter_mut().for_each(|it| it.adopt(pid, &self.switches, &mut self.recorder));
    }

    /// Ends a process's part in the session.
    pub(super) fn part_from(&mut self, pid: u32) {
        self.sources.detach(pid);
        self.leave_runtimes(pid);
        self.stop_scouting(pid);
        self.forget_calls_of(pid);
        self.end_heap(pid, self.now);
        self.forget_api_of(pid);
        self.switches.forget(Scope::Process(pid));
        self.recorder
            .tids(pid)
            .into_iter()
            .for_each(|tid| self.switches.forget(Scope::Thread(tid)));
        self.timeline.iter_mut().for_each(|it| it.close(pid, self.now, &mut self.recorder));
        self.recorder.close(pid, self.now);
        self.members.remove(&pid);
    }

    /// The members that a pid or a name stands for, with their descendants.
    pub(super) fn members_meant_by(&self, pid_or_name: &str) -> Result<FxHashSet<u32>> {
        let mut meant: FxHashSet<u32> = match pid_or_name.parse() {
            Ok(pid) => FxHashSet::from_iter([pid]),
            Err(_) => targets::matching(pid_or_name).into_iter().collect(),
        };
        meant.retain(|pid| self.members.contains_key(pid));
        if meant.is_empty() {
            bail!("{pid_or_name} is not attached; `perftap status` lists the processes that are");
        }
        let descends = |&pid: &u32| self.lineage(pid).any(|ancestor| meant.contains(&ancestor));
        Ok(self.members.keys().copied().filter(descends).collect())
    }

    /// A member, then its ancestors as far as they are members.
    pub(super) fn lineage(&self, pid: u32) -> impl Iterator<Item = u32> {
        let parent = |&pid: &u32| {
            Some(self.ledger.usage(pid)?.parent).filter(|it| self.members.contains_key(it))
        };
        std::iter::successors(Some(pid), parent).take(self.members.len())
    }

    pub(super) fn named(&self, pid: u32) -> Named {
        Named { pid, name: self.recorder.name(pid).unwrap_or_default().to_owned() }
    }

    /// The member that a scope lies in, and the thread if it is one.
    pub(super) fn member_of(&self, scope: Scope) -> Option<(u32, u32)> {
        match scope {
            Scope::Global => None,
            Scope::Process(pid) => self.members.contains_key(&pid).then_some((pid, 0)),
            Scope::Thread(tid) => {
                let has_thread = |&pid: &u32| self.recorder.has_thread(pid, tid);
                self.members.keys().copied().find(has_thread).map(|pid| (pid, tid))
            }
        }
    }

    /// What the recording calls a scope: `None` inside for the global one, outside for an unknown one.
    pub(super) fn task(&mut self, scope: Scope, time: u64) -> Option<Option<Task>> {
        if scope == Scope::Global {
            return Some(None);
        }
        Some(Some(match self.member_of(scope)? {
            (pid, 0) => Task::Process(self.recorder.process(pid)?),
            (pid, tid) => Task::Thread(self.recorder.thread(pid, tid, time)?),
        }))
    }

    fn join(&mut self, pid: u32) -> Result<()> {
        let runtime = Runtime::of_process(pid);
        self.check_traceable(|| runtime)?;
        self.sources.attach(pid, &program_of(pid))?;
        let Some(stat) = proc::stat(pid) else {
            self.sources.detach(pid);
            bail!("it has exited");
        };
        self.introduce(pid, EventKind::Found { parent_pid: stat.parent, name: text(&stat.name) });
        // No mapped file shows the runtime of a single file.
        runtime.into_iter().for_each(|it| self.note_runtime(pid, it));
        self.describe(pid);
        self.members.entry(pid).or_default();
        if self.sources.how.is_memory() && is_dotnet(runtime) {
            return self.await_dotnet(pid).inspect_err(|_| self.part_from(pid));
        }
        let patched = self
            .sources
            .tracing
            .as_ref()
            .map(|it| it.tracer.attach(pid, it.own_selection.as_ref()));
        patched.unwrap_or(Ok(())).inspect_err(|_| self.part_from(pid))
    }

    /// Children are listed after their parent has its events, so that none is born unnoticed.
    fn join_descendants(&mut self, root: u32, joined: &mut Vec<u32>) {
        let mut parents = VecDeque::from([root]);
        while let Some(parent) = parents.pop_front() {
            for child in proc::children(parent) {
                if self.members.contains_key(&child) {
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
                        self.notice(format!(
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
        self.recorder.apply(Event { time: clock::now(), pid, tid: pid, kind });
    }
}

fn program_of(pid: u32) -> PathBuf {
    format!("/proc/{}/exe", proc::live_thread(pid).unwrap_or(pid)).into()
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
