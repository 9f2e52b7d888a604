//! The collector that samples every process with per-CPU perf events, for kernels without eBPF.

use std::path::Path;

use anyhow::{Result, anyhow};
use perftap_proc::files::Files;
use perftap_stacks::{Event, EventKind, RawSample};
use perftap_sys::clock;
use perftap_sys::perf::{self, Attr, abi};

use super::attrs;
use super::records::{Body, Entry};
use super::rings::{Rings, Stream};
use super::sampler::{ring_size, syscall};
use crate::denial::{self, EventScope};
use crate::events::dither::{Dither, SamplePeriod};
use crate::events::{SamplingEvent, Source, Trigger};
use crate::{Collector, EventBatch, IsOn, Reconciliation};

/// The pid of a task that has been reaped and still runs.
const DEAD: u32 = u32::MAX;

/// The events see every pid namespace, and give a task outside ours the pid 0. Its records are dropped.
pub struct MachineSampler {
    event: SamplingEvent,
    rings: Rings,
    /// One for each CPU of `rings`, in the same order.
    tracking: Vec<perf::Event>,
    sampling: Vec<perf::Event>,
    /// Only in the initial namespace is pid 0 nothing but the idle task.
    keeps_idle: bool,
    is_on: bool,
    /// Only for the timer.
    dither: Option<Dither>,
    period: SamplePeriod,
}

impl MachineSampler {
    /// Opens the events, disabled. For CPU time, `event` has to be the timer.
    pub fn new(event: SamplingEvent) -> Result<Self> {
        let sample_type =
            event.sources.first().map_or(0, |it| attrs::sampling(&event, it).sample_type);
        let rings = Rings::new(ring_size(&event), sample_type)?;
        let dither = || Dither::for_cpus(event.interval, clock::now(), rings.cpus().len());
        let mut sampler = Self {
            dither: (event.trigger == Trigger::Timer).then(dither),
            period: SamplePeriod::fixed(event.interval),
            rings,
            event,
            tracking: Vec::new(),
            sampling: Vec::new(),
            keeps_idle: perftap_proc::is_in_initial_pid_namespace(),
            is_on: false,
        };
        sampler.open_new_cpus().map(|()| sampler)
    }

    fn open_new_cpus(&mut self) -> Result<()> {
        for (index, cpu) in self.rings.cpus().into_iter().enumerate().skip(self.tracking.len()) {
            let open = |mut attr: Attr, stream, is_on| {
                attr.set_inherit(0);
                let event = perf::Event::open(&attr, -1, cpu as i32)?;
                self.rings.connect(&event, index, stream)?;
                event.set_enabled(is_on).map(|()| event)
            };
            let explain = |error| anyhow!(denial::explain(&error, EventScope::KernelEvent));
            self.tracking
                .push(open(attrs::tracking(true), Stream::Tracking, true).map_err(explain)?);
            for source in &self.event.sources {
                if source.cpus.as_ref().is_none_or(|it| it.contains(&cpu)) {
                    let event = open(self.attr(source), Stream::Samples, self.is_on);
                    self.sampling.push(event.map_err(explain)?);
                }
            }
        }
        Ok(())
    }

    fn attr(&self, source: &Source) -> Attr {
        let mut attr = attrs::sampling(&self.event, source);
        attr.sample_period = self.period.length;
        if self.event.trigger == Trigger::Timer {
            attr.config = abi::PERF_COUNT_SW_CPU_CLOCK.into();
            attr.set_exclude_idle((!self.keeps_idle).into());
        }
        // Any process may be Go's, whose callers only frame pointers reach.
        attr.set_exclude_callchain_user(0);
        attr
    }

    fn vary_period(&mut self) {
        if let Some(period) = self.dither.as_mut().and_then(|it| it.poll(clock::now())) {
            self.period = period;
            // It fails only for a CPU that has gone offline.
            self.sampling.iter().for_each(|it| drop(it.set_period(period.length)));
        }
    }

    fn translate(&self, entry: Entry, files: &mut Files) -> Option<Event> {
        let Entry { time, pid, tid, cpu, .. } = entry;
        let is_inside = |pid| pid != 0 && pid != DEAD;
        match entry.body {
            Body::Sample { kernel, raw, callers }
                if is_inside(pid) || pid == 0 && self.keeps_idle =>
            {
                let leaf =
                    (self.event.trigger == Trigger::Syscalls).then(|| syscall(&raw, &callers));
                let weight = self.period.weight;
                let sample =
                    RawSample { cpu, weight, leaf, kernel, callers, ..RawSample::default() };
                let tid = if tid == DEAD { 0 } else { tid };
                Some(Event { time, pid, tid, kind: EventKind::Sample(sample) })
            }
            _ if is_inside(pid) => entry.into_event(files).filter(|it| is_inside(it.pid)),
            _ => None,
        }
    }
}

impl Collector for MachineSampler {
    fn name(&self) -> &'static str {
        "perf"
    }

    fn attach(&mut self, _: u32, _: &Path) -> Result<()> {
        Ok(())
    }

    fn detach(&mut self, _: u32) {}

    fn set_enabled(&mut self, is_on: IsOn) {
        if std::mem::replace(&mut self.is_on, is_on(0, 0)) != self.is_on {
            // It fails only for a CPU that has gone offline.
            self.sampling.iter().for_each(|it| drop(it.set_enabled(self.is_on)));
        }
    }

    fn poll(&mut self, files: &mut Files, reconciliation: Option<Reconciliation>) -> EventBatch {
        let (drained, mut notices) = (self.rings.take(), Vec::new());
        if reconciliation.is_some()
            && let Err(error) = self.rings.add_new_cpus().and_then(|_| self.open_new_cpus())
        {
            notices.push(format!("A CPU that came online is not sampled: {error:#}."));
        }
        if drained.loss_flags.overrun && !self.event.is_cpu() {
            notices.push(
                "Some samples were lost, so the counts are too low; raise --interval.".into(),
            );
        }
        let events =
            drained.entries.into_iter().filter_map(|it| self.translate(it, files)).collect();
        self.vary_period();
        EventBatch { events, until: drained.until, loss_flags: drained.loss_flags, notices }
    }

    fn samples_at_random(&self) -> bool {
        true
    }
}
