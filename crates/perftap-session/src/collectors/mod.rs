//! The session's collectors: one that samples, and perhaps others that log tracepoints or
//! counter overflows.

mod select;

use std::path::Path;

pub use self::select::check_options;
use self::select::{SelectedCollector, Service};
use anyhow::Result;
use perftap_binary::names::Search;
use perftap_capture::events::SamplingEvent;
use perftap_capture::{Collector, EventBatch, ExecMatch, IsOn, Reconciliation, ebpf, ptrace};
use perftap_format::{Setup, Weight};
use perftap_proc::files::Files;
use perftap_service::policy::LocalPolicyCheck;
use perftap_stacks::{Event, FrameChain};
use tracing::info;

use crate::accounting::SamplerCoverage;
use crate::observer::Driver;
use crate::{CollectorKind, Mode, RecordOptions, modes};

pub(crate) struct Collectors {
    pub(crate) options: RecordOptions,
    pub(crate) event: SamplingEvent,
    kind: Option<CollectorKind>,
    pub(crate) search: Search,
    poller: ptrace::ProcPoller,
    sampler: Option<Box<dyn Collector>>,
    collector_name: &'static str,

    service: Service,
    policy: LocalPolicyCheck,
    /// The lists of tracepoints that have been added to the log, or removed.
    logged: Vec<(Vec<String>, bool)>,
    logger: Option<Box<dyn Collector>>,
    counters: Option<Box<dyn Collector>>,
    /// Logged events from after the sampler's last batch.
    early: Vec<Event>,
    /// For the next batch.
    notices: Vec<String>,
}

impl Collectors {
    /// Opens the collectors, and the mode that goes with them.
    pub(crate) fn open(
        options: &RecordOptions,
        kind: Option<CollectorKind>,
        search: Search,
    ) -> Result<(Self, Box<dyn Driver>)> {
        let mut policy = LocalPolicyCheck::default();
        policy.check()?;
        let (poller, counters) = (ptrace::ProcPoller::default(), select::counters(options)?);
        let (SelectedCollector { collector, event, service }, mode) =
            open(options, kind, search.clone(), &poller)?;
        let collectors = Self {
            options: options.clone(),
            search,
            poller,
            event,
            kind,
            collector_name: collector.name(),
            sampler: Some(collector),
            service,
            policy,
            logged: Vec::new(),
            logger: None,
            counters,
            early: Vec::new(),
            notices: Vec::new(),
        };
        Ok((collectors, mode))
    }

    /// Whether these settings sample just as the present ones do.
    pub(crate) fn samples_like(&self, options: &RecordOptions) -> bool {
        let key = |it: &RecordOptions| {
            let bytes = it.is_memory().then_some(it.rate);
            (
                it.mode.unwrap_or_default(),
                it.needs_sampler(),
                bytes,
                it.label.clone(),
                (it.functions.clone(), it.counted.clone()),
                (it.is_system_wide(), it.all_io, it.all_switches),
            )
        };
        let resolve = |options| select::resolve(options, self.kind, &self.service);
        let is_same_event =
            || resolve(options).ok().is_some_and(|it| resolve(&self.options).ok() == Some(it));
        *options == self.options || key(options) == key(&self.options) && is_same_event()
    }

    /// Samples in another way, and returns the new mode. Nothing may be attached.
    pub(crate) fn reconfigure(&mut self, options: RecordOptions) -> Result<Box<dyn Driver>> {
        let is_recounted = options.counted != self.options.counted;
        let counters = is_recounted.then(|| select::counters(&options)).transpose()?;
        // The old buffers go first, since an unprivileged user may lock only so much memory.
        self.sampler = None;
        let (choice, result) = match open(&options, self.kind, self.search.clone(), &self.poller) {
            Ok((choice, mode)) => {
                self.options = options;
                if let Some(counters) = counters {
                    self.counters = counters;
                }
                (choice, Ok(mode))
            }
            Err(error) => (select::choose(&self.options, self.kind, &self.poller)?, Err(error)),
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
        let mut logger = select::logger(&logged, &self.service)?;
        if let Some(logger) = &mut logger {
            self.notices.extend(pids.iter().filter_map(|&pid| attach_logger(&mut **logger, pid)));
        }
        (self.logged, self.logger) = (logged, logger);
        Ok(())
    }

    /// How the files of other users' targets are opened. It changes with `reconfigure`.
    pub(crate) fn access(&self) -> perftap_proc::Access {
        match &self.service {
            Service::InUse(access) => access.clone(),
            Service::Absent | Service::Refuses(_) => Default::default(),
        }
    }

    pub(crate) fn setup(&self) -> Setup {
        Setup {
            mode: self.options.mode.unwrap_or_default().name().into(),
            collector: self.collector_name.into(),
            event: self.event.name.clone(),
            label: self.options.label.clone(),
            weight: if self.event.is_cpu() { Weight::CpuTime } else { Weight::Events },
            interval: self.event.interval,
            kernel: self.event.kernel,
        }
    }

    pub(crate) fn sampler_coverage(&self) -> SamplerCoverage {
        SamplerCoverage {
            sample_time: self.event.sample_time().filter(|_| self.options.needs_sampler()),
            kernel: self.event.kernel,
            is_system_wide: self.sampler.as_ref().is_some_and(|it| it.samples_at_random()),
        }
    }

    /// Whether so few events arrive that waking up to poll is most of the overhead.
    pub(crate) fn can_poll_slowly(&self) -> bool {
        self.options.mode.unwrap_or_default() == Mode::Sample
            && self.event.is_cpu()
            && self.collector_name == ebpf::Sampler::NAME
    }

    pub(crate) fn has_low_rate(&self) -> bool {
        self.options.mode.unwrap_or_default() == Mode::Sample && self.event.has_low_rate()
    }

    pub(crate) fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        let attached = self.all().try_for_each(|collector| collector.attach(pid, program));
        match &attached {
            Ok(()) => info!(pid, program = %program.display(), "attached"),
            Err(error) => info!(pid, "cannot attach: {error:#}"),
        }
        attached.inspect_err(|_| self.detach(pid)).map_err(|error| self.service.explain(error))
    }

