//! Selects the best collector available to this user: eBPF (directly or via the service), then perf
//! events, then ptrace.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use perftap_capture::ebpf::{self, ProbeConfig, ProbeScope, Probes};
use perftap_capture::events::{self, SamplingEvent};
use perftap_capture::perf::{self, Logger};
use perftap_capture::{Collector, Hooks, HybridSampler, denial, ptrace};
use perftap_proc::Access;
use perftap_service::client;
use tracing::{info, warn};

use crate::{CollectorKind, Mode, RecordOptions};

/// A collector that is ready, and how it came to be chosen.
pub(super) struct SelectedCollector {
    pub(super) collector: Box<dyn Collector>,
    pub(super) event: SamplingEvent,
    pub(super) service: Service,
}

/// Whether a session uses the service.
pub(super) enum Service {
    Absent,
    InUse(Access),
    Refuses(String),
}

impl Service {
    /// Appends the service's refusal to the error from the user's own collectors.
    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self {
            Self::Refuses(reason) => anyhow!("{error:#}. Besides, {reason}"),
            _ => error,
        }
    }
}

pub(super) fn choose(
    options: &RecordOptions,
    kind: Option<CollectorKind>,
    poller: &ptrace::ProcPoller,
) -> Result<SelectedCollector> {
    check(options)?;
    let service = match wants_service(kind).then(|| open_via_service(options)).flatten() {
        Some(Ok(choice)) => return Ok(choice),
        Some(Err(error)) if kind.is_some() => return Err(error),
        Some(Err(error)) => {
            info!("not using the service: {error:#}");
            Service::Refuses(format!("{error:#}"))
        }
        None => Service::Absent,
    };
    let own = || {
        let mut event = resolve(options, kind, &service)?;
        let collector = match options.needs_sampler() {
            false => open_follower(&mut event, options, kind, poller)?,
            true => open_sampler(&mut event, options, kind)?,
        };
        Ok((collector, event))
    };
    let (collector, event) = own().map_err(|error| service.explain(error))?;
    Ok(SelectedCollector { collector, event, service })
}

impl SelectedCollector {
    /// Logs the collector, with the facts that decided it.
    pub(super) fn log(&self, requested: Option<CollectorKind>) {
        info!(
            collector = self.collector.name(),
            event = self.event.name.as_str(),
            is_requested = requested.is_some(),
            via_service = matches!(self.service, Service::InUse(_)),
            may_use_ebpf = ebpf::is_allowed(),
            may_use_perf_events = denial::can_sample_self(),
            "chose a collector"
        );
    }
}

/// What a session with these settings would sample.
pub(super) fn resolve(
    options: &RecordOptions,
    kind: Option<CollectorKind>,
    service: &Service,
) -> Result<SamplingEvent> {
    check(options)?;
    let (name, rate) = (options.event_name(), options.sampling_rate());
    let event = match service {
        _ if !options.needs_sampler() => Ok(agent_event(options)),
        Service::InUse(_) => {
            client::event(name, rate).context("the perftap service has stopped")?
        }
        _ if needs_ptrace(kind) => ptrace::event(name, rate),
        _ => events::resolve(name, rate),
    };
    check_event(options, event?)
}

/// The collector of the tracepoints that are left after these changes, if any are.
pub(super) fn logger(
    changes: &[(Vec<String>, bool)],
    service: &Service,
) -> Result<Option<Box<dyn Collector>>> {
    let own = || {
        let logged = events::logged_after(changes)?;
        Ok(if logged.is_empty() { None } else { Some(Box::new(Logger::new(logged)?) as _) })
    };
    match service {
        Service::InUse(_) => {
            client::logger(changes).context("the perftap service has stopped")?.map(Some)
        }
        _ => own().map_err(|error| service.explain(error)),
    }
}

/// The collector of the events that are counted for each traced call, if any are.
pub(super) fn counters(options: &RecordOptions) -> Result<Option<Box<dyn Collector>>> {
    check(options)?;
    let events = options.counted.iter().map(|(event, _)| events::resolve_counted(event));
    let events = events.collect::<Result<Vec<_>>>()?;
    Ok(if events.is_empty() { None } else { Some(Box::new(Logger::counting(&events)?)) })
}

