//! The collector that samples with per-thread events.

use std::path::Path;

use anyhow::Result;
use perftap_proc::files::{Files, is_go_program};
use perftap_stacks::{Callers, Event, EventKind, RawSample};
use perftap_sys::{clock, perf};
use rustc_hash::FxHashMap;

use super::accounting::{CounterReading, CycleTime, SampleAccounting};
use super::inherited::{
    EventConfig, EventSetId, InheritedEvents, ShortTaskPeriods, descriptors_left,
};
use super::records::{Body, Entry};
use super::rings::Rings;
use super::{attrs, switches};
use crate::arch::Arch;
use crate::collector::{CONTEXT_SWITCH, Hooks, SWITCHES_LOST};
use crate::denial::RAISE_OPEN_FILES;
use crate::events::{self, SamplingEvent, Trigger};
use crate::{Collector, EventBatch, IsOn, Reconciliation};

/// How long a ring should last at the full rate, so that a busy machine loses nothing.
const RING_NANOSECONDS: u64 = 250_000_000;
const MAX_RING_SIZE: usize = 64 << 20;

/// Even at a low rate, a ring should take a burst of samples.
const MIN_RING_SIZE: usize = 2 << 20;

/// The approximate minimum time between two sleeps of a thread.
const MIN_SWITCH_SPACING: u64 = 4000;
/// Upper bound on the CPU time of a wake-up and its context switches.
const MAX_SWITCH_TIME: u64 = 50_000;

/// Samples with inherited perf events, which copy the top 64 KiB of the stack.
pub struct Sampler {
    event: SamplingEvent,
    configs: Vec<EventConfig>,
    inherited: InheritedEvents,
    /// For each thread that has started another, its pid and its guard event; see
    /// `prevent_context_swap`.
    context_guards: FxHashMap<u32, (u32, Option<perf::Event>)>,
    accounting: SampleAccounting,
    /// One for each type of core, when the event is cycles.
    cycle_times: Vec<CycleTime>,
    last_reconciliation: Option<Reconciliation>,
    reconciled_until: u64,
    reported_uncovered: usize,
    notices: Vec<String>,
    hooks: Hooks,
    /// Pending thread snapshots, if waits are reported.
    snapshots: Option<Vec<Event>>,
}

impl Sampler {
    /// Sets up the ring buffers. Fails if this user may not profile.
    pub fn new(event: SamplingEvent, hooks: Hooks) -> Result<Self> {
        let config = |source| EventConfig {
            attr: attrs::sampling(&event, source),
            cpus: source.cpus.clone(),
        };
        let mut configs: Vec<EventConfig> = event.sources.iter().map(config).collect();
        let sample_type = configs.first().map_or(0, |config| config.attr.sample_type);
        let rings = Rings::new(ring_size(&event), sample_type)?;
        let notices = Vec::from_iter((hooks == Hooks::Waits).then(switches::notice));
        let cycle_sources =
            if matches!(event.trigger, Trigger::Cycles) { configs.len() } else { 0 };
        // The event fires in the kernel, so an unprivileged user gets no samples of it.
        let switches = configs.first().filter(|_| event.is_cpu() && event.kernel);
        let switches = switches.map(|it| attrs::switch_sampling(&it.attr, switch_period(&event)));
        // The events that sample the CPU are reopened, which would lose switch records.
        let last = switches.or((hooks != Hooks::None).then(attrs::context_switches));
        configs.extend(last.map(|mut attr| {
            attr.set_context_switch((hooks != Hooks::None).into());
            EventConfig { attr, cpus: None }
        }));
        let mut inherited = InheritedEvents::new(rings, attrs::tracking(true));
        inherited.short_task_periods = event
            .sample_time()
            .map(|time| (ShortTaskPeriods::new(event.interval, time), event.sources.len()));
        Ok(Self {
            inherited,
            cycle_times: (0..cycle_sources).map(|_| CycleTime::new(event.nominal_hz)).collect(),
            context_guards: FxHashMap::default(),
            accounting: SampleAccounting::default(),
            last_reconciliation: None,
            reconciled_until: clock::now(),
            reported_uncovered: 0,
            snapshots: (hooks == Hooks::Waits).then(Vec::new),
            hooks,
            event,
            configs,
            notices,
        })
    }

