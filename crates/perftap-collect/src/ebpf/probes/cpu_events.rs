//! The sampling events of each CPU.

use std::collections::hash_map::Entry;
use std::io;

use anyhow::{Result, anyhow};
use perftap_sys::bpf::Program;
use perftap_sys::clock;
use perftap_sys::perf::{Attr, Event};
use rustc_hash::FxHashMap;

use super::periods;
use crate::denial::{self, Wanted};
use crate::events::Source;

type Sources = Vec<(Source, Attr)>;
/// Each CPU's events are a group, which the first switches on and off.
type Opened = FxHashMap<u32, Vec<Event>>;

pub(super) struct CpuEvents {
    program: Program,
    /// What it takes to open the events of a CPU that comes online.
    sources: Sources,
    opened: Opened,
    is_periodic_timer: bool,
    /// The periodic timers while irregular ones take over, and when they are no longer needed.
    superseded: Option<(Opened, u64)>,
}

impl CpuEvents {
    pub(super) fn new(program: Program, sources: Sources, is_periodic_timer: bool) -> Self {
        Self { program, sources, opened: Opened::default(), is_periodic_timer, superseded: None }
    }

    /// Samples these CPUs from now on. One that has been offline needs new events.
    pub(super) fn set_cpus(&mut self, cpus: &[u32], on: bool) -> Result<()> {
        self.opened.retain(|cpu, _| cpus.contains(cpu));
        for &cpu in cpus {
            if let Entry::Vacant(vacant) = self.opened.entry(cpu) {
                vacant.insert(open_all(&self.sources, cpu, &self.program, on)?);
            }
        }
        Ok(())
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        self.superseded = None;
        self.opened.values().filter_map(|it| it.first()).try_for_each(|it| it.set_enabled(on))
    }

    /// Replaces a periodic timer by [irregular](periods) ones. A later call closes the periodic one.
    pub(super) fn make_irregular(&mut self, on: bool) -> Result<()> {
        self.superseded.take_if(|(_, until)| clock::now() > *until);
        let is_periodic = std::mem::take(&mut self.is_periodic_timer);
        let Some((source, attr)) = self.sources.first().filter(|_| is_periodic) else {
            return Ok(());
        };
        let periods = periods::irregular(attr.sample_period, self.opened.len());
        let with_period = |&period| {
            let mut attr = *attr;
            attr.sample_period = period;
            (source.clone(), attr)
        };
        let sources: Sources = periods.iter().map(with_period).collect();
        // None may tick before all are open, since its first tick silences the periodic timer.
        let opened = self.opened.keys().map(|&cpu| {
            let events = open_all(&sources, cpu, &self.program, false)?;
            Ok((cpu, events))
        });
        let opened = opened.collect::<Result<Opened>>()?;
        let periodic = std::mem::replace(&mut self.opened, opened);
        self.sources = sources;
        self.set_enabled(on)?;
        self.superseded = on.then(|| (periodic, clock::now() + periods[0]));
        Ok(())
    }
}

fn open_all(sources: &Sources, cpu: u32, program: &Program, on: bool) -> Result<Vec<Event>> {
    let has_cpu = |it: &Source| it.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
    let open = || {
        let mut group: Vec<Event> = Vec::new();
        for (_, attr) in sources.iter().filter(|it| has_cpu(&it.0)) {
            let mut attr = *attr;
            attr.set_disabled(group.is_empty().into());
            let event = Event::open_in_group(&attr, -1, cpu as i32, group.first())?;
            event.run(program)?;
            group.push(event);
        }
        group.first().map_or(Ok(()), |leader| leader.set_enabled(on)).map(|()| group)
    };
    open().map_err(|error| anyhow!(denial::explain(&error, Wanted::KernelEvent)))
}
