//! The session's collectors: one that samples, and perhaps one that logs tracepoints.

mod tiers;

use std::path::Path;

use anyhow::Result;
use perftap_binary::names::Search;
use perftap_collect::events::SamplingEvent;
use perftap_collect::files::Files;
use perftap_collect::{Audit, Caught, Collector, Harvest, IsOn, ebpf, ptrace};
use perftap_format::{Setup, Weight};
use perftap_service::policy::OwnTiers;

use perftap_stacks::Event;
use tiers::{Choice, Service};

use crate::ledger::Sight;
use crate::observer::Driver;
use crate::{How, Mode, Tier, modes};

pub(crate) struct Sources {
    pub(crate) how: How,
    pub(crate) event: SamplingEvent,
    tier: Option<Tier>,
    search: Search,
    sampler: Option<Box<dyn Collector>>,
    collector_name: &'static str,

    service: Service,
    policy: OwnTiers,
    /// The lists of tracepoints that have been added to the log, or removed.
    logged: Vec<(Vec<String>, bool)>,
    logger: Option<Box<dyn Collector>>,
    /// Logged events from after the sampler's last harvest.
    early: Vec<Event>,
}

impl Sources {
    /// Opens the collectors, and the mode that goes with them.
    pub(crate) fn open(
        how: &How,
        tier: Option<Tier>,
        search: Search,
    ) -> Result<(Self, Box<dyn Driver>)> {
        let mut policy = OwnTiers::default();
        policy.check()?;
        let (Choice { collector, event, service }, mode) = open(how, tier, search.clone())?;
        let sources = Self {
            how: how.clone(),
            search,
            event,
            tier,
            collector_name: collector.name(),
            sampler: Some(collector),
            service,
            policy,
            logged: Vec::new(),
            logger: None,
            early: Vec::new(),
        };
        Ok((sources, mode))
    }

    /// Whether these settings sample just as the present ones do.
    pub(crate) fn samples_like(&self, how: &How) -> bool {
        let key = |it: &How| {
            let bytes = it.is_memory().then_some(it.pace);
            (it.mode.unwrap_or_default(), bytes, it.label.clone(), it.functions.clone())
        };
        let resolve = |how| tiers::resolve(how, self.tier, &self.service);
        let is_same_event =
            || resolve(how).ok().is_some_and(|it| resolve(&self.how).ok() == Some(it));
        *how == self.how || key(how) == key(&self.how) && is_same_event()
    }

    /// Samples in another way, and returns the new mode. Nothing may be attached.
    pub(crate) fn reconfigure(&mut self, how: How) -> Result<Box<dyn Driver>> {
        // The old buffers go first, since a plain user may lock only so much memory.
        self.sampler = None;
        let (choice, result) = match open(&how, self.tier, self.search.clone()) {
            Ok((choice, mode)) => {
                self.how = how;
                (choice, Ok(mode))
            }
            Err(error) => (tiers::choose(&self.how, self.tier)?, Err(error)),
        };
        (self.event, self.service) = (choice.event, choice.service);
        self.collector_name = choice.collector.name();
        self.sampler = Some(choice.collector);
        result
    }

    /// Adds tracepoints to the log, or removes them, for the processes that are attached.
    pub(crate) fn log(&mut self, specs: &[String], on: bool, pids: &[u32]) -> Result<()> {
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

    pub(crate) fn setup(&self) -> Setup {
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

    pub(crate) fn sight(&self) -> Sight {
        Sight {
            sample_time: self.event.sample_time().filter(|_| !self.how.needs_agent()),
            kernel: self.event.kernel,
            is_by_chance: [ebpf::Sampler::NAME, ptrace::Sampler::NAME]
                .contains(&self.collector_name),
        }
    }

    /// Whether so little comes from the kernel that waking up for it is most of the cost.
    pub(crate) fn is_leisurely(&self) -> bool {
        self.how.mode.unwrap_or_default() == Mode::Sample
            && self.event.is_cpu()
            && self.collector_name == ebpf::Sampler::NAME
    }

    pub(crate) fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        let attached = self.collectors().try_for_each(|collector| collector.attach(pid, program));
        attached.inspect_err(|_| self.detach(pid)).map_err(|error| self.service.explain(error))
    }

    pub(crate) fn detach(&mut self, pid: u32) {
        self.collectors().for_each(|collector| collector.detach(pid));
    }

    pub(crate) fn switch(&mut self, is_on: IsOn) {
        self.collectors().for_each(|collector| collector.switch(is_on));
    }

    /// Stops events ahead of the settlement that ends their collection, so that it sees their final
    /// counts. Concurrency mode needs every context switch up to the settlement, so it stops afterwards.
    pub(crate) fn switch_before_settling(&mut self, is_on: IsOn) {
        if self.how.mode != Some(Mode::Concurrency) {
            self.switch(is_on);
        }
    }

    pub(crate) fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest {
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
    pub(crate) fn failure(&mut self) -> Option<String> {
        let denial =
            self.policy.check().err().map(|error| format!("the recording was ended: {error:#}"));
        self.collectors().find_map(|it| it.failure().map(String::from)).or(denial)
    }

    pub(crate) fn survey(&mut self, pid: u32) {
        self.sampler.iter_mut().for_each(|sampler| sampler.survey(pid));
    }

    /// Whether the sampler can catch these programs as they start.
    pub(crate) fn await_starts(&mut self, names: &[&str]) -> bool {
        self.sampler.as_mut().is_some_and(|sampler| sampler.await_starts(names))
    }

    pub(crate) fn take_caught(&mut self) -> Vec<Caught> {
        let caught = self.sampler.as_mut().map(|it| it.take_caught()).unwrap_or_default();
        if let Some(logger) = &mut self.logger {
            caught.iter().for_each(|it| drop(logger.attach(it.pid, Path::new(""))));
        }
        caught
    }

    /// Gives everything back to the kernel.
    pub(crate) fn close(&mut self) {
        (self.sampler, self.logger) = (None, None);
    }

    fn collectors(&mut self) -> impl Iterator<Item = &mut (dyn Collector + 'static)> {
        self.sampler.as_deref_mut().into_iter().chain(self.logger.as_deref_mut())
    }
}

fn open(how: &How, tier: Option<Tier>, search: Search) -> Result<(Choice, Box<dyn Driver>)> {
    let choice = tiers::choose(how, tier)?;
    let mode = modes::open(how, matches!(choice.service, Service::Lends), search)?;
    Ok((choice, mode))
}