    fn measure_cycles(&mut self) {
        let user_share =
            self.last_reconciliation.map_or(1.0, |reconciliation| reconciliation.user_share);
        let counted_share = if self.event.kernel { 1.0 } else { user_share };
        for (config, clock) in self.cycle_times.iter_mut().enumerate() {
            let events = self.inherited.event_sets.values().flat_map(|it| &it.events);
            let events = events.filter(|it| it.config_index == config);
            let readings = events.map(|it| (it.id, CounterReading::of(it)));
            clock.measure(readings.collect(), counted_share);
        }
    }

    /// The counts of the event sets to reconcile. The session reconciles CPU time itself.
    fn readings(
        &self,
        reconciliation: Option<Reconciliation>,
    ) -> Vec<(EventSetId, CounterReading)> {
        let event_sets = self
            .inherited
            .event_sets
            .iter()
            .filter(|_| !self.event.is_cpu() && reconciliation.is_some());
        event_sets.map(|(&id, event_set)| (id, CounterReading::of_set(event_set))).collect()
    }

    fn reconcile(
        &mut self,
        readings: Vec<(EventSetId, CounterReading)>,
        reconciliation: Reconciliation,
        batch: &mut EventBatch,
    ) {
        let period = (std::mem::replace(&mut self.reconciled_until, batch.until), batch.until);
        for (id, reading) in readings {
            let Some(event_set) = self.inherited.event_sets.get(&id) else { continue };
            let counting = if reconciliation.closing {
                0
            } else {
                event_set.thread_count * event_set.events.len()
            };
            let slack = self.event.interval.saturating_mul(counting as u64);
            batch.events.extend(self.accounting.reconcile((id, event_set), reading, slack, period));
        }
        // The last batch is newer than the readings, so its losses may show only in the next ones.
        self.accounting.loss_flags = batch.loss_flags;
        self.inherited.prune();
        self.accounting.retain(|id| self.inherited.event_sets.contains_key(id));
    }

    /// On a context switch between threads with identical inherited events, the kernel swaps their
    /// perf contexts to save time. A short-lived thread then exits with its parent's partly elapsed
    /// period, and the parent loses most of its samples. One disabled event that is not inherited
    /// makes the contexts differ.
    fn prevent_context_swap(&mut self, pid: u32, tid: u32) {
        let context_guard = || {
            let mut attr = self.configs.first().filter(|_| descriptors_left() > 0)?.attr;
            attr.set_inherit(0);
            perf::Event::open(&attr, tid as i32, -1).ok()
        };
        self.context_guards.entry(tid).or_insert_with(|| (pid, context_guard()));
    }

    fn drain(&mut self, files: &mut Files, batch: &mut EventBatch) {
        let drained = self.inherited.rings.take();
        self.accounting.loss_flags |= drained.loss_flags;
        batch.loss_flags |= drained.loss_flags;
        batch.until = drained.until;
        batch.events.extend(drained.entries.into_iter().filter_map(|it| self.translate(it, files)));
    }

    fn translate(&mut self, entry: Entry, files: &mut Files) -> Option<Event> {
        let owner = self.inherited.owner(&entry)?;
        let (event_set, config) = (owner.event_set, owner.config_index);
        let admitted = self.inherited.admit(&entry);
        let Entry { time, pid, tid, cpu, .. } = entry;
        match entry.body {
            Body::Sample { callers, .. } if config == self.event.sources.len() => {
                let (weight, leaf) = (0, Some(CONTEXT_SWITCH));
                let (kernel, user) = (Vec::new(), Vec::new());
                let sample =
                    RawSample { cpu, weight, leaf, kernel, user, callers, interpreted: None };
                let switches = self.configs[config].attr.sample_period;
                let kind = EventKind::SwitchSample(sample, switches * MAX_SWITCH_TIME);
                return admitted.then_some(Event { time, pid, tid, kind });
            }
            Body::Sample { kernel, raw, callers } => {
                self.accounting.sampled(event_set, admitted.then_some(pid), self.event.interval);
                let count = if admitted && self.event.is_cpu() {
                    self.inherited.count_sample((pid, tid), &owner)
                } else {
                    owner.period.weight
                };
                let weight = self
                    .cycle_times
                    .get(config)
                    .map_or(count, |clock| (count as f64 * clock.nanoseconds_per_cycle) as u64);
                let leaf = matches!(self.event.trigger, Trigger::Syscalls)
                    .then(|| syscall(&raw, &callers));
                let sample =
                    RawSample { cpu, weight, leaf, kernel, callers, ..RawSample::default() };
                return admitted.then_some(Event {
                    time,
                    pid,
                    tid,
                    kind: EventKind::Sample(sample),
                });
            }
            _ if !admitted => return None,
            Body::Fork { .. } => self.prevent_context_swap(pid, tid),
            Body::Exit => drop(self.context_guards.remove(&tid)),
            _ => {}
        }
        entry.into_event(files)
    }
}

