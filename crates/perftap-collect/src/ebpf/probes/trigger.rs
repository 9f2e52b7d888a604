//! Has the sampling event run our program.

use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};
use perftap_sys::bpf::{Hook, Program};
use perftap_sys::perf::{Attr, Event, abi};
use rustc_hash::FxHashMap;

use super::maps::{Loader, Maps};
use super::object::Supply;
use crate::denial::{self, Wanted};
use crate::events::{self, SamplingEvent, Source};

/// While it is off, it costs the machine nothing.
pub(super) enum Trigger {
    /// The events of each CPU, and what it takes to open those of one that comes online.
    PerCpu(Program, Vec<(Source, Attr)>, FxHashMap<u32, Vec<Event>>),
    Calls(Program, Option<OwnedFd>),
    /// A tracepoint runs the program on every CPU for as long as one event is open, enabled or not.
    Tracepoint(Program, Box<Attr>, Option<Event>),
}

impl Trigger {
    pub(super) fn new(event: &SamplingEvent, loader: &Loader, maps: &Maps) -> Result<Self> {
        let first = event.sources.first().context("the event has no source")?;
        let is_drawn = !event.is_cpu() && !first.is_hardware();
        let one_in = if is_drawn { event.interval.min(u32::MAX.into()) } else { 1 };
        let constants = [
            ("one_in", one_in),
            ("weight", event.sample_time().unwrap_or(event.interval)),
            ("counts_cycles", (event.trigger == events::Trigger::Cycles).into()),
            ("is_sampler", 1),
            ("ring_size", maps.ring_sizes.per_cpu as u64),
        ]
        .map(|(name, number)| (name, Supply::Number(number)));
        let load = |name, hook| loader.load(maps, name, hook, &constants);
        let attr = |source| attr(event, source, event.interval / one_in);
        if event.trigger == events::Trigger::Syscalls {
            return Ok(Self::Calls(load("on_call", loader.tracepoint("sys_enter")?)?, None));
        }
        if first.kind == abi::PERF_TYPE_TRACEPOINT {
            let program = load("on_tracepoint", Hook::PerfTracepoint)?;
            return Ok(Self::Tracepoint(program, attr(first).into(), None));
        }
        let sources = event.sources.iter().map(|it| (it.clone(), attr(it))).collect();
        Ok(Self::PerCpu(load("on_event", Hook::PerfEvent)?, sources, FxHashMap::default()))
    }

    /// Samples these CPUs from now on. One that has been offline needs new events.
    pub(super) fn set_cpus(&mut self, cpus: &[u32], on: bool) -> Result<()> {
        let Self::PerCpu(program, sources, events) = self else { return Ok(()) };
        events.retain(|cpu, _| cpus.contains(cpu));
        for &cpu in cpus {
            let Entry::Vacant(vacant) = events.entry(cpu) else { continue };
            let has_cpu = |it: &Source| it.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
            let opened = sources.iter().filter(|it| has_cpu(&it.0)).map(|(_, attr)| {
                let event = open(attr, -1, cpu as i32, program)?;
                event.set_enabled(on).map(|()| event)
            });
            let opened = opened.collect::<io::Result<_>>();
            vacant.insert(opened.map_err(|it| anyhow!(denial::explain(&it, Wanted::KernelEvent)))?);
        }
        Ok(())
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        match self {
            Self::PerCpu(.., events) => {
                events.values().flatten().try_for_each(|event| event.set_enabled(on))?
            }
            Self::Calls(program, link) => *link = on.then(|| program.attach()).transpose()?,
            Self::Tracepoint(program, attr, event) => {
                *event = on.then(|| open(attr, 0, -1, program)).transpose()?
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

fn open(attr: &Attr, pid: i32, cpu: i32, program: &Program) -> io::Result<Event> {
    let event = Event::open(attr, pid, cpu)?;
    event.run(program)?;
    Ok(event)
}
