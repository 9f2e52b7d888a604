//! Attaches the pipeline to processes.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use perftap_agent::trace::Selection;
use perftap_proc as proc;
use perftap_proc::targets::Group;
use perftap_runtimes::Detected;
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;
use rustc_hash::FxHashSet;

use crate::accounting::Usage;
use crate::control::NamedProcess;
use crate::observer::{AttachKind, InjectionPoint, TargetProcess};
use crate::pipeline::Pipeline;

/// Processes that are attached together, and then started together or removed again.
pub(super) struct AttachBatch<'a> {
    pub(super) pipeline: &'a mut Pipeline,
    /// The children that must not be followed.
    excluded: &'a FxHashSet<u32>,
    /// The functions to trace, if they are not the session's.
    pub(super) selection: Option<Selection>,
    pub(super) joined: Vec<u32>,
    /// The targets with a child that is not followed.
    untracked_child_parents: Vec<u32>,
}

impl<'a> AttachBatch<'a> {
    pub(super) fn new(pipeline: &'a mut Pipeline, excluded: &'a FxHashSet<u32>) -> Self {
        let (selection, joined, untracked_child_parents) = Default::default();
        Self { pipeline, excluded, selection, joined, untracked_child_parents }
    }

    /// Attaches to a running process and its descendants.
    pub(super) fn tree(&mut self, root: u32) -> Result<()> {
        if !self.pipeline.context.targets.contains_key(&root) {
            let name = proc::stat(root).map(|stat| text(&stat.name)).unwrap_or_default();
            self.process(root).with_context(|| {
                format!("cannot attach to {}", NamedProcess { pid: root, name })
            })?;
            self.joined.push(root);
        }
        self.descendants(root);
        Ok(())
    }

    /// Attaches to every process of a group, and returns the topmost new ones. Failing to attach to
    /// a running one is an error.
    pub(super) fn group(&mut self, group: &Group) -> Result<Vec<u32>> {
        group.check()?;
        let before = self.joined.len();
        for pid in group.pids() {
            match self.tree(pid) {
                Err(error) if is_running(pid) => return Err(error),
                _ => {}
            }
        }
        let is_topmost =
            |&pid: &u32| proc::stat(pid).is_some_and(|it| !self.joined.contains(&it.parent));
        Ok(self.joined[before..].iter().copied().filter(is_topmost).collect())
    }

    /// Records a process from its exec of `program` on.
    pub(super) fn at_exec(
        &mut self,
        pid: u32,
        program: &Path,
        injection: InjectionPoint,
        kind: AttachKind,
    ) -> Result<()> {
        let pipeline = &mut *self.pipeline;
        (pipeline.observers.mode.check_runtime(&|| Detected::in_program(program), true))
            .and_then(|()| pipeline.collectors.attach(pid, program))
            .and_then(|()| pipeline.observers.mode.inject(pid, injection))
            .inspect_err(|_| pipeline.detach_process(pid))
            .with_context(|| format!("cannot record {}", program.display()))?;
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.apply(pid, EventKind::Found { parent_pid: 0, name: name.clone() });
        self.apply(pid, EventKind::Named(name));
        let Pipeline { observers, context, .. } = &mut *self.pipeline;
        context.targets.insert(pid, TargetProcess { is_launching: true, is_explicit: false });
        self.joined.push(pid);
        observers.all().try_for_each(|it| it.target_added(pid, kind, context))
    }

    /// Picks up the threads, mappings and children of a target that its events did not report.
    pub(super) fn refresh(mut self, pid: u32) -> Result<()> {
        let name = proc::stat(pid).map(|stat| text(&stat.name)).context("it has exited")?;
        let pipeline = &mut *self.pipeline;
        let recorder = &pipeline.context.recorder;
        if recorder.has_ended(pid) || recorder.name(pid).is_some_and(|it| !it.starts_with(&name)) {
            pipeline.detach_process(pid);
            pipeline.observers.end_program(pid, pipeline.context.now, &mut pipeline.context);
            self.process(pid)?;
        } else {
            let attached = pipeline.collectors.attach(pid, &program_of(pid));
            attached.inspect_err(|_| pipeline.detach_process(pid))?;
            pipeline.snapshot_process(pid);
        }
        self.descendants(pid);
        self.start();
        Ok(())
    }