/// Fails for options that contradict each other. Another machine or user may have an event that is
/// missing here.
pub fn check_options(options: &RecordOptions) -> Result<()> {
    check(options)?;
    let is_here = || events::resolve(options.event_name(), Default::default()).is_ok();
    if options.event_name() == "cpu" || is_here() {
        resolve(options, None, &Service::Absent)?;
    }
    Ok(())
}

fn check(options: &RecordOptions) -> Result<()> {
    ensure!(
        options.is_trace() || options.counted.is_empty(),
        "--count adds columns to a trace; add `--mode trace`, or sample the event with --event"
    );
    let names = BTreeSet::from_iter(options.counted.iter().map(|it| &it.1));
    ensure!(
        names.len() == options.counted.len(),
        "two counted events have the same name; leave one out"
    );
    ensure!(
        !(options.all && options.needs_agent()),
        "trace and memory mode patch their targets, which is not done to a whole machine; leave out \
         --all, or use sample or concurrency mode"
    );
    ensure!(
        options.is_trace() || options.functions == Default::default(),
        "--include and --exclude choose functions to trace; add `--mode trace`"
    );
    ensure!(
        !options.is_trace()
            || options.event_name() == "cpu"
                && (options.with_cpu || options.rate == Default::default()),
        "trace mode records every call, and takes no --event, --rate or --interval; leave it out, \
         or add an event's columns with --count"
    );
    ensure!(
        !options.is_memory() || options.event.is_none(),
        "memory mode replaces the sampling event with allocations; leave out --event or `--mode \
         memory`"
    );
    if options.is_memory() { options.heap_interval().map(drop) } else { Ok(()) }
}

fn check_event(options: &RecordOptions, event: SamplingEvent) -> Result<SamplingEvent> {
    ensure!(
        event.is_cpu() || options.mode != Some(Mode::Concurrency),
        "concurrency mode samples the CPU, not {}; leave out the event, or use sample mode",
        event.name
    );
    Ok(event)
}

/// Nothing is sampled in the agent's modes, and each call or allocation counts as one.
fn agent_event(options: &RecordOptions) -> SamplingEvent {
    SamplingEvent {
        name: if options.is_memory() { "allocation" } else { "call" }.into(),
        trigger: events::Trigger::Timer,
        sources: Vec::new(),
        interval: 1,
        nominal_hz: 0,
        kernel: true,
        notices: Vec::new(),
    }
}

fn hooks(options: &RecordOptions) -> Hooks {
    match options.mode.unwrap_or_default() {
        Mode::Concurrency => Hooks::Waits,
        Mode::Trace => Hooks::Switches,
        Mode::Sample | Mode::Memory => Hooks::None,
    }
}

fn scope(options: &RecordOptions) -> ProbeScope {
    ProbeScope {
        follows_all: options.is_system_wide(),
        sends_arguments: options.command_lines,
        all_io: options.all_io,
        all_switches: options.all_switches,
    }
}

/// Per-CPU events have no thread's clock to measure cycles against.
fn open_per_cpu(event: &mut SamplingEvent, options: &RecordOptions) -> Result<Box<dyn Collector>> {
    if event.trigger == events::Trigger::Cycles {
        let notices = std::mem::take(&mut event.notices);
        *event = SamplingEvent { notices, ..events::resolve("timer", options.sampling_rate())? };
    }
    Ok(Box::new(perf::MachineSampler::new(event.clone())?))
}

fn wants_service(kind: Option<CollectorKind>) -> bool {
    kind.is_none_or(|kind| kind == CollectorKind::Ebpf)
        && !(ebpf::is_allowed() && denial::can_sample_self())
}

/// Whether to use ptrace instead of perf events.
fn needs_ptrace(kind: Option<CollectorKind>) -> bool {
    kind.map_or_else(|| !denial::can_sample_self(), |kind| kind == CollectorKind::Ptrace)
}

