//! The session's collectors: one that samples, and perhaps one that logs tracepoints.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use perftap_collect::events::{self, LoggedTracepoint, Pace, SamplingEvent};
use perftap_collect::files::Files;
use perftap_collect::perf::{self, Logger};
use perftap_collect::{Audit, Caught, Collector, Harvest, IsOn, denial, ebpf, ptrace};
use perftap_format::{Setup, Weight};
use perftap_stacks::Event;

use super::heap::Heaps;
use super::tracing::Tracing;
use crate::ledger::Sight;
use crate::{How, Mode, Settings, Tier};

pub(super) struct Sources {
    pub(super) how: How,
    pub(super) event: SamplingEvent,
    tier: Option<Tier>,
    sampler: Option<Box<dyn Collector>>,
    collector_name: &'static str,
    pub(super) tracing: Option<Tracing>,
    logged: Vec<LoggedTracepoint>,
    logger: Option<Logger>,
    /// Logged events from after the sampler's last harvest.
    early: Vec<Event>,
}

impl Sources {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let mut sources = Self::open(&settings.how, settings.collector)?;
        sources.log(&settings.log_events, true, &[])?;
        Ok(sources)
    }

    pub(super) fn open(how: &How, tier: Option<Tier>) -> Result<Self> {
        let mut event = resolve(how, tier)?;
        let (sampler, tracing) = open(how, &mut event, tier)?;
        Ok(Self {
            how: how.clone(),
            event,
            tier,
            collector_name: sampler.name(),
            sampler: Some(sampler),
            tracing,
            logged: Vec::new(),
            logger: None,
            early: Vec::new(),
        })
    }

    /// Whether these settings sample just as the present ones do.
    pub(super) fn samples_like(&self, how: &How) -> Result<bool> {
        let key = |it: &How| (it.mode.unwrap_or_default(), it.label.clone(), it.functions.clone());
        let resolve = |how| resolve(how, self.tier);
        Ok(*how == self.how || resolve(how)? == resolve(&self.how)? && key(how) == key(&self.how))
    }

    /// Samples in another way. Nothing may be attached.
    pub(super) fn reconfigure(&mut self, how: How) -> Result<()> {
        let mut event = resolve(&how, self.tier)?;
        // The old buffers go first, since a plain user may lock only so much memory.
        self.sampler = None;
        let opened = open(&how, &mut event, self.tier);
        if opened.is_ok() {
            (self.how, self.event) = (how, event);
        }
        let ((sampler, tracing), result) = match opened {
            Ok(opened) => (opened, Ok(())),
            Err(error) => (open(&self.how, &mut self.event, self.tier)?, Err(error)),
        };
        self.tracing = tracing;
        self.collector_name = sampler.name();
        self.sampler = Some(sampler);
        result
    }

    /// Adds tracepoints to the log, or removes them, for the processes that are attached.
    pub(super) fn log(&mut self, specs: &[String], on: bool, pids: &[u32]) -> Result<()> {
        if specs.is_empty() {
            return Ok(());
        }
        let named = events::logged(specs)?;
        let mut logged = self.logged.clone();
        logged.retain(|old| named.iter().all(|new| new.id != old.id));
        logged.extend(named.into_iter().filter(|_| on));
        let mut logger = (!logged.is_empty()).then(|| Logger::new(logged.clone())).transpose()?;
        if let Some(logger) = &mut logger {
            // It fails only for a process that has just exited, since the sampler was let in.
            pids.iter().for_each(|&pid| drop(logger.attach(pid, Path::new(""))));
        }
        (self.logged, self.logger) = (logged, logger);
        Ok(())
    }

    pub(super) fn setup(&self) -> Setup {
        Setup {
            mode: self.how.mode.unwrap_or_default().name().into(),
            collector: self.collector_name.into(),
            event: self.event.name.clone(),
            label: self.how.label.clone(),
            weight: if self.event.is_cpu() { Weight::CpuTime } else { Weight::Events },
            interval: self.event.interval,
            kernel: self.event.kernel,
        }
    }

    /// In memory mode.
    pub(super) fn heaps(&mut self) -> Option<&mut Heaps> {
        self.tracing.as_mut()?.heaps.as_mut()
    }

    pub(super) fn sight(&self) -> Sight {
        Sight {
            sample_time: self.event.sample_time().filter(|_| !self.how.needs_agent()),
            kernel: self.event.kernel,
            is_by_chance: [ebpf::Sampler::NAME, ptrace::Sampler::NAME]
                .contains(&self.collector_name),
        }
    }

    /// Whether so little comes from the kernel that waking up for it is most of the cost.
    pub(super) fn is_leisurely(&self) -> bool {
        self.how.mode.unwrap_or_default() == Mode::Sample
            && self.event.is_cpu()
            && self.collector_name == ebpf::Sampler::NAME
    }

    pub(super) fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        let attached = self.collectors().try_for_each(|collector| collector.attach(pid, program));
        attached.inspect_err(|_| self.detach(pid))
    }

    pub(super) fn detach(&mut self, pid: u32) {
        self.tracing.iter().for_each(|tracing| tracing.tracer.detach(pid));
        self.collectors().for_each(|collector| collector.detach(pid));
    }

    pub(super) fn switch(&mut self, is_on: IsOn) {
        self.collectors().for_each(|collector| collector.switch(is_on));
    }

    pub(super) fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest {
        let nothing = || Harvest { until: perftap_sys::clock::now(), ..Harvest::default() };
        let mut harvest = self.sampler.as_mut().map_or_else(nothing, |it| it.poll(files, audit));
        if let Some(logger) = &mut self.logger {
            let log = logger.poll(files, audit);
            self.early.extend(log.events);
            harvest.notices.extend(log.notices);
            harvest.trouble |= log.trouble;
        }
        if !self.early.is_empty() {
            harvest.events.extend(self.early.extract_if(.., |event| event.time <= harvest.until));
            harvest.events.sort_by_key(|event| event.time);
        }
        harvest
    }

    pub(super) fn survey(&mut self, pid: u32) {
        self.sampler.iter_mut().for_each(|sampler| sampler.survey(pid));
    }

    /// Whether the sampler can catch these programs as they start.
    pub(super) fn await_starts(&mut self, names: &[&str]) -> bool {
        self.sampler.as_mut().is_some_and(|sampler| sampler.await_starts(names))
    }

    pub(super) fn take_caught(&mut self) -> Vec<Caught> {
        let caught = self.sampler.as_mut().map(|it| it.take_caught()).unwrap_or_default();
        if let Some(logger) = &mut self.logger {
            caught.iter().for_each(|it| drop(logger.attach(it.pid, Path::new(""))));
        }
        caught
    }

    /// Gives everything back to the kernel.
    pub(super) fn close(&mut self) {
        (self.sampler, self.logger, self.tracing) = (None, None, None);
    }

    fn collectors(&mut self) -> impl Iterator<Item = &mut (dyn Collector + 'static)> {
        let logger = self.logger.as_mut().map(|logger| logger as &mut dyn Collector);
        self.sampler.as_deref_mut().into_iter().chain(logger)
    }
}

