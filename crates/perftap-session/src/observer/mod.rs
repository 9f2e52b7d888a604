//! The interface between the pipeline and the modes and runtimes.
//!
//! Each is an [`Observer`]: it owns its state, receives the session's callbacks, and works on a
//! [`Context`]. The mode is also the [`Driver`], which controls how processes are recorded.

mod context;
mod notices;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
pub(crate) use context::{Context, TargetProcess};
use perftap_agent::gate::BlockedExec;
use perftap_agent::trace::Selection;
use perftap_format::PreviousSegment;
use perftap_runtimes::Detected;
use perftap_service::client::Tracer;
use perftap_stacks::Event;

/// The callbacks of a session. Times are on the monotonic clock, not relative to the recording.
pub(crate) trait Observer {
    /// A process has become a target. An error fails the attach.
    fn target_added(&mut self, _pid: u32, _kind: AttachKind, _: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Called for an event before the recorder sees it.
    fn event(&mut self, _: &mut Event, _: &mut Context) {}

    /// Writes everything up to `time`, under the current enable state.
    fn catch_up(&mut self, _time: u64, _: &mut Context) {}

    /// Collection may be about to be paused or resumed.
    fn before_enable_change(&mut self, _time: u64, _: &Context) {}

    /// Collection has been paused or resumed.
    fn after_enable_change(&mut self, _time: u64, _: &mut Context) {}

    /// The session has run one iteration of its loop, and processed the events up to now.
    fn tick(&mut self, _: &mut Context) {}

    /// CPU time has been reconciled.
    fn reconciled(&mut self, _: &mut Context) {}

    /// The file is about to be written.
    fn flush(&mut self, _: &mut Context) {}

    /// A segment has ended just after a `flush`, and every id of it is invalid. An observer gets
    /// those of threads anew, and copies the stacks and waits that it still needs from `previous`.
    fn begin_segment(&mut self, _previous: &mut PreviousSegment, _: &mut Context) {}

    /// A process's program has ended, has been replaced, or is being detached. This is the last
    /// moment at which the recorder takes names for it.
    fn program_ended(&mut self, _pid: u32, _time: u64, _: &mut Context) {}

    /// A target leaves the session, after the end of its program.
    fn target_removed(&mut self, _pid: u32, _: &mut Context) {}

    /// The session ends. Every target is about to leave.
    fn closing(&mut self, _: &mut Context) {}
}

/// What only a mode does. The defaults are those of sample mode.
pub(crate) trait Driver: Observer {
    /// Fails, before anything is done to a process, if the mode cannot record its runtime.
    fn check_runtime(&self, _: &dyn Fn() -> Option<Detected>, _is_starting: bool) -> Result<()> {
        Ok(())
    }

    /// A target has mapped a runtime, or was found with it. The runtime may not have started yet.
    fn runtime_found(&mut self, _pid: u32, _: Detected, _: &mut Context) {}

    /// Injects the agent into a process, if the mode needs it.
    fn inject(&mut self, _pid: u32, _: InjectionPoint) -> Result<()> {
        Ok(())
    }

    /// Removes the agent again.
    fn remove_agent(&mut self, pid: u32) -> Result<()> {
        self.tracer().map_or(Ok(()), |tracer| tracer.detach(pid))
    }

    /// The tracer that manages the agent, if the mode has one.
    fn tracer(&self) -> Option<&Arc<Tracer>> {
        None
    }

    /// Fetches the mode's own events. It is called after the collectors are polled, so that it has
    /// everything up to the end of their batch.
    fn fetch(&mut self, _: &mut Context) {}

    /// Whether events arrive so fast that the session should not sleep.
    fn is_busy(&self) -> bool {
        false
    }

    /// Passes an event that the session keeps on to the recorder.
    fn record(&mut self, event: Event, context: &mut Context) {
        context.recorder.apply(event);
    }

    /// The recorder has been told of a process's present threads and mappings.
    fn snapshot_taken(&mut self, _pid: u32, _: &mut Context) {}

    /// The enable state has been in effect in the kernel since `time`. Returns the processes that
    /// need a thread snapshot.
    fn kernel_state_applied(&mut self, _time: u64, _: &mut Context) -> Vec<u32> {
        Vec::new()
    }
}

/// How a process was attached.
#[derive(Clone, Copy)]
pub(crate) enum AttachKind<'a> {
    /// It was running.
    Running,
    /// It is about to exec, and the launch has set these runtimes up.
    Launched(&'a [String]),
    /// It is held in the middle of its exec.
    Held,
}

/// The state of a process when the agent is injected.
pub(crate) enum InjectionPoint<'a> {
    /// It runs, and may have been marked with functions of its own to trace.
    Running(Option<&'a Selection>),
    /// It is about to exec this program.
    Launching(&'a Path),
    /// It is held in the middle of its exec.
    Held(BlockedExec),
}
