//! Decides which processes the pipeline follows: those that are asked for, and those that join
//! later.

mod attach;
mod startup_attach;
mod tree;
mod watches;

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use attach::{AttachBatch, is_running};
use perftap_agent::gate::BlockedExec;
use perftap_agent::join::JoinRequest;
use perftap_agent::trace::Selection;
use perftap_capture::api::Scope;
use perftap_proc as proc;
use perftap_proc::targets::Group;
use perftap_sys::clock;
use rustc_hash::FxHashSet;
use startup_attach::{StartupAttach, is_perftap};
pub(crate) use tree::Terminated;
use watches::Watches;

use crate::control::{NamedProcess, Target};
use crate::enable_state::Change;
use crate::observer::{AttachKind, Context, InjectionPoint};
use crate::pipeline::Pipeline;

pub(crate) struct Targets {
    pub(crate) watches: Watches,
    startup_attach: StartupAttach,
    /// Processes that were detached or could not be attached, and must not be attached
    /// automatically.
    excluded: FxHashSet<u32>,
    /// Whether all targets so far were launched, and no command or signal has interrupted their
    /// recording.
    pub(crate) is_whole_run: bool,
    /// The command that was launched together with `--all`, and whose end is that of the recording.
    command: Option<u32>,
    /// The last failure to attach to a process that joined by itself before recording had begun.
    pub(crate) failure_before_start: Option<String>,
}

impl Targets {
    pub(crate) fn new() -> Self {
        let (watches, excluded, failure_before_start) = Default::default();
        let startup_attach = StartupAttach::new();
        Self {
            watches,
            startup_attach,
            excluded,
            is_whole_run: true,
            command: None,
            failure_before_start,
        }
    }

    pub(crate) fn has_command_ended(&self, context: &Context) -> bool {
        self.command
            .is_some_and(|it| context.recorder.has_ended(it) || !context.targets.contains_key(&it))
    }

