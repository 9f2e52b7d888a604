//! Attaches the sampling program to the sampling event.

use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use aya::programs::ProgramFd;
use perftap_sys::perf::{Attr, Event, abi};

use super::cpu_events::CpuEvents;
use super::object::Object;
use crate::events::{self, SamplingEvent, Source};

const ON_TRACEPOINT: &str = "on_tracepoint";

/// The perf events that run the sampler. While disabled, they add no overhead to the machine.
pub(super) enum Trigger {
    PerCpu(CpuEvents),
    /// A tracepoint runs the program on every CPU for as long as one event is open, enabled or not.
    Tracepoint(ProgramFd, Box<Attr>, Option<Event>),
}

impl Trigger {
    /// `None` if the event needs no perf events.
    pub(super) fn new(
        event: &SamplingEvent,
        samples_idle: bool,
        object: &Object,
    ) -> Result<Option<Self>> {
        let first = event.sources.first().context("the event has no source")?;
        let Some(name) = program(event) else { return Ok(None) };
        let program = object.fd(name)?.try_clone()?;
        let attr = |source| attr(event, source, samples_idle);
        if name == ON_TRACEPOINT {
            return Ok(Some(Self::Tracepoint(program, attr(first).into(), None)));
        }
        let sources = event.sources.iter().map(|it| (it.clone(), attr(it))).collect();
        Ok(Some(Self::PerCpu(CpuEvents::new(program, sources, event))))
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        match self {
            Self::PerCpu(events) => events.set_enabled(on),
            Self::Tracepoint(program, attr, event) => {
                *event = on.then(|| Event::open(attr, 0, -1)).transpose()?;
                event.iter().try_for_each(|event| event.run(program.as_fd()))
            }
        }
    }
}

/// The program that the event's perf events run. System calls are sampled from a BTF tracepoint
/// instead.
pub(super) fn program(event: &SamplingEvent) -> Option<&'static str> {
    let first = event.sources.first().filter(|_| event.trigger != events::Trigger::Syscalls)?;
    Some(if first.kind == abi::PERF_TYPE_TRACEPOINT { ON_TRACEPOINT } else { "on_event" })
}

/// Software events run the program each time, and it samples one in this many.
pub(super) fn one_in(event: &SamplingEvent) -> u32 {
    let is_subsampled = !event.is_cpu() && !event.sources.first().is_some_and(Source::is_hardware);
    if is_subsampled { event.interval.try_into().unwrap_or(u32::MAX) } else { 1 }
}

fn attr(event: &SamplingEvent, source: &Source, samples_idle: bool) -> Attr {
    let mut attr = Attr { type_: source.kind, config: source.config[0], ..Attr::default() };
    (attr.config1, attr.config2) = (source.config[1], source.config[2]);
    if event.trigger == events::Trigger::Timer {
        attr.config = abi::PERF_COUNT_SW_CPU_CLOCK.into();
        attr.set_exclude_idle((!samples_idle).into());
    }
    attr.sample_period = event.interval / u64::from(one_in(event));
    attr.set_disabled(1);
    attr
}
