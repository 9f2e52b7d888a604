//! Carries out requests.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use perftap_capture::api::Scope;
use perftap_format::Mark;
use perftap_sys::users;
use rustc_hash::FxHashSet;

use super::Session;
use super::observers::Observers;
use crate::control::{Caller, Named, ProcessStatus, Reply, Request, Status, Target};
use crate::enable_state::Change;
use crate::observer::{AttachKind, InjectionPoint};
use crate::{RecordOptions, runtimes};

const MAX_MARK_LENGTH: usize = 4096;

impl Session {
    /// Adds targets, all of them or none, and returns the processes that were asked for.
    pub fn attach(
        &mut self,
        options: RecordOptions,
        paused: bool,
        targets: Vec<Target>,
    ) -> Result<Vec<Named>> {
        let may_signal = options.runtime_attach;
        self.reconfigure(self.collectors.options.with(options))?;
        self.reconcile(false);
        let could_signal = std::mem::replace(
            &mut self.context.may_signal,
            may_signal || self.settings.how.runtime_attach,
        );
        let (mut joined, mut named) = (Vec::new(), Vec::new());
        let result = targets
            .iter()
            .try_for_each(|target| self.attach_target(target, &mut joined, &mut named));
        let is_open_ended =
            targets.iter().any(|it| matches!(it, Target::Group(_) | Target::Awaited(_)));
        self.context.may_signal = could_signal || may_signal && is_open_ended && result.is_ok();
        if let Err(error) = result {
            joined.into_iter().for_each(|pid| self.remove_target(pid));
            return Err(error);
        }
        self.is_whole_run &= targets.iter().all(|it| matches!(it, Target::Launching { .. }));
        for target in targets {
            match target {
                Target::Group(group) => self.watches.add_group(group),
                Target::Awaited(name) => self.await_start(name),
                Target::Process(_) | Target::Launching { .. } => {}
            }
        }
        self.publish_awaited();
        named.retain(|pid| self.context.targets.contains_key(pid));
        for pid in &named {
            let target = self.context.targets.entry(*pid).or_default();
            target.is_explicit = true;
            // It belongs in the report even if it is never sampled.
            if !target.is_launching {
                self.context.recorder.process(*pid);
            }
        }
        if paused {
            self.change_enable_state(Scope::Global, Change::Stop, self.context.now);
        }
        self.start_collecting(&joined);
        Ok(named.into_iter().map(|pid| self.context.named(pid)).collect())
    }

    pub(super) fn serve(&mut self, request: Request, caller: Caller) {
        let result = match request {
            Request::Hello => Ok(Reply::Done),
            Request::Attach { how: options, paused, targets } => {
                self.attach(options, paused, targets).map(Reply::Processes)
            }
            Request::Detach(targets) => self.detach(&targets).map(Reply::Processes),
            Request::Switch { scope, on } => self.set_enabled(scope, on).map(|()| Reply::Done),
            Request::Mark { id, text } => self.mark(id, text).map(|()| Reply::Done),
            Request::Log { specs, on } => self.log(&specs, on).map(|()| Reply::Done),
            Request::Status => Ok(Reply::Status(Box::new(self.status()))),
            Request::StopWhenIdle { patience } => {
                let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
                // A target that has just exited must not make the request time out.
                self.reconcile(false);
                return self.waiting_for_idle.push((caller, deadline));
            }
            Request::Stop { terminate } => {
                let end = self.end.get_or_insert_default();
                end.terminate |= terminate;
                return end.callers.push(caller);
            }
        };
        // What a command has done is in the file by the time it returns.
        self.flush();
        caller.answer(result);
    }

    fn reconfigure(&mut self, options: RecordOptions) -> Result<()> {
        if self.collectors.samples_like(&options) {
            return Ok(());
        }
        if self.context.began.is_some()
            || !self.context.targets.is_empty()
            || !self.watches.is_empty()
        {
            ensure!(
                !options.needs_agent() && !self.collectors.options.needs_agent(),
                "a session's mode, interval and patterns are fixed once a target has joined; \
                 start another session"
            );
            bail!(
                "this session is in {} mode and samples {} at an interval of {}, which is fixed \
                 once a target has joined; start another session to sample differently",
                self.collectors.options.mode.unwrap_or_default().name(),
                self.collectors.event.name,
                self.collectors.event.interval
            );
        }
        let mode = self.collectors.reconfigure(options)?;
        let access = self.collectors.access();
        let search = perftap_binary::names::Search::new(self.settings.symbol_paths.clone());
        self.files = perftap_proc::files::Files::new(search, access.clone());
        self.observers = Observers::new(
            runtimes::open(&self.collectors.options, &self.temp_files, access),
            mode,
        );
        self.context.recorder.writer().setup(self.collectors.setup());
        self.listener.update(None, self.observers.mode.tracer());
        self.update_join_socket()
    }

