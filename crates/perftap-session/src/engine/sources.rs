//! The session's collectors: one that samples, and perhaps one that logs tracepoints.

use std::path::Path;

use anyhow::Result;
use perftap_collect::events::SamplingEvent;
use perftap_collect::files::Files;
use perftap_collect::{Audit, Caught, Collector, Harvest, IsOn, ebpf, ptrace};
use perftap_format::{Setup, Weight};
use perftap_service::policy::OwnTiers;
use perftap_service::protocol::AgentWork;
use perftap_stacks::Event;

use super::heap::Heaps;
use super::tiers::{self, Choice, Service};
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
    service: Service,
    policy: OwnTiers,
    /// The lists of tracepoints that have been added to the log, or removed.
    logged: Vec<(Vec<String>, bool)>,
    logger: Option<Box<dyn Collector>>,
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
        let mut policy = OwnTiers::default();
        policy.check()?;
        let (Choice { collector, event, service }, tracing) = open(how, tier)?;
        Ok(Self {
            how: how.clone(),
            event,
            tier,
            collector_name: collector.name(),
            sampler: Some(collector),
            tracing,
            service,
            policy,
            logged: Vec::new(),
            logger: None,
            early: Vec::new(),
        })
    }

    /// Whether these settings sample just as the present ones do.
    pub(super) fn samples_like(&self, how: &How) -> bool {
        let key = |it: &How| {
            let bytes = it.is_memory().then_some(it.pace);
            (it.mode.unwrap_or_default(), bytes, it.label.clone(), it.functions.clone())
        };
        let resolve = |how| tiers::resolve(how, self.tier, &self.service);
        let is_same_event =
            || resolve(how).ok().is_some_and(|it| resolve(&self.how).ok() == Some(it));
        *how == self.how || key(how) == key(&self.how) && is_same_event()
    }

    /// Samples in another way. Nothing may be attached.
    pub(super) fn reconfigure(&mut self, how: How) -> Result<()> {
        // The old buffers go first, since a plain user may lock only so much memory.
        self.sampler = None;
        let ((choice, tracing), result) = match open(&how, self.tier) {
            Ok(opened) => {
                self.how = how;
                (opened, Ok(()))
            }
            Err(error) => (open(&self.how, self.tier)?, Err(error)),
        };
        (self.event, self.service, self.tracing) = (choice.event, choice.service, tracing);
        self.collector_name = choice.collector.name();
        self.sampler = Some(choice.collector);
        result
    }

    /// Adds tracepoints to the log, or removes them, for the processes that are attached.
    pub(super) fn log(&mut self, specs: &[String], on: bool, pids: &[u32]) -> Result<()> {
        if specs.is_empty() {
            return Ok(());
        }
        let logged = [&self.logged[..], &[(specs.to_vec(), on)]].concat();
        let mut logger = tiers::logger(&logged, &self.service)?;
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
        attached.inspect_err(|_| self.detach(pid)).map_err(|error| self.service.explain(error))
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

    /// Why the session may not go on, once that is so.
    pub(super) fn failure(&mut self) -> Option<String> {
        let denial =
            self.policy.check().err().map(|error| format!("the recording was ended: {error:#}"));
        self.collectors().find_map(|it| it.failure().map(String::from)).or(denial)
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
        self.sampler.as_deref_mut().into_iter().chain(self.logger.as_deref_mut())
    }
}

fn open(how: &How, tier: Option<Tier>) -> Result<(Choice, Option<Tracing>)> {
    let choice = tiers::choose(how, tier)?;
    let work = match how.mode {
        Some(Mode::Trace) => AgentWork::Calls(how.functions.clone()),
        Some(Mode::Memory) => AgentWork::Heap(tiers::heap_interval(how)?),
        _ => return Ok((choice, None)),
    };
    let tracing = Tracing::new(work, matches!(choice.service, Service::Lends))?;
    Ok((choice, Some(tracing)))
}