/// Whether ptrace is to stand in for perf events.
fn needs_ptrace(tier: Option<Tier>) -> bool {
    tier.map_or_else(|| !denial::can_sample_self(), |tier| tier == Tier::Ptrace)
}

fn resolve(how: &How, tier: Option<Tier>) -> Result<SamplingEvent> {
    let look_up = if needs_ptrace(tier) { ptrace::event } else { events::resolve };
    ensure!(
        how.is_trace() || how.functions == Default::default(),
        "--include and --exclude choose functions to trace; add `--mode trace`"
    );
    ensure!(
        !how.is_trace() || how.event_name() == "cpu" && how.pace == Default::default(),
        "trace mode records every call, and takes no --event, --rate or --interval; leave it out"
    );
    if how.is_memory() {
        let interval = heap_interval(how)?.unwrap_or_default().into();
        return Ok(SamplingEvent { interval, ..look_up("cpu", Pace::Default)? });
    }
    let event = look_up(how.event_name(), how.pace)?;
    ensure!(
        event.is_cpu() || how.mode != Some(Mode::Concurrency),
        "concurrency mode samples the CPU, not {}; leave out the event, or use sample mode",
        event.name
    );
    Ok(event)
}

/// The bytes between samples that are asked for.
fn heap_interval(how: &How) -> Result<Option<u32>> {
    ensure!(
        how.event.is_none(),
        "memory mode replaces the sampling event with allocations; leave out --event or `--mode memory`"
    );
    let bytes = match how.pace {
        Pace::Default => return Ok(None),
        Pace::Interval(bytes) => u32::try_from(bytes).ok(),
        _ => bail!("memory mode samples by bytes, not by time; use `--interval BYTES`"),
    };
    let bytes = bytes.filter(|it| (1..=perftap_agent::LONGEST_INTERVAL).contains(it));
    bytes.context("--interval is from 1 byte, for every allocation, to 1 GiB").map(Some)
}

