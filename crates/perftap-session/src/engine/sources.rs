//! The session's collectors: one that samples, and perhaps one that logs tracepoints.

use std::path::Path;

use anyhow::Result;
use perftap_collect::events::{self, LoggedTracepoint, SamplingEvent};
use perftap_collect::files::Files;
use perftap_collect::perf::{Logger, Sampler};
use perftap_collect::{Audit, Collector, Harvest, IsOn};
use perftap_format::{Setup, Weight};
use perftap_stacks::Event;

use crate::ledger::Sight;
use crate::{How, Settings};

pub(super) struct Sources {
    pub(super) how: How,
    pub(super) event: SamplingEvent,
    sampler: Option<Box<dyn Collector>>,
    collector_name: &'static str,
    logged: Vec<LoggedTracepoint>,
    logger: Option<Logger>,
    /// Logged events from after the sampler's last harvest.
    early: Vec<Event>,
}

impl Sources {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let event = resolve(&settings.how)?;
        let sampler = open_sampler(&event)?;
        let mut sources = Self {
            how: settings.how.clone(),
            event,
            collector_name: sampler.name(),
            sampler: Some(sampler),
            logged: Vec::new(),
            logger: None,
            early: Vec::new(),
        };
        sources.log(&settings.log_events, true, &[])?;
        Ok(sources)
    }

    /// Whether these settings sample just as the present ones do.
    pub(super) fn samples_like(&self, how: &How) -> Result<bool> {
        Ok(*how == self.how || resolve(how)? == self.event && how.label == self.how.label)
    }

    /// Samples in another way. Nothing may be attached.
    pub(super) fn reconfigure(&mut self, how: How) -> Result<()> {
        let event = resolve(&how)?;
        // The old buffers go first, since a plain user may lock only so much memory.
        self.sampler = None;
        let opened = open_sampler(&event);
        if opened.is_ok() {
            (self.how, self.event) = (how, event);
        }
        let (sampler, result) = match opened {
            Ok(sampler) => (sampler, Ok(())),
            Err(error) => (open_sampler(&self.event)?, Err(error)),
        };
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

    pub(super) fn sight(&self) -> Sight {
        Sight { sample_time: self.event.sample_time(), kernel: self.event.kernel }
    }

    pub(super) fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        let attached = self.collectors().try_for_each(|collector| collector.attach(pid, program));
        attached.inspect_err(|_| self.detach(pid))
    }

    pub(super) fn detach(&mut self, pid: u32) {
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

    /// Gives everything back to the kernel.
    pub(super) fn close(&mut self) {
        (self.sampler, self.logger) = (None, None);
    }

    fn collectors(&mut self) -> impl Iterator<Item = &mut (dyn Collector + 'static)> {
        let logger = self.logger.as_mut().map(|logger| logger as &mut dyn Collector);
        self.sampler.as_deref_mut().into_iter().chain(logger)
    }
}

fn resolve(how: &How) -> Result<SamplingEvent> {
    events::resolve(how.event_name(), how.pace)
}

fn open_sampler(event: &SamplingEvent) -> Result<Box<dyn Collector>> {
    Ok(Box::new(Sampler::new(event.clone())?))
}
