//! The sampling events of each CPU.

use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, anyhow};
use aya::programs::ProgramFd;
use perftap_sys::perf::{Attr, Event};
use perftap_sys::{bpf, clock};
use rustc_hash::FxHashMap;

use super::periods;
use crate::denial::{self, EventScope};
use crate::events::dither::Dither;
use crate::events::{SamplingEvent, Source, Trigger};

type Sources = Vec<(Source, Attr)>;
type GroupsByCpu = FxHashMap<u32, Group>;

/// One CPU's event group. The first event is the leader, which enables and disables all.
#[derive(Default)]
struct Group {
    events: Vec<Event>,
    links: Vec<OwnedFd>,
    /// Only for cycles, which each CPU counts at its own pace.
    dither: Option<Dither>,
}

pub(super) struct CpuEvents {
    program: ProgramFd,
    /// Kept to open the events of a CPU that comes online.
    sources: Sources,
    opened: GroupsByCpu,
    /// Whether the sources are not irregular timers.
    is_periodic: bool,
    /// False once the sources are irregular timers.
    may_become_irregular: bool,
    /// The old periodic timers, kept until the given time while the irregular ones start up.
    superseded: Option<(GroupsByCpu, u64)>,
    /// Varies the periodic timer's period, or says when to look at the cycle counters.
    dither: Option<Dither>,
    cycle_period: Option<u64>,
}

impl CpuEvents {
    pub(super) fn new(program: ProgramFd, sources: Sources, event: &SamplingEvent) -> Self {
        let cpus = perftap_proc::online_cpus().len();
        let (opened, superseded) = (GroupsByCpu::default(), None);
        Self {
            program,
            sources,
            opened,
            is_periodic: true,
            may_become_irregular: event.trigger == Trigger::Timer,
            superseded,
            dither: event.sample_time().map(|it| Dither::for_cpus(it, clock::now(), cpus)),
            cycle_period: (event.trigger == Trigger::Cycles).then_some(event.interval),
        }
    }

    /// Samples these CPUs from now on. One that has been offline needs new events.
    pub(super) fn set_cpus(&mut self, cpus: &[u32], on: bool) -> Result<()> {
        self.opened.retain(|cpu, _| cpus.contains(cpu));
        for &cpu in cpus {
            if let Entry::Vacant(vacant) = self.opened.entry(cpu) {
                let group = Group::open(&self.sources, cpu, &self.program, self.is_periodic)?;
                vacant.insert(group).set_enabled(on)?;
            }
        }
        Ok(())
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        self.superseded = None;
        self.opened.values().try_for_each(|group| group.set_enabled(on))
    }

    /// [Varies](crate::events::dither) the period. Returns the new weight of a timer's samples.
    pub(super) fn vary_period(&mut self) -> Option<u64> {
        let period = self.dither.as_mut().filter(|_| self.is_periodic)?.poll(clock::now())?;
        for group in self.opened.values_mut() {
            // It fails only for a CPU that has gone offline.
            match self.cycle_period {
                Some(nominal) => group.vary_cycle_period(nominal).ok(),
                None => group.set_period(period.length).ok(),
            };
        }
        self.cycle_period.is_none().then_some(period.weight)
    }

    /// Replaces a periodic timer by [irregular](periods) ones. A later call closes the periodic
    /// one.
    pub(super) fn make_irregular(&mut self, on: bool) -> Result<()> {
        self.superseded.take_if(|(_, until)| clock::now() > *until);
        let is_due = std::mem::take(&mut self.may_become_irregular);
        let Some((source, attr)) = self.sources.first().filter(|_| is_due) else {
            return Ok(());
        };
        let periods = periods::irregular(attr.sample_period, self.opened.len());
        let with_period = |&period| {
            let mut attr = *attr;
            attr.sample_period = period;
            (source.clone(), attr)
        };
        let sources: Sources = periods.iter().map(with_period).collect();
        // Open all before enabling any: the first irregular tick disables the periodic timer's
        // samples.
        let opened = self
            .opened
            .keys()
            .map(|&cpu| Ok((cpu, Group::open(&sources, cpu, &self.program, false)?)));
        let opened = opened.collect::<Result<GroupsByCpu>>()?;
        let periodic = std::mem::replace(&mut self.opened, opened);
        (self.sources, self.is_periodic) = (sources, false);
        self.set_enabled(on)?;
        self.superseded = on.then(|| (periodic, clock::now() + periods[0]));
        Ok(())
    }
}

impl Group {
    /// Opens the events disabled. Periodic events get a BPF cookie.
    fn open(sources: &Sources, cpu: u32, program: &ProgramFd, is_periodic: bool) -> Result<Self> {
        let has_cpu = |it: &Source| it.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        let mut group = Self::default();
        let mut add = |mut attr: Attr| {
            attr.set_disabled(group.events.is_empty().into());
            let event = Event::open_in_group(&attr, -1, cpu as i32, group.events.first())?;
            match is_periodic {
                true => {
                    group.links.push(bpf::attach_with_cookie(program.as_fd(), event.as_fd(), 1)?)
                }
                false => event.run(program.as_fd())?,
            }
            group.events.push(event);
            io::Result::Ok(())
        };
        let opened = sources.iter().filter(|it| has_cpu(&it.0)).try_for_each(|it| add(it.1));
        opened.map_err(|error| anyhow!(denial::explain(&error, EventScope::KernelEvent)))?;
        Ok(group)
    }

    fn set_period(&self, period: u64) -> io::Result<()> {
        self.events.iter().try_for_each(|event| event.set_period(period))
    }

    fn vary_cycle_period(&mut self, nominal: u64) -> io::Result<()> {
        let Some(event) = self.events.first() else { return Ok(()) };
        let period = self.dither.get_or_insert(Dither::new(nominal, 0)).poll(event.read()?[0]);
        period.map_or(Ok(()), |period| event.set_period(period.length))
    }

    fn set_enabled(&self, on: bool) -> io::Result<()> {
        self.events.first().map_or(Ok(()), |leader| leader.set_enabled(on))
    }
}