fn open(
    how: &How,
    event: &mut SamplingEvent,
    tier: Option<Tier>,
) -> Result<(Box<dyn Collector>, Option<Tracing>)> {
    if !how.needs_agent() {
        return Ok((open_sampler(event, how, tier)?, None));
    }
    let name = if how.is_memory() { "allocation" } else { "call" };
    (event.name, event.interval, event.notices) = (name.into(), 1, Vec::new());
    let follower = open_follower(event, how, tier)?;
    let tracing = match how.is_memory() {
        true => Tracing::for_heap(heap_interval(how)?)?,
        false => Tracing::new(how.functions.clone())?,
    };
    Ok((follower, Some(tracing)))
}

/// What tells the agent's modes of threads, children and mappings.
fn open_follower(
    event: &mut SamplingEvent,
    how: &How,
    tier: Option<Tier>,
) -> Result<Box<dyn Collector>> {
    if !needs_ptrace(tier) {
        ptrace::check()?;
        return Ok(Box::new(perf::Follower::new(how.is_trace())?));
    }
    let waits = if how.is_trace() { ", and application times include waits" } else { "" };
    event.notices.push(format!(
        "Without perf events, forks and execs are placed only within a few milliseconds, so a \
         shorter process may be missing{waits}."
    ));
    Ok(Box::new(ptrace::Sampler::follower()?))
}

/// The best sampler that works. Where a privileged account has to step down, the event says why.
fn open_sampler(
    event: &mut SamplingEvent,
    how: &How,
    tier: Option<Tier>,
) -> Result<Box<dyn Collector>> {
    let with_switches = how.mode == Some(Mode::Concurrency);
    if tier == Some(Tier::Ebpf) || tier.is_none() && ebpf::is_allowed() && !needs_ptrace(tier) {
        match ebpf::Sampler::new(event.clone(), with_switches) {
            Ok(sampler) => return Ok(Box::new(sampler)),
            Err(error) if tier.is_some() => {
                return Err(error)
                    .context("cannot collect with eBPF (`--collector perf` does without)");
            }
            Err(error) => event.notices.push(format!(
                "This was recorded with perf events, which miss short threads and deep stacks, \
                 since eBPF does not work here: {error:#}."
            )),
        }
    }
    if !needs_ptrace(tier) {
        return Ok(Box::new(perf::Sampler::new(event.clone(), with_switches)?));
    }
    ensure!(
        !with_switches,
        "concurrency mode needs perf events, since ptrace sees no waits: {}",
        ptrace::way_to_events()
    );
    event.notices.push(format!(
        "This was recorded with ptrace, which stops a thread for each sample, and counts time in \
         the kernel under the caller. Perf events stop nothing, sample four times as often, see \
         every short process, and add other events and concurrency mode: {}.",
        ptrace::way_to_events()
    ));
    Ok(Box::new(ptrace::Sampler::new(event.interval)?))
}