    /// Readable when a program asks to join.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.startup_attach.descriptors()
    }

    /// Sets whether programs may ask to join.
    pub(crate) fn accept_joins(&mut self, is_open: bool) -> Result<()> {
        self.startup_attach.accept_joins(is_open)
    }

    /// Adds targets, all of them or none, and returns the processes that were asked for.
    pub(crate) fn attach(
        &mut self,
        targets: Vec<Target>,
        paused: bool,
        pipeline: &mut Pipeline,
    ) -> Result<Vec<NamedProcess>> {
        for target in &targets {
            if let Target::Process(pid) = target {
                self.excluded.remove(pid);
            }
        }
        let (mut batch, mut named) = (AttachBatch::new(pipeline, &self.excluded), Vec::new());
        if let Err(error) =
            targets.iter().try_for_each(|it| attach_target(it, &mut batch, &mut named))
        {
            batch.cancel();
            return Err(error);
        }
        self.is_whole_run &= targets.iter().all(|it| matches!(it, Target::Launching { .. }));
        let Pipeline { collectors, context, observers, api, .. } = &mut *batch.pipeline;
        let has_all = targets.iter().any(Target::is_all);
        api.has_all |= has_all;
        for target in targets {
            match target {
                Target::Group(Group::All) if collectors.options.is_system_wide() => {
                    self.watches.add_all();
                    context.is_system_wide = true;
                    context.begin(clock::now(), &collectors.event.notices);
                }
                Target::Launching { pid, .. } if has_all => self.command = Some(pid),
                Target::Group(group) => self.watches.add_group(group),
                // A program is given by its name, or by the absolute path of its file.
                Target::Awaited(program) => {
                    let file = Some(PathBuf::from(&program)).filter(|it| it.is_absolute());
                    let name = file.as_ref().and_then(|it| it.file_name()?.to_str());
                    let name = name.unwrap_or(&program).to_owned();
                    if collectors.options.needs_agent() {
                        self.startup_attach.hold_next_exec(&name, file);
                    }
                    self.watches.await_start(name);
                }
                Target::Process(_) | Target::Launching { .. } => {}
            }
        }
        self.watches.publish_awaited(collectors);
        named.retain(|pid| context.targets.contains_key(pid));
        named.iter().for_each(|&pid| context.mark_explicit(pid));
        if paused {
            observers.change_enable_state(Scope::Global, Change::Stop, context.now, context);
        }
        batch.start();
        Ok(named.into_iter().map(|pid| pipeline.context.named(pid)).collect())
    }

    /// Removes processes, given by pid or name, and their descendants; all targets if the list is
    /// empty.
    pub(crate) fn detach(
        &mut self,
        names: &[String],
        pipeline: &mut Pipeline,
    ) -> Result<Vec<NamedProcess>> {
        ensure!(
            !pipeline.context.is_system_wide,
            "this session records every process, so none can be detached; use `perftap pause` or \
             `perftap stop`"
        );
        pipeline.advance();
        let mut leaving = tree::matching(names, pipeline)?;
        pipeline.collectors.disable_before_reconciling(&|pid, tid| {
            !leaving.contains(&pid) && pipeline.context.enable_state.is_on(pid, tid)
        });
        pipeline.reconcile(true);
        // Children may have been born meanwhile, and targets may have exited.
        leaving.extend(tree::matching(names, pipeline).unwrap_or_default());
        leaving.retain(|pid| pipeline.context.targets.contains_key(pid));
        let mut detached: Vec<_> = leaving.iter().map(|&pid| pipeline.context.named(pid)).collect();
        detached.sort();
        self.is_whole_run &= leaving.is_empty();
        for pid in leaving {
            pipeline.reconciler.accounting.abandon(pid);
            pipeline.remove_target(pid);
            self.excluded.insert(pid);
        }
        if names.is_empty() {
            (self.watches, self.excluded) = Default::default();
            self.watches.publish_awaited(&mut pipeline.collectors);
        }
        pipeline.apply_enable_state();
        pipeline.take_detach_failure().map_or(Ok(detached), |failure| bail!(failure))
    }

    /// Attaches to the processes that wait for it, and to new ones of the watched groups and names.
    pub(crate) fn attach_new(&mut self, pipeline: &mut Pipeline) {
        self.watches.take_caught(pipeline);
        for request in self.startup_attach.join_requests() {
            self.attach_joining(&request, pipeline);
        }
        if let Some((name, held)) = self.startup_attach.next_held(|it| self.watches.is_awaited(it))
        {
            self.attach_held(&name, held, pipeline);
        }
        self.attach_listed(pipeline);
    }

    /// Looks in `/proc` for what the collectors have not reported.
    pub(crate) fn rescan(&mut self, pipeline: &mut Pipeline) {
        let has_lost_events = std::mem::take(&mut pipeline.needs_rescan);
        if has_lost_events {
            pipeline.context.notice(
                "New threads and mappings have gone unreported, so for a moment some samples \
                 may be missing or have the names of code that was mapped there before."
                    .into(),
            );
            if pipeline.context.is_system_wide {
                pipeline.forget_discovered();
            }
        }
        let unmapped_pids = pipeline.context.recorder.take_unmapped_pids();
        for pid in pipeline.context.pids() {
            let has_ended = pipeline.context.recorder.has_ended(pid);
            if has_ended
                && !pipeline.context.is_system_wide
                && proc::stat(pid).is_some_and(|stat| !stat.is_exiting)
            {
                // The kernel removes the perf events of a process that gains privileges in an exec.
                if let Err(error) = AttachBatch::new(pipeline, &self.excluded).refresh(pid) {
                    let process = pipeline.context.named(pid);
                    pipeline
                        .context
                        .notice(format!("{process} is recorded no further: {error:#}."));
                    pipeline.reconciler.accounting.abandon(pid);
                    pipeline.remove_target(pid);
                }
            } else if has_ended
                || pipeline.context.targets.get(&pid).is_none_or(|it| it.is_launching)
            {
                continue;
            } else if has_lost_events {
                // If it has exited, the next reconciliation finds out.
                if let Err(error) = AttachBatch::new(pipeline, &self.excluded).refresh(pid)
                    && proc::non_exiting_thread(pid).is_some()
                {
                    let process = pipeline.context.named(pid);
                    pipeline.context.notice(format!("Events of {process} are missing: {error:#}."));
                }
            } else if unmapped_pids.contains(&pid) {
                pipeline.snapshot_process(pid);
            }
        }
        self.excluded.retain(|&pid| clock::process_cpu_time(pid).is_some());
        pipeline.api.rescan();
        pipeline.files.sweep();
    }

    fn attach_joining(
        &mut self,
        &JoinRequest { pid, ref text, .. }: &JoinRequest,
        pipeline: &mut Pipeline,
    ) {
        // It may be the child of a target, whose fork event has not been read yet.
        pipeline.advance();
        if pipeline.context.targets.contains_key(&pid)
            || self.excluded.contains(&pid)
            || is_perftap(pid)
        {
            return;
        }
        let mut batch = AttachBatch::new(pipeline, &self.excluded);
        batch.selection =
            serde_json::from_slice(text).ok().filter(|it| *it != Selection::default());
        match batch.tree(pid) {
            Ok(()) => batch.pipeline.context.mark_explicit(pid),
            Err(error) => report_failure(&error, &mut self.failure_before_start, batch.pipeline),
        }
        batch.start();
    }

    fn attach_held(&mut self, name: &str, held: BlockedExec, pipeline: &mut Pipeline) {
        let pid = held.pid;
        pipeline.advance();
        self.watches.stop_awaiting(name);
        if pipeline.context.targets.contains_key(&pid) {
            return;
        }
        let mut batch = AttachBatch::new(pipeline, &self.excluded);
        match batch.at_exec(pid, name.as_ref(), InjectionPoint::Held(held), AttachKind::Held) {
            Ok(()) => {
                batch.pipeline.context.mark_explicit(pid);
                batch.start();
            }
            Err(error) => report_failure(&error, &mut self.failure_before_start, pipeline),
        }
    }

    fn attach_listed(&mut self, pipeline: &mut Pipeline) {
        let (grouped, started) = self.watches.list(&mut pipeline.collectors);
        let mut new_pids = [grouped, started.clone()].concat();
        new_pids
            .retain(|it| !pipeline.context.targets.contains_key(it) && !self.excluded.contains(it));
        if new_pids.is_empty() {
            return;
        }
        // Most are children of targets, whose fork events have not been read yet.
        pipeline.advance();
        new_pids.retain(|pid| !pipeline.context.targets.contains_key(pid));
        let (mut batch, mut failed) = (AttachBatch::new(pipeline, &self.excluded), Vec::new());
        for pid in new_pids {
            let is_awaited = started.contains(&pid);
            match batch.tree(pid) {
                Ok(()) if is_awaited => self.watches.note_late_start(pid, batch.pipeline),
                Err(error) if is_running(pid) || is_awaited => {
                    failed.push(pid);
                    report_failure(&error, &mut self.failure_before_start, batch.pipeline);
                }
                _ => {}
            }
        }
        batch.start();
        self.excluded.extend(failed);
    }
}

