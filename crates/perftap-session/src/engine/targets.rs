//! Adds target processes to a session, and removes them.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use perftap_capture::api::Scope;
use perftap_format::Task;
use perftap_proc as proc;
use perftap_proc::{snapshot, targets};
use perftap_runtimes::Runtime;
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;
use rustc_hash::FxHashSet;

use super::Session;
use crate::accounting::Usage;
use crate::control::Named;
use crate::observer::{AttachKind, InjectionPoint, TargetProcess};

impl Session {
    /// Attaches to a running process and its descendants, and adds the new ones to `joined`.
    pub(super) fn attach_tree(&mut self, root: u32, joined: &mut Vec<u32>) -> Result<()> {
        if !self.context.targets.contains_key(&root) {
            let name = proc::stat(root).map(|stat| text(&stat.name)).unwrap_or_default();
            self.attach_process(root)
                .with_context(|| format!("cannot attach to {}", Named { pid: root, name }))?;
            joined.push(root);
        }
        self.attach_descendants(root, joined);
        Ok(())
    }

    /// Records a process from its exec of `program` on.
    pub(super) fn attach_at_exec(
        &mut self,
        pid: u32,
        program: &Path,
        entry: InjectionPoint,
        attach_kind: AttachKind,
    ) -> Result<()> {
        self.observers
            .mode
            .check_runtime(&|| Runtime::of_program(program))
            .and_then(|()| self.collectors.attach(pid, program))
            .and_then(|()| self.observers.mode.inject(pid, entry))
            .inspect_err(|_| self.detach_process(pid))
            .with_context(|| format!("cannot record {}", program.display()))?;
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.apply_process_event(pid, EventKind::Found { parent_pid: 0, name: name.clone() });
        self.apply_process_event(pid, EventKind::Named(name));
        self.context
            .targets
            .insert(pid, TargetProcess { is_launching: true, ..TargetProcess::default() });
        self.observers.all().try_for_each(|it| it.target_added(pid, attach_kind, &mut self.context))
    }

    /// Starts to sample the processes that have joined. Their CPU clocks are read only now, so that
    /// the time which the attach took is not counted as a gap.
    pub(super) fn start_collecting(&mut self, joined: &[u32]) {
        // The first fetch starts the injected agents, so they start in all of the processes
        // together.
        self.observers.mode.fetch(&mut self.context);
        for &pid in joined {
            self.accounting.open(pid, Usage::read(pid, &Usage::default()).unwrap_or_default());
        }
        self.apply_enable_state();
        for &pid in joined.iter().filter(|pid| self.context.targets.contains_key(pid)) {
            self.api.discover(pid);
        }
        self.publish_enable_state();
        for pid in std::mem::take(&mut self.period.untracked_child_parents) {
            self.accounting.ignore_children_of(pid);
        }
        if joined.iter().any(|pid| self.context.targets.get(pid).is_some_and(|it| !it.is_launching))
        {
            self.begin(clock::now());
        }
    }

