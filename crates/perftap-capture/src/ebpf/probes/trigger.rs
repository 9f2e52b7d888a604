//! Attaches the sampling program to the sampling event.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use perftap_sys::bpf::{Hook, Program};
use perftap_sys::perf::{Attr, Event, abi};

use super::cpu_events::CpuEvents;
use super::maps::{Loader, Maps};
use super::object::ExternValue;
use crate::events::{self, SamplingEvent, Source};

/// While disabled, it adds no overhead to the machine.
pub(super) enum Trigger {
    PerCpu(CpuEvents),
    Syscalls(Program, Option<OwnedFd>),
    /// A tracepoint runs the program on every CPU for as long as one event is open, enabled or not.
    Tracepoint(Program, Box<Attr>, Option<Event>),
}

impl Trigger {
    pub(super) fn new(event: &SamplingEvent, loader: &Loader, maps: &Maps) -> Result<Self> {
        let first = event.sources.first().context("the event has no source")?;
        let is_subsampled = !event.is_cpu() && !first.is_hardware();
        let one_in = if is_subsampled { event.interval.min(u32::MAX.into()) } else { 1 };
        let is_timer = event.trigger == events::Trigger::Timer;
        let constants = [
            ("is_timer", is_timer.into()),
            ("one_in", one_in),
            ("weight", event.sample_time().unwrap_or(event.interval)),
            ("counts_cycles", (event.trigger == events::Trigger::Cycles).into()),
            ("is_sampler", 1),
            ("ring_size", maps.ring_sizes.per_cpu as u64),
        ]
        .map(|(name, number)| (name, ExternValue::Number(number)));
        let load = |name, hook| loader.load(maps, name, hook, &constants);
        let attr = |source| attr(event, source, event.interval / one_in);
        if event.trigger == events::Trigger::Syscalls {
            return Ok(Self::Syscalls(load("on_call", loader.tracepoint("sys_enter")?)?, None));
        }
        if first.kind == abi::PERF_TYPE_TRACEPOINT {
            let program = load("on_tracepoint", Hook::PerfTracepoint)?;
            return Ok(Self::Tracepoint(program, attr(first).into(), None));
        }
        let sources = event.sources.iter().map(|it| (it.clone(), attr(it))).collect();
        Ok(Self::PerCpu(CpuEvents::new(load("on_event", Hook::PerfEvent)?, sources, is_timer)))
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        match self {
            Self::PerCpu(events) => events.set_enabled(on)?,
            Self::Syscalls(program, link) => *link = on.then(|| program.attach()).transpose()?,
            Self::Tracepoint(program, attr, event) => {
                *event = on.then(|| Event::open(attr, 0, -1)).transpose()?;
                event.iter().try_for_each(|event| event.run(program))?
            }
        }
        Ok(())
    }
}

fn attr(event: &SamplingEvent, source: &Source, period: u64) -> Attr {
    let mut attr = Attr { type_: source.kind, config: source.config[0], ..Attr::default() };
    (attr.config1, attr.config2) = (source.config[1], source.config[2]);
    if event.trigger == events::Trigger::Timer {
        attr.config = abi::PERF_COUNT_SW_CPU_CLOCK.into();
        attr.set_exclude_idle(1);
    }
    attr.sample_period = period;
    attr.set_disabled(1);
    attr
}