/// Adds the processes that the user has asked for to `named`.
fn attach_target(target: &Target, batch: &mut AttachBatch, named: &mut Vec<u32>) -> Result<()> {
    match *target {
        Target::Process(pid) => {
            ensure!(
                pid != std::process::id(),
                "pid {pid} is this session itself; record it from another one"
            );
            batch.tree(pid)?;
            named.push(pid);
        }
        Target::Launching { pid, ref program, ref set_up } => {
            let program = Path::new(program);
            batch.at_exec(
                pid,
                program,
                InjectionPoint::Launching(program),
                AttachKind::Launched(set_up),
            )?;
            named.push(pid);
        }
        Target::Group(Group::All) if batch.pipeline.collectors.options.is_system_wide() => {}
        // None is named, so `stop --terminate` signals none.
        Target::Group(Group::All) => drop(batch.group(&Group::All)?),
        Target::Group(ref group) => named.extend(batch.group(group)?),
        Target::Awaited(_) => {}
    }
    Ok(())
}

fn report_failure(
    error: &anyhow::Error,
    before_start: &mut Option<String>,
    pipeline: &mut Pipeline,
) {
    if pipeline.context.began.is_none() {
        *before_start = Some(format!("{error:#}"));
    }
    pipeline.context.notice(format!("A process is missing: {error:#}."));
}