/// `None` if no service runs.
fn open_via_service(options: &RecordOptions) -> Option<Result<SelectedCollector>> {
    let via_service = match options.needs_sampler() {
        false => {
            client::follower(options.is_trace())?.map(|follower| (follower, agent_event(options)))
        }
        true => client::sampler(
            options.event_name(),
            options.sampling_rate(),
            hooks(options),
            options.needs_agent(),
            scope(options),
        )?,
    };
    Some(via_service.and_then(|(collector, event)| {
        Ok(SelectedCollector {
            collector: Box::new(collector.sampler),
            event: check_event(options, event)?,
            service: Service::InUse(collector.access),
        })
    }))
}

/// The collector that reports threads, forks and mappings in trace and memory mode.
fn open_follower(
    event: &mut SamplingEvent,
    options: &RecordOptions,
    kind: Option<CollectorKind>,
    poller: &ptrace::ProcPoller,
) -> Result<Box<dyn Collector>> {
    if !needs_ptrace(kind) {
        ptrace::check()?;
        return Ok(Box::new(perf::Follower::new(options.is_trace())?));
    }
    if options.is_trace() {
        event.notices.push("Without perf events, application times include waits.".into());
    }
    Ok(Box::new(ptrace::Sampler::follower(poller)?))
}

/// The best sampler that works. If a privileged user gets a fallback, the event's notices say why.
fn open_sampler(
    event: &mut SamplingEvent,
    options: &RecordOptions,
    kind: Option<CollectorKind>,
) -> Result<Box<dyn Collector>> {
    let hooks = hooks(options);
    ensure!(
        !options.all
            || !needs_ptrace(kind) && (ebpf::is_allowed() || rustix::process::geteuid().is_root()),
        "--all needs eBPF or perf events, with root's rights; run perftap with sudo, or through its \
         service with `reach root`"
    );
    if options.needs_agent() {
        ptrace::check()?;
        // A thread can have only one tracer.
        ensure!(
            !needs_ptrace(kind),
            "--with-cpu needs perf events, since the agent uses ptrace itself: {}",
            ptrace::perf_events_remedy()
        );
    }
    if kind == Some(CollectorKind::Ebpf)
        || kind.is_none() && ebpf::is_allowed() && !needs_ptrace(kind)
    {
        let config = ProbeConfig { event: Some(event.clone()), hooks, scope: scope(options) };
        match Probes::new(&config) {
            Ok(probes) => {
                return Ok(Box::new(ebpf::Sampler::new(
                    config,
                    Box::new(probes),
                    Access::default(),
                )));
            }
            Err(error) if kind.is_some() => {
                return Err(error)
                    .context("cannot collect with eBPF (`--collector perf` does without)");
            }
            Err(error) => {
                warn!("eBPF does not work here: {error:#}");
                event.notices.push(format!(
                    "This was recorded with perf events, which miss short threads and deep \
                     stacks, since eBPF does not work here: {error:#}."
                ));
            }
        }
    }
    if options.is_system_wide() {
        return open_per_cpu(event, options);
    }
    if !needs_ptrace(kind) {
        let sampler = perf::Sampler::new(event.clone(), hooks)?;
        // Stops would show as waits in concurrency mode, and collide with the agent's own.
        let may_stop =
            kind.is_none() && event.is_cpu() && hooks == Hooks::None && !options.needs_agent();
        let stops = may_stop.then(|| ptrace::event("cpu", options.sampling_rate())).transpose()?;
        return Ok(match stops {
            Some(stops) => Box::new(HybridSampler::new(sampler, stops.interval)),
            None => Box::new(sampler),
        });
    }
    ensure!(
        hooks == Hooks::None,
        "concurrency mode needs perf events, since ptrace sees no waits: {}",
        ptrace::perf_events_remedy()
    );
    event.notices.push(format!(
        "This was recorded with ptrace, which stops a thread for each sample, and counts time in \
         the kernel under the caller. Perf events stop nothing, sample four times as often, see \
         every short process, and add other events and concurrency mode: {}.",
        ptrace::perf_events_remedy()
    ));
    Ok(Box::new(ptrace::Sampler::new(event.interval)?))
}