impl Collector for Sampler {
    fn name(&self) -> &'static str {
        "perf"
    }

    fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        // Go runs some code on a different stack than its callers, which only frame pointers can
        // reach. For other programs the kernel's frame pointer walk would be wasted time.
        let (mut configs, is_go) = (self.configs.clone(), is_go_program(program));
        configs
            .iter_mut()
            .for_each(|config| config.attr.set_exclude_callchain_user((!is_go).into()));
        // Events that are reopened for a new CPU must work for all targets.
        if is_go {
            self.configs.clone_from(&configs);
        }
        self.inherited.attach(pid, &configs)
    }

    fn detach(&mut self, pid: u32) {
        self.context_guards.retain(|_, (owner, _)| *owner != pid);
        self.inherited.detach(pid);
        self.inherited.prune();
    }

    fn set_enabled(&mut self, is_on: IsOn) {
        self.inherited.set_enabled(is_on);
    }

    fn snapshot_threads(&mut self, pid: u32) {
        self.snapshots
            .iter_mut()
            .for_each(|snapshots| snapshots.extend(switches::snapshot_threads(pid)));
    }

    fn poll(&mut self, files: &mut Files, reconciliation: Option<Reconciliation>) -> EventBatch {
        self.last_reconciliation = reconciliation.or(self.last_reconciliation);
        // Reading a counter interrupts its CPU, so only a few are read at every poll.
        if reconciliation.is_some() || self.inherited.has_few_events() {
            self.measure_cycles();
        }
        let readings = self.readings(reconciliation);
        let mut batch = EventBatch::default();
        self.drain(files, &mut batch);
        self.inherited.repeat_toggles();
        // The threads that were created meanwhile have only the replaced events.
        if self.inherited.reopen_due() {
            self.drain(files, &mut batch);
        }
        self.inherited.stop_replaced();
        batch.notices = std::mem::take(&mut self.notices);
        if batch.loss_flags.overrun {
            batch.notices.extend(self.inherited.rings.limit_notice());
            batch.notices.extend((self.hooks == Hooks::Switches).then(|| SWITCHES_LOST.into()));
        }
        self.snapshots
            .iter_mut()
            .for_each(|snapshots| switches::merge_snapshots(&mut batch, snapshots));
        if let Some(reconciliation) = reconciliation {
            self.reconcile(readings, reconciliation, &mut batch);
        }
        let uncovered = self.inherited.uncovered.len();
        batch.loss_flags.uncovered = uncovered > 0;
        self.inherited.cover_new_cpus(&self.configs, reconciliation, &mut batch);
        if uncovered > std::mem::replace(&mut self.reported_uncovered, uncovered) {
            batch.notices.push(format!(
                "{uncovered} threads, the least busy at the attach, are not covered, nor are those \
                 that they start: the limit on open files is too low; {RAISE_OPEN_FILES}. The eBPF \
                 collector needs no files for threads."
            ));
        }
        batch
    }
}

/// The sample period for context switches, chosen so that these samples are never more frequent
/// than CPU samples. It is prime, to avoid lockstep with loops.
fn switch_period(event: &SamplingEvent) -> u64 {
    let min_period = (event.sample_time().unwrap_or(0) / MIN_SWITCH_SPACING).max(11);
    let is_prime = |number: &u64| (2..=number.isqrt()).all(|it| !number.is_multiple_of(it));
    (min_period..).find(is_prime).unwrap_or(min_period)
}

pub(super) fn ring_size(event: &SamplingEvent) -> usize {
    let Some(nanoseconds_apart) = event.sample_time() else { return MAX_RING_SIZE };
    let samples = (RING_NANOSECONDS / nanoseconds_apart.max(1)) as usize;
    samples.saturating_mul(attrs::STACK_BYTES as usize).clamp(MIN_RING_SIZE, MAX_RING_SIZE)
}

pub(super) fn syscall(raw: &[u8], callers: &Callers) -> &'static str {
    let arch = match callers {
        Callers::Copied(copy) => copy.registers.arch(),
        _ => Arch::NATIVE,
    };
    let name = events::syscall_number(raw).and_then(|number| arch.syscall_name(number));
    name.unwrap_or("[unknown system call]")
}