    /// Starts to collect. The CPU clocks are read only after that, so that the time which the attach
    /// took is not counted as a gap.
    pub(super) fn start(self) {
        let Self { pipeline, joined, untracked_child_parents, .. } = self;
        // The first fetch starts the injected agents, so they start in all of the processes
        // together.
        pipeline.observers.mode.fetch(&mut pipeline.context);
        pipeline.apply_enable_state();
        for &pid in &joined {
            let usage = Usage::read(pid, &Usage::default()).unwrap_or_default();
            pipeline.reconciler.accounting.open(pid, usage);
        }
        let Pipeline { context, api, reconciler, collectors, .. } = pipeline;
        joined
            .iter()
            .filter(|it| context.targets.contains_key(it))
            .for_each(|&it| api.discover(it));
        api.publish(&context.enable_state);
        untracked_child_parents
            .into_iter()
            .for_each(|it| reconciler.accounting.ignore_children_of(it));
        if joined.iter().any(|pid| context.targets.get(pid).is_some_and(|it| !it.is_launching)) {
            context.begin(clock::now(), &collectors.event.notices);
        }
    }

    /// Removes the processes again.
    pub(super) fn cancel(self) {
        self.joined.into_iter().for_each(|pid| self.pipeline.remove_target(pid));
    }

    fn process(&mut self, pid: u32) -> Result<()> {
        let runtime = Detected::in_process(pid, self.pipeline.files.access());
        self.pipeline.observers.mode.check_runtime(&|| runtime, false)?;
        self.pipeline.collectors.attach(pid, &program_of(pid))?;
        let Some(stat) = proc::stat(pid) else {
            self.pipeline.collectors.detach(pid);
            bail!("it has exited");
        };
        self.apply(pid, EventKind::Found { parent_pid: stat.parent, name: text(&stat.name) });
        let pipeline = &mut *self.pipeline;
        // A single-file application has no mapped library that identifies its runtime.
        if let Some(runtime) = runtime {
            pipeline.observers.add_runtime(pid, runtime, &mut pipeline.context);
        }
        pipeline.snapshot_process(pid);
        let Pipeline { observers, context, .. } = pipeline;
        context.targets.entry(pid).or_default();
        let injection = InjectionPoint::Running(self.selection.as_ref());
        let added =
            observers.all().try_for_each(|it| it.target_added(pid, AttachKind::Running, context));
        let injected = added.and_then(|()| observers.mode.inject(pid, injection));
        injected.inspect_err(|_| pipeline.remove_target(pid))
    }

    /// Children are listed after their parent's events are open, so that no fork is missed.
    fn descendants(&mut self, root: u32) {
        let mut parents = VecDeque::from([root]);
        while let Some(parent) = parents.pop_front() {
            for child in proc::children(parent) {
                if self.pipeline.context.targets.contains_key(&child) {
                    continue;
                }
                if child == std::process::id() || self.excluded.contains(&child) {
                    self.untracked_child_parents.push(parent);
                    continue;
                }
                match (self.process(child), proc::stat(child)) {
                    (Ok(()), _) => {
                        self.joined.push(child);
                        parents.push_back(child);
                    }
                    (Err(error), Some(stat)) if !stat.has_exited() => {
                        let child = NamedProcess { pid: child, name: text(&stat.name) };
                        let text = format!("The child process {child} is not recorded: {error:#}.");
                        self.pipeline.context.notice(text);
                        self.untracked_child_parents.push(parent);
                    }
                    // Its CPU time is about to be added to its parent's.
                    (Err(_), Some(_)) => self.joined.push(child),
                    (Err(_), None) => {}
                }
            }
        }
    }

    fn apply(&mut self, pid: u32, kind: EventKind) {
        self.pipeline.context.recorder.apply(Event { time: clock::now(), pid, tid: pid, kind });
    }
}

pub(super) fn is_running(pid: u32) -> bool {
    proc::stat(pid).is_some_and(|stat| !stat.has_exited())
}

fn program_of(pid: u32) -> PathBuf {
    proc::paths::exe(proc::live_thread(pid).unwrap_or(pid))
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