    fn attach_target(
        &mut self,
        target: &Target,
        joined: &mut Vec<u32>,
        named: &mut Vec<u32>,
    ) -> Result<()> {
        match *target {
            Target::Process(pid) => {
                ensure!(
                    pid != std::process::id(),
                    "pid {pid} is this session itself; record it from another one"
                );
                self.watches.set_excluded(pid, false);
                self.attach_tree(pid, joined)?;
                named.push(pid);
            }
            Target::Launching { pid, ref program, ref set_up } => {
                let program = Path::new(program);
                self.attach_at_exec(
                    pid,
                    program,
                    InjectionPoint::Launching(program),
                    AttachKind::Launched(set_up),
                )?;
                joined.push(pid);
                named.push(pid);
            }
            Target::Group(ref group) => {
                let before = joined.len();
                self.attach_group(group, joined)?;
                let is_topmost = |&pid: &u32| {
                    perftap_proc::stat(pid).is_some_and(|it| !joined.contains(&it.parent))
                };
                named.extend(joined[before..].iter().copied().filter(is_topmost));
            }
            Target::Awaited(_) => {}
        }
        Ok(())
    }

    fn detach(&mut self, targets: &[String]) -> Result<Vec<Named>> {
        self.advance(None);
        let selected = |session: &Self| match targets {
            [] => Ok(session.context.targets.keys().copied().collect()),
            _ => targets.iter().try_fold(FxHashSet::default(), |mut selected, target| {
                selected.extend(session.targets_matching(target)?);
                Result::<_>::Ok(selected)
            }),
        };
        let mut leaving = selected(self)?;
        self.collectors.disable_before_reconciling(&|pid, tid| {
            !leaving.contains(&pid) && self.context.enable_state.is_on(pid, tid)
        });
        self.reconcile(true);
        // Children may have been born meanwhile, and targets may have exited.
        leaving.extend(selected(self).unwrap_or_default());
        leaving.retain(|pid| self.context.targets.contains_key(pid));
        let mut detached: Vec<Named> = leaving.iter().map(|&pid| self.context.named(pid)).collect();
        detached.sort();
        self.is_whole_run &= leaving.is_empty();
        for pid in leaving {
            self.accounting.abandon(pid);
            self.remove_target(pid);
            self.watches.set_excluded(pid, true);
        }
        if targets.is_empty() {
            self.watches = Default::default();
            self.publish_awaited();
        }
        self.apply_enable_state();
        self.take_detach_failure().map_or(Ok(detached), |failure| bail!(failure))
    }

    fn mark(&mut self, id: Option<i64>, text: String) -> Result<()> {
        ensure!(
            text.len() <= MAX_MARK_LENGTH,
            "a mark's text may have {MAX_MARK_LENGTH} bytes at most; shorten it"
        );
        // Reports are split at marks, so no gap should span one.
        self.reconcile(false);
        let time = self.context.recorder.relative(self.context.now);
        self.context.recorder.writer().add(Mark { time, id, text, thread: None });
        Ok(())
    }

    fn log(&mut self, specs: &[String], on: bool) -> Result<()> {
        self.reconcile(false);
        self.collectors.log(
            specs,
            on,
            &self.context.targets.keys().copied().collect::<Vec<_>>(),
        )?;
        self.apply_enable_state();
        Ok(())
    }

    fn status(&mut self) -> Status {
        self.reconcile(false);
        let process = |&pid: &u32| {
            let level = self.context.enable_state.level(Scope::Process(pid));
            let mut paused_threads = self.context.recorder.tids(pid);
            let threads = paused_threads.len();
            paused_threads
                .retain(|&tid| !self.context.enable_state.level(Scope::Thread(tid)).is_on());
            paused_threads.sort_unstable();
            ProcessStatus {
                pid,
                name: self.context.named(pid).name,
                threads,
                paused: !level.is_on(),
                level,
                paused_threads,
            }
        };
        let mut processes: Vec<_> = self.context.targets.keys().map(process).collect();
        processes.sort_by_key(|process| process.pid);

        let (setup, level) =
            (self.collectors.setup(), self.context.enable_state.level(Scope::Global));
        Status {
            session: self.name().into(),
            pid: std::process::id(),
            output: self.output.path().to_string_lossy().into_owned(),
            bytes: self.context.recorder.bytes_written(),
            mode: setup.mode,
            event: setup.event,
            interval: setup.interval,
            collector: setup.collector,
            elapsed_ns: self.context.recorder.relative(self.context.now),
            samples: self.context.samples,
            paused: !level.is_on(),
            level,
            allowed_users: self
                .settings
                .allowed_users
                .iter()
                .copied()
                .map(users::name_of)
                .collect(),
            watching: self.watches.descriptions(),
            processes,
        }
    }
}