    /// Called once there is something to record.
    pub(super) fn begin(&mut self, time: u64) {
        if self.context.began.is_none() {
            self.context.began = Some(time);
            self.collectors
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
    pub(super) fn reattach(&mut self, pid: u32) -> Result<()> {
        let name = proc::stat(pid).map(|stat| text(&stat.name)).context("it has exited")?;
        if self.context.recorder.has_ended(pid)
            || self.context.recorder.name(pid).is_some_and(|it| !it.starts_with(&name))
        {
            self.detach_process(pid);
            self.observers.end_program(pid, self.context.now, &mut self.context);
            self.attach_process(pid)?;
        } else {
            self.collectors
                .attach(pid, &program_of(pid))
                .inspect_err(|_| self.detach_process(pid))?;
            self.snapshot_process(pid);
        }
        let mut joined = Vec::new();
        self.attach_descendants(pid, &mut joined);
        self.start_collecting(&joined);
        Ok(())
    }

    /// Tells the recorder of a process's present threads and mappings.
    pub(super) fn snapshot_process(&mut self, pid: u32) {
        for mut event in snapshot::process(pid, clock::now(), &mut self.files) {
            self.observers.notify_runtimes(&mut event, &mut self.context);
            self.context.recorder.apply(event);
        }
        self.observers.mode.snapshot_taken(pid, &mut self.context);
    }

    /// Removes a process from the session.
    pub(super) fn remove_target(&mut self, pid: u32) {
        self.detach_process(pid);
        self.observers.end_program(pid, self.context.now, &mut self.context);
        self.observers.all().for_each(|it| it.target_removed(pid, &mut self.context));
        self.forget_api_of(pid);
        self.context.enable_state.forget(Scope::Process(pid));
        self.context
            .recorder
            .tids(pid)
            .into_iter()
            .for_each(|tid| self.context.enable_state.forget(Scope::Thread(tid)));
        self.context.recorder.close(pid, self.context.now);
        self.context.targets.remove(&pid);
    }

    /// The targets that match a pid or a name, with their descendants.
    pub(super) fn targets_matching(&self, pid_or_name: &str) -> Result<FxHashSet<u32>> {
        let mut selected: FxHashSet<u32> = match pid_or_name.parse() {
            Ok(pid) => FxHashSet::from_iter([pid]),
            Err(_) => targets::matching(pid_or_name).into_iter().collect(),
        };
        selected.retain(|pid| self.context.targets.contains_key(pid));
        if selected.is_empty() {
            bail!("{pid_or_name} is not attached; `perftap status` lists the processes that are");
        }
        let descends = |&pid: &u32| self.ancestry(pid).any(|ancestor| selected.contains(&ancestor));
        Ok(self.context.targets.keys().copied().filter(descends).collect())
    }

    /// A target, then its ancestors as far as they are targets.
    pub(super) fn ancestry(&self, pid: u32) -> impl Iterator<Item = u32> {
        let parent = |&pid: &u32| {
            Some(self.accounting.usage(pid)?.parent)
                .filter(|it| self.context.targets.contains_key(it))
        };
        std::iter::successors(Some(pid), parent).take(self.context.targets.len())
    }

    /// The target that a scope lies in, and the thread if it is one.
    pub(super) fn target_of(&self, scope: Scope) -> Option<(u32, u32)> {
        match scope {
            Scope::Global => None,
            Scope::Process(pid) => self.context.targets.contains_key(&pid).then_some((pid, 0)),
            Scope::Thread(tid) => {
                let has_thread = |&pid: &u32| self.context.recorder.has_thread(pid, tid);
                self.context.targets.keys().copied().find(has_thread).map(|pid| (pid, tid))
            }
        }
    }

    /// The recording's task for a scope: `Some(None)` for the global scope, `None` for an unknown
    /// one.
    pub(super) fn task(&mut self, scope: Scope, time: u64) -> Option<Option<Task>> {
        if scope == Scope::Global {
            return Some(None);
        }
        Some(Some(match self.target_of(scope)? {
            (pid, 0) => Task::Process(self.context.recorder.process(pid)?),
            (pid, tid) => Task::Thread(self.context.recorder.thread(pid, tid, time)?),
        }))
    }

    fn attach_process(&mut self, pid: u32) -> Result<()> {
        let runtime = Runtime::of_process(pid, self.files.access());
        self.observers.mode.check_runtime(&|| runtime)?;
        self.collectors.attach(pid, &program_of(pid))?;
        let Some(stat) = proc::stat(pid) else {
            self.collectors.detach(pid);
            bail!("it has exited");
        };
        self.apply_process_event(
            pid,
            EventKind::Found { parent_pid: stat.parent, name: text(&stat.name) },
        );
        // A single-file application has no mapped library that identifies its runtime.
        runtime.into_iter().for_each(|it| self.observers.note_runtime(pid, it, &mut self.context));
        self.snapshot_process(pid);
        self.context.targets.entry(pid).or_default();
        let entry = InjectionPoint::Running(runtime, self.startup_attach.selection.as_ref());
        let joined = self
            .observers
            .all()
            .try_for_each(|it| it.target_added(pid, AttachKind::Running, &mut self.context));
        joined
            .and_then(|()| self.observers.mode.inject(pid, entry))
            .inspect_err(|_| self.remove_target(pid))
    }

    /// Removes the agent and the collectors' events from a process.
    fn detach_process(&mut self, pid: u32) {
        if let Err(error) = self.observers.mode.remove_agent(pid) {
            self.context.notice(format!("{error:#}."));
            self.detach_failures.push(format!("{error:#}"));
        }
        self.collectors.detach(pid);
    }

    pub(super) fn take_detach_failure(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.detach_failures).join("\n")).filter(|it| !it.is_empty())
    }

    /// Children are listed after their parent's events are open, so that no fork is missed.
    fn attach_descendants(&mut self, root: u32, joined: &mut Vec<u32>) {
        let mut parents = VecDeque::from([root]);
        while let Some(parent) = parents.pop_front() {
            for child in proc::children(parent) {
                if self.context.targets.contains_key(&child) {
                    continue;
                }
                if child == std::process::id() || self.watches.is_excluded(child) {
                    self.period.untracked_child_parents.push(parent);
                    continue;
                }
                match (self.attach_process(child), proc::stat(child)) {
                    (Ok(()), _) => {
                        joined.push(child);
                        parents.push_back(child);
                    }
                    (Err(error), Some(stat)) if !stat.has_exited() => {
                        let child = Named { pid: child, name: text(&stat.name) };
                        self.context.notice(format!(
                            "The child process {child} is not recorded: {error:#}."
                        ));
                        self.period.untracked_child_parents.push(parent);
                    }
                    // Its CPU time is about to be added to its parent's.
                    (Err(_), Some(_)) => joined.push(child),
                    (Err(_), None) => {}
                }
            }
        }
    }

    fn apply_process_event(&mut self, pid: u32, kind: EventKind) {
        self.context.recorder.apply(Event { time: clock::now(), pid, tid: pid, kind });
    }
}

fn program_of(pid: u32) -> PathBuf {
    format!("/proc/{}/exe", proc::live_thread(pid).unwrap_or(pid)).into()
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
