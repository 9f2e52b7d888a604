//! The modes. Each is a [`Driver`], and writes its own kinds of record.

mod concurrency;
mod memory;
mod trace;

use anyhow::Result;
use perftap_binary::names::Search;
use perftap_capture::ptrace::ProcPoller;
use perftap_service::client::Tracer;
use perftap_service::protocol::AgentMode;

use crate::observer::{Driver, InjectionPoint, Observer};
use crate::{Mode, RecordOptions};

/// Sample mode, which adds nothing to what the pipeline does in every mode.
pub(crate) struct Sampling;

impl Observer for Sampling {}

impl Driver for Sampling {}

/// With `via_service`, the service runs the agent in other users' processes.
pub(crate) fn open(
    options: &RecordOptions,
    via_service: bool,
    search: Search,
    poller: ProcPoller,
) -> Result<Box<dyn Driver>> {
    Ok(match options.mode.unwrap_or_default() {
        Mode::Sample => Box::new(Sampling),
        Mode::Concurrency => Box::<concurrency::Timelines>::default(),
        Mode::Trace => {
            let tracer = Tracer::new(
                AgentMode::Calls(options.functions.clone()),
                via_service,
                search,
                poller,
            )?;
            Box::new(trace::Tracing::new(tracer, options))
        }
        Mode::Memory => {
            let tracer = Tracer::new(
                AgentMode::Heap(options.heap_interval()?),
                via_service,
                search,
                poller,
            )?;
            Box::new(memory::Heaps::new(tracer, options.runtime_attach))
        }
    })
}

fn inject_agent(tracer: &Tracer, pid: u32, entry: InjectionPoint) -> Result<()> {
    match entry {
        InjectionPoint::Running(selection) => tracer.attach(pid, selection),
        InjectionPoint::Launching(program) => tracer.await_exec(pid, program),
        InjectionPoint::Held(held) => tracer.attach_held(held),
    }
}
