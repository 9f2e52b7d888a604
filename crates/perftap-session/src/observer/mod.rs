//! The one way in which the engine reaches the modes and the runtimes.
//!
//! Each is an [`Observer`]: it owns its state, is told of the session's moments, and works on a
//! [`Context`]. The mode is also the [`Driver`], which has a say in how processes are recorded.

mod context;
mod notices;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
pub(crate) use context::{Context, Member};
use perftap_agent::gate::Held;
use perftap_agent::trace::Selection;
use perftap_collect::runtimes::{Kind, Runtime};
use perftap_service::client::Tracer;
use perftap_stacks::Event;

/// The moments of a session. Times are those of the clock, not of the recording.
pub(crate) trait Observer {
    /// A process has become a member. An error fails the attach.
    fn joined(&mut self, _pid: u32, _arrival: Arrival, _: &mut Context) -> Result<()> {
        Ok(())
    }

    /// The runtimes that it has come upon by itself since it was last asked.
    fn take_found(&mut self, _: &Context) -> Vec<(u32, Runtime)> {
        Vec::new()
    }

    /// A member has mapped a runtime, or was found with it. The runtime may not have started yet.
    fn runtime_found(&mut self, _pid: u32, _: Runtime, _: &mut Context) {}

    /// Something has happened, of which the recorder does not know yet.
    fn event(&mut self, _: &mut Event, _: &mut Context) {}

    /// Everything up to a time is due, under the switches as they are now.
    fn catch_up(&mut self, _time: u64, _: &mut Context) {}

    /// A switch may be about to change.
    fn switching(&mut self, _time: u64, _: &Context) {}

    /// A switch has turned collection on or off.
    fn switched(&mut self, _time: u64, _: &mut Context) {}

    /// The session has made a step, and taken in the events up to the present.
    fn tick(&mut self, _: &mut Context) {}

    /// The ledger has been settled.
    fn settled(&mut self, _: &mut Context) {}

    /// The file is about to be written.
    fn flush(&mut self, _: &mut Context) {}

    /// A process's program has ended, has been replaced, or is being detached. This is the last
    /// moment at which the recorder takes names for it.
    fn program_ended(&mut self, _pid: u32, _time: u64, _: &mut Context) {}

    /// A member leaves the session, after the end of its program.
    fn left(&mut self, _pid: u32, _: &mut Context) {}

    /// The session ends. Every member is about to leave.
    fn closing(&mut self, _: &mut Context) {}
}

/// What only a mode does. The defaults are those of sample mode.
pub(crate) trait Driver: Observer {
    /// Fails, before anything is done to a process, if the mode cannot record its runtime.
    fn vet(&self, _runtime: &dyn Fn() -> Option<Runtime>) -> Result<()> {
        Ok(())
    }

    /// Puts into a process what the mode needs there.
    fn enter(&mut self, _pid: u32, _: Entry) -> Result<()> {
        Ok(())
    }

    /// Takes it out again.
    fn withdraw(&mut self, pid: u32) -> Result<()> {
        self.tracer().map_or(Ok(()), |tracer| tracer.detach(pid))
    }

    /// What keeps the agent in the processes, if the mode has one.
    fn tracer(&self) -> Option<&Arc<Tracer>> {
        None
    }

    /// Fetches what the mode gathers by itself. It follows the collectors' harvest, so that it has
    /// everything up to then.
    fn fetch(&mut self, _: &mut Context) {}

    /// Whether so much has come that the session should not rest.
    fn is_busy(&self) -> bool {
        false
    }

    /// Passes an event that the session keeps on to the recorder.
    fn record(&mut self, event: Event, context: &mut Context) {
        context.recorder.apply(event);
    }

    /// The recorder has been told of a process's present threads and mappings.
    fn described(&mut self, _pid: u32, _: &mut Context) {}

    /// The kernel has had the switches since this time. Returns the processes that need a survey.
    fn kernel_switched(&mut self, _time: u64, _: &mut Context) -> Vec<u32> {
        Vec::new()
    }
}

/// How a process has come into the session.
#[derive(Clone, Copy)]
pub(crate) enum Arrival<'a> {
    /// It was running.
    Running,
    /// It is about to exec, and the launch has set these runtimes up.
    Launched(&'a [Kind]),
    /// It is held in the midst of its exec.
    Held,
}

/// The state in which a mode finds a process.
pub(crate) enum Entry<'a> {
    /// It runs, perhaps with a runtime, and may have been marked with functions of its own to trace.
    Running(Option<Runtime>, Option<&'a Selection>),
    /// It is about to exec this program.
    Launching(&'a Path),
    /// It is held in the midst of its exec.
    Held(Held),
}
