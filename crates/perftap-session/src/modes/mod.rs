//! The modes. Each is a [`Driver`], and writes its own kinds of record.

mod concurrency;
mod memory;
mod trace;

use anyhow::Result;
use perftap_binary::names::Search;
use perftap_service::client::Tracer;
use perftap_service::protocol::AgentWork;

use crate::observer::{Driver, Entry, Observer};
use crate::{How, Mode};

/// Sample mode, which adds nothing to what the engine does in every mode.
pub(crate) struct Sampling;

impl Observer for Sampling {}

impl Driver for Sampling {}

/// If the session `is_served`, the service runs the agent in other accounts' processes.
pub(crate) fn open(how: &How, is_served: bool, search: Search) -> Result<Box<dyn Driver>> {
    Ok(match how.mode.unwrap_or_default() {
        Mode::Sample => Box::new(Sampling),
        Mode::Concurrency => Box::<concurrency::Timeline>::default(),
        Mode::Trace => {
            let tracer = Tracer::new(AgentWork::Calls(how.functions.clone()), is_served, search)?;
            Box::new(trace::Tracing::new(tracer, how.functions.include.clone()))
        }
        Mode::Memory => {
            let tracer = Tracer::new(AgentWork::Heap(how.heap_interval()?), is_served, search)?;
            Box::new(memory::Heaps::new(tracer))
        }
    })
}

fn bring_agent(tracer: &Tracer, pid: u32, entry: Entry) -> Result<()> {
    match entry {
        Entry::Running(_, selection) => tracer.attach(pid, selection),
        Entry::Launching(program) => tracer.await_exec(pid, program),
        Entry::Held(held) => tracer.attach_held(held),
    }
}