    pub(crate) fn detach(&mut self, pid: u32) {
        self.all().for_each(|collector| collector.detach(pid));
        info!(pid, "detached");
    }

    pub(crate) fn set_enabled(&mut self, is_on: IsOn) {
        // A traced thread may be asleep when a pause ends, so its context switches are needed during
        // pauses too. The session drops the samples of that time.
        let for_sampler: IsOn = if self.options.is_trace() { &|_, _| true } else { is_on };
        self.sampler.iter_mut().for_each(|sampler| sampler.set_enabled(for_sampler));
        self.logger.iter_mut().chain(&mut self.counters).for_each(|it| it.set_enabled(is_on));
    }

    /// Disables events before the reconciliation that ends their collection, so that it sees their
    /// final counts. Concurrency mode needs every context switch up to the reconciliation, so it
    /// disables them afterwards.
    pub(crate) fn disable_before_reconciling(&mut self, is_on: IsOn) {
        if self.options.mode != Some(Mode::Concurrency) {
            self.set_enabled(is_on);
        }
    }

    pub(crate) fn report_every_switch(&mut self) {
        self.sampler.iter_mut().for_each(|it| it.report_every_switch());
    }

    pub(crate) fn poll(
        &mut self,
        files: &mut Files,
        reconciliation: Option<Reconciliation>,
    ) -> EventBatch {
        let nothing = || EventBatch { until: perftap_sys::clock::now(), ..EventBatch::default() };
        let mut batch =
            self.sampler.as_mut().map_or_else(nothing, |it| it.poll(files, reconciliation));
        for logger in self.logger.iter_mut().chain(&mut self.counters) {
            let log = logger.poll(files, reconciliation);
            self.early.extend(log.events);
            batch.notices.extend(log.notices);
            batch.loss_flags |= log.loss_flags;
        }
        batch.notices.append(&mut self.notices);
        if !self.early.is_empty() {
            batch.events.extend(self.early.extract_if(.., |event| event.time <= batch.until));
            batch.events.sort_by_key(|event| event.time);
        }
        batch
    }

    /// Why the session has to end, if it does.
    pub(crate) fn failure(&mut self) -> Option<String> {
        let denial =
            self.policy.check().err().map(|error| format!("the recording was ended: {error:#}"));
        self.all().find_map(|it| it.failure().map(String::from)).or(denial)
    }

    /// Returns whether the interpreter's frames will be captured.
    pub(crate) fn follow_interpreter(&mut self, pid: u32, chain: &FrameChain) -> bool {
        !self.options.needs_sampler()
            || self.sampler.as_mut().is_some_and(|it| it.follow_interpreter(pid, chain))
    }

    pub(crate) fn enable_interpreters(&mut self, is_on: IsOn) {
        self.sampler.iter_mut().for_each(|it| it.enable_interpreters(is_on));
    }

    pub(crate) fn request_thread_snapshot(&mut self, pid: u32) {
        self.sampler.iter_mut().for_each(|sampler| sampler.snapshot_threads(pid));
    }

    /// Whether the sampler can catch these programs as they start. It would not inject the agent.
    pub(crate) fn set_awaited_programs(&mut self, names: &[&str]) -> bool {
        !self.options.needs_agent()
            && self.sampler.as_mut().is_some_and(|sampler| sampler.await_execs(names))
    }

    pub(crate) fn drain_caught_execs(&mut self) -> Vec<ExecMatch> {
        let caught = self.sampler.as_mut().map(|it| it.take_exec_matches()).unwrap_or_default();
        if let Some(logger) = &mut self.logger {
            self.notices
                .extend(caught.iter().filter_map(|it| attach_logger(&mut **logger, it.pid)));
        }
        caught
    }

    pub(crate) fn replace_sampler(&mut self, sampler: Box<dyn Collector>) {
        self.sampler = Some(sampler);
    }

    /// Releases all kernel resources.
    pub(crate) fn close(&mut self) {
        (self.sampler, self.logger, self.counters) = (None, None, None);
    }

    fn all(&mut self) -> impl Iterator<Item = &mut (dyn Collector + 'static)> {
        [&mut self.sampler, &mut self.logger, &mut self.counters]
            .into_iter()
            .filter_map(|it| it.as_deref_mut())
    }
}

fn open(
    options: &RecordOptions,
    kind: Option<CollectorKind>,
    search: Search,
    poller: &ptrace::ProcPoller,
) -> Result<(SelectedCollector, Box<dyn Driver>)> {
    let choice = select::choose(options, kind, poller)?;
    choice.log(kind);
    let via_service = matches!(choice.service, Service::InUse(_));
    let mode = modes::open(options, via_service, search, poller.clone())?;
    Ok((choice, mode))
}

/// Returns a notice if it fails for a process that still runs.
fn attach_logger(logger: &mut dyn Collector, pid: u32) -> Option<String> {
    let error = logger.attach(pid, Path::new("")).err()?;
    perftap_proc::non_exiting_thread(pid)?;
    Some(format!("The events of pid {pid} are not logged: {error:#}."))
}
