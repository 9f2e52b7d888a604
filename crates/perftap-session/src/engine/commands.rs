//! Carries out requests.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use perftap_collect::api::Scope;
use perftap_format::Mark;
use perftap_sys::users;
use rustc_hash::FxHashSet;

use super::Session;
use super::observers::Observers;
use crate::control::{Caller, Named, ProcessStatus, Reply, Request, Status, Target};
use crate::observer::{Arrival, Entry};
use crate::switches::Change;
use crate::{How, runtimes};

const LONGEST_MARK: usize = 4096;

impl Session {
    /// Adds targets, all of them or none, and returns the processes that were asked for.
    pub fn attach(&mut self, how: How, paused: bool, targets: Vec<Target>) -> Result<Vec<Named>> {
        let may_signal = how.runtime_attach;
        self.reconfigure(self.sources.how.with(how))?;
        self.settle(false);
        let could_signal = std::mem::replace(
            &mut self.context.may_signal,
            may_signal || self.settings.how.runtime_attach,
        );
        let (mut joined, mut named) = (Vec::new(), Vec::new());
        let result =
            targets.iter().try_for_each(|target| self.join_target(target, &mut joined, &mut named));
        let is_open_ended =
            targets.iter().any(|it| matches!(it, Target::Group(_) | Target::Awaited(_)));
        self.context.may_signal = could_signal || may_signal && is_open_ended && result.is_ok();
        if let Err(error) = result {
            joined.into_iter().for_each(|pid| self.part_from(pid));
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
        named.retain(|pid| self.context.members.contains_key(pid));
        for pid in &named {
            let member = self.context.members.entry(*pid).or_default();
            member.is_named = true;
            // It belongs in the report even if it is never sampled.
            if !member.is_launching {
                self.context.recorder.process(*pid);
            }
        }
        if paused {
            self.change_switch(Scope::Global, Change::Stop, self.context.now);
        }
        self.welcome(&joined);
        Ok(named.into_iter().map(|pid| self.context.named(pid)).collect())
    }

    pub(super) fn serve(&mut self, request: Request, caller: Caller) {
        let result = match request {
            Request::Hello => Ok(Reply::Done),
            Request::Attach { how, paused, targets } => {
                self.attach(how, paused, targets).map(Reply::Processes)
            }
            Request::Detach(targets) => self.detach(&targets).map(Reply::Processes),
            Request::Switch { scope, on } => self.switch(scope, on).map(|()| Reply::Done),
            Request::Mark { id, text } => self.mark(id, text).map(|()| Reply::Done),
            Request::Log { specs, on } => self.log(&specs, on).map(|()| Reply::Done),
            Request::Status => Ok(Reply::Status(Box::new(self.status()))),
            Request::StopWhenIdle { patience } => {
                let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
                // A target that has just exited must not use up the patience.
                self.settle(false);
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

    fn reconfigure(&mut self, how: How) -> Result<()> {
        if self.sources.samples_like(&how) {
            return Ok(());
        }
        if self.context.began.is_some()
            || !self.context.members.is_empty()
            || !self.watches.is_empty()
        {
            ensure!(
                !how.needs_agent() && !self.sources.how.needs_agent(),
                "a session's mode, interval and patterns are fixed once a target has joined; start another session"
            );
            bail!(
                "this session is in {} mode and samples {} at an interval of {}, which is fixed once a target has joined; \
                 start another session to sample differently",
                self.sources.how.mode.unwrap_or_default().name(),
                self.sources.event.name,
                self.sources.event.interval
            );
        }
        let mode = self.sources.reconfigure(how)?;
        self.observers = Observers::new(runtimes::open(&self.sources.how, &self.litter), mode);
        self.context.recorder.writer().setup(self.sources.setup());
        self.listener.update(None, self.observers.mode.tracer());
        self.update_door()
    }

    fn join_target(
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
                self.watches.decline(pid, false);
                self.join_family(pid, joined)?;
                named.push(pid);
            }
            Target::Launching { pid, ref program, ref set_up } => {
                let program = Path::new(program);
                self.join_exec(pid, program, Entry::Launching(program), Arrival::Launched(set_up))?;
                joined.push(pid);
                named.push(pid);
            }
            Target::Group(ref group) => {
                let before = joined.len();
                self.join_group(group, joined)?;
                let is_topmost = |&pid: &u32| {
                    perftap_collect::proc::stat(pid).is_some_and(|it| !joined.contains(&it.parent))
                };
                named.extend(joined[before..].iter().copied().filter(is_topmost));
            }
            Target::Awaited(_) => {}
        }
        Ok(())
    }

    fn detach(&mut self, targets: &[String]) -> Result<Vec<Named>> {
        self.advance(None);
        let meant = |session: &Self| match targets {
            [] => Ok(session.context.members.keys().copied().collect()),
            _ => targets.iter().try_fold(FxHashSet::default(), |mut meant, target| {
                meant.extend(session.members_meant_by(target)?);
                Result::<_>::Ok(meant)
            }),
        };
        let mut leaving = meant(self)?;
        self.sources.switch_before_settling(&|pid, tid| {
            !leaving.contains(&pid) && self.context.switches.is_on(pid, tid)
        });
        self.settle(true);
        // Children may have been born meanwhile, and members may have exited.
        leaving.extend(meant(self).unwrap_or_default());
        leaving.retain(|pid| self.context.members.contains_key(pid));
        let mut detached: Vec<Named> = leaving.iter().map(|&pid| self.context.named(pid)).collect();
        detached.sort();
        self.is_whole_run &= leaving.is_empty();
        for pid in leaving {
            self.ledger.abandon(pid);
            self.part_from(pid);
            self.watches.decline(pid, true);
        }
        if targets.is_empty() {
            self.watches = Default::default();
            self.publish_awaited();
        }
        self.apply_switches();
        self.take_detach_failure().map_or(Ok(detached), |failure| bail!(failure))
    }

    fn mark(&mut self, id: Option<i64>, text: String) -> Result<()> {
        ensure!(
            text.len() <= LONGEST_MARK,
            "a mark's text may have {LONGEST_MARK} bytes at most; shorten it"
        );
        // Reports are cut at marks, so no gap should reach across one.
        self.settle(false);
        let time = self.context.recorder.relative(self.context.now);
        self.context.recorder.writer().add(Mark { time, id, text, thread: None });
        Ok(())
    }

    fn log(&mut self, specs: &[String], on: bool) -> Result<()> {
        self.settle(false);
        self.sources.log(specs, on, &self.context.members.keys().copied().collect::<Vec<_>>())?;
        self.apply_switches();
        Ok(())
    }

    fn status(&mut self) -> Status {
        self.settle(false);
        let process = |&pid: &u32| {
            let level = self.context.switches.level(Scope::Process(pid));
            let mut paused_threads = self.context.recorder.tids(pid);
            let threads = paused_threads.len();
            paused_threads.retain(|&tid| !self.context.switches.level(Scope::Thread(tid)).is_on());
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
        let mut processes: Vec<_> = self.context.members.keys().map(process).collect();
        processes.sort_by_key(|process| process.pid);

        let (setup, level) = (self.sources.setup(), self.context.switches.level(Scope::Global));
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
