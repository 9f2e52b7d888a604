//! Chooses the best collector that this account may use: eBPF, its own or the service's; perf events; ptrace.

use anyhow::{Context, Result, anyhow, ensure};
use perftap_collect::ebpf::{Hooks, Probes, Wish};
use perftap_collect::events::{self, SamplingEvent};
use perftap_collect::perf::{self, Logger};
use perftap_collect::{Collector, denial, ebpf, ptrace};
use perftap_service::client;

use crate::{How, Mode, Tier};

/// A collector that is ready, and how it came to be chosen.
pub(super) struct Choice {
    pub(super) collector: Box<dyn Collector>,
    pub(super) event: SamplingEvent,
    pub(super) service: Service,
}

/// The service's part in a session.
pub(super) enum Service {
    Absent,
    Lends,
    Refuses(String),
}

impl Service {
    /// Adds its refusal to that of the account's own means.
    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self {
            Self::Refuses(reason) => anyhow!("{error:#}. Besides, {reason}"),
            _ => error,
        }
    }
}

pub(super) fn choose(how: &How, tier: Option<Tier>) -> Result<Choice> {
    check(how)?;
    let service = match wants_service(tier).then(|| borrow(how)).flatten() {
        Some(Ok(choice)) => return Ok(choice),
        Some(Err(error)) if tier.is_some() => return Err(error),
        Some(Err(error)) => Service::Refuses(format!("{error:#}")),
        None => Service::Absent,
    };
    let own = || {
        let mut event = resolve(how, tier, &service)?;
        let open = if how.needs_agent() { open_follower } else { open_sampler };
        Ok((open(&mut event, how, tier)?, event))
    };
    let (collector, event) = own().map_err(|error| service.explain(error))?;
    Ok(Choice { collector, event, service })
}

/// What a session with these settings would sample.
pub(super) fn resolve(how: &How, tier: Option<Tier>, service: &Service) -> Result<SamplingEvent> {
    check(how)?;
    let (name, pace) = (how.event_name(), how.pace);
    let event = match service {
        _ if how.needs_agent() => Ok(agent_event(how)),
        Service::Lends => client::event(name, pace).context("the perftap service has stopped")?,
        _ if needs_ptrace(tier) => ptrace::event(name, pace),
        _ => events::resolve(name, pace),
    };
    check_event(how, event?)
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
        Service::Lends => {
            client::logger(changes).context("the perftap service has stopped")?.map(Some)
        }
        _ => own().map_err(|error| service.explain(error)),
    }
}

fn check(how: &How) -> Result<()> {
    ensure!(
        how.is_trace() || how.functions == Default::default(),
        "--include and --exclude choose functions to trace; add `--mode trace`"
    );
    ensure!(
        !how.is_trace() || how.event_name() == "cpu" && how.pace == Default::default(),
        "trace mode records every call, and takes no --event, --rate or --interval; leave it out"
    );
    ensure!(
        !how.is_memory() || how.event.is_none(),
        "memory mode replaces the sampling event with allocations; leave out --event or `--mode memory`"
    );
    if how.is_memory() { how.heap_interval().map(drop) } else { Ok(()) }
}

fn check_event(how: &How, event: SamplingEvent) -> Result<SamplingEvent> {
    ensure!(
        event.is_cpu() || how.mode != Some(Mode::Concurrency),
        "concurrency mode samples the CPU, not {}; leave out the event, or use sample mode",
        event.name
    );
    Ok(event)
}

/// Nothing is sampled in the agent's modes, and each call or allocation counts as one.
fn agent_event(how: &How) -> SamplingEvent {
    SamplingEvent {
        name: if how.is_memory() { "allocation" } else { "call" }.into(),
        trigger: events::Trigger::Timer,
        sources: Vec::new(),
        interval: 1,
        nominal_hz: 0,
        kernel: true,
        notices: Vec::new(),
    }
}

fn wants_service(tier: Option<Tier>) -> bool {
    tier.is_none_or(|tier| tier == Tier::Ebpf) && !(ebpf::is_allowed() && denial::can_sample_self())
}

/// Whether ptrace is to stand in for perf events.
fn needs_ptrace(tier: Option<Tier>) -> bool {
    tier.map_or_else(|| !denial::can_sample_self(), |tier| tier == Tier::Ptrace)
}

/// `None` if no service runs.
fn borrow(how: &How) -> Option<Result<Choice>> {
    let lent = match how.needs_agent() {
        true => client::follower(how.is_trace())?.map(|follower| (follower, agent_event(how))),
        false => client::sampler(how.event_name(), how.pace, how.mode == Some(Mode::Concurrency))?,
    };
    Some(lent.and_then(|(collector, event)| {
        Ok(Choice {
            collector: Box::new(collector),
            event: check_event(how, event)?,
            service: Service::Lends,
        })
    }))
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
    if how.is_trace() {
        event.notices.push("Without perf events, application times include waits.".into());
    }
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
        let hooks = if with_switches { Hooks::Waits } else { Hooks::None };
        let wish = Wish { event: Some(event.clone()), hooks };
        match Probes::new(&wish) {
            Ok(probes) => return Ok(Box::new(ebpf::Sampler::new(wish, Box::new(probes)))),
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
