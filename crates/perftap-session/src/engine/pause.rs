//! Pauses and resumes collection: in the recording, in the modes and in the kernel.

use anyhow::{Result, bail};
use perftap_capture::api::Scope;
use perftap_format::Switch;
use perftap_sys::clock;

use super::Session;
use crate::enable_state::Change;

impl Session {
    /// Carries out a request to start or stop.
    pub(super) fn set_enabled(&mut self, scope: Scope, on: bool) -> Result<()> {
        self.advance(None);
        match scope {
            Scope::Process(pid) if self.target_of(scope).is_none() => {
                bail!("pid {pid} is not attached; `perftap status` lists the processes that are")
            }
            Scope::Thread(tid) if self.target_of(scope).is_none() => {
                bail!(
                    "no attached process has a thread {tid}; `ps -T -p PID` lists a process's \
                     threads"
                )
            }
            _ => {}
        }
        self.is_whole_run = false;
        if !on {
            let is_stopping = |pid, tid| {
                [Scope::Global, Scope::Process(pid), Scope::Thread(tid)].contains(&scope)
            };
            self.collectors.disable_before_reconciling(&|pid, tid| {
                self.context.enable_state.is_on(pid, tid) && !is_stopping(pid, tid)
            });
        }
        self.reconcile(!on && scope == Scope::Global);
        self.change_enable_state(
            scope,
            if on { Change::Start } else { Change::Stop },
            self.context.now,
        );
        self.apply_enable_state();
        self.publish_enable_state();
        Ok(())
    }

    /// Changes a level's state as of `time`, and returns its new state if that differs. The
    /// kernel's events follow with the next `apply_enable_state`.
    pub(super) fn change_enable_state(
        &mut self,
        scope: Scope,
        change: Change,
        time: u64,
    ) -> Option<bool> {
        let task = self.task(scope, time)?;
        let (observers, context) = (&mut self.observers, &mut self.context);
        observers.all().for_each(|it| it.catch_up(time, context));
        observers.all().for_each(|it| it.before_enable_change(time, context));
        let on = context.enable_state.change(scope, change)?;
        observers.all().for_each(|it| it.catch_up(time, context));
        let switch = Switch { time: context.recorder.relative(time), task, on };
        context.recorder.writer().add(switch);
        observers.all().for_each(|it| it.after_enable_change(time, context));
        Some(on)
    }

    pub(super) fn apply_enable_state(&mut self) {
        self.collectors.set_enabled(&|pid, tid| self.context.enable_state.is_on(pid, tid));
        let unknown = self.observers.mode.kernel_state_applied(clock::now(), &mut self.context);
        unknown.into_iter().for_each(|pid| self.collectors.request_thread_snapshot(pid));
    }
}
