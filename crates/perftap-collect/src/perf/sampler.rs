//! The collector that samples with per-thread events.

use std::path::Path;

use anyhow::Result;
use perftap_stacks::{Callers, Event, EventKind, RawSample};
use perftap_sys::{clock, perf};
use rustc_hash::FxHashMap;

use super::inherited::{FamilyId, Inherited, Wish, descriptors_left};
use super::records::{Body, Entry};
use super::rings::Rings;
use super::tally::{CycleClock, Reading, Tally};
use super::{attrs, switches};
use crate::collector::CONTEXT_SWITCH;
use crate::denial::RAISE_OPEN_FILES;
use crate::events::{self, SamplingEvent, Trigger};
use crate::files::{Files, is_go_program};
use crate::{Audit, Collector, Harvest, IsOn};

/// How long a ring should last at the full rate, so that a busy machine loses nothing.
const RING_NANOSECONDS: u64 = 250_000_000;
const LARGEST_RING: usize = 64 << 20;

/// Even at a low rate, a ring should take a burst of samples.
const SMALL_RING: usize = 2 << 20;

/// About the least time from one sleep of a thread to its next.
const MIN_SWITCH_SPACING: u64 = 4000;
/// The most CPU time that a wake-up and its context switches are taken to cost.
const MAX_SWITCH_TIME: u64 = 50_000;

/// Samples with inherited perf events, which copy the top 64 KiB of the stack.
pub struct Sampler {
    event: SamplingEvent,
    wishes: Vec<Wish>,
    inherited: Inherited,
    /// For each thread that has started another, its pid and its anchor; see `keep_period_of`.
    anchors: FxHashMap<u32, (u32, Option<perf::Event>)>,
    tally: Tally,
    /// One for each type of core, when the event is cycles.
    cycle_clocks: Vec<CycleClock>,
    last_audit: Option<Audit>,
    audited_until: u64,
    reported_uncovered: usize,
    notices: Vec<String>,
    /// The threads that have been surveyed, if switches are reported.
    surveyed: Option<Vec<Event>>,
}

impl Sampler {
    /// Sets up the buffers. This is where an account that may not profile is refused.
    /// `with_switches` also reports what it can of concurrency mode.
    pub fn new(event: SamplingEvent, with_switches: bool) -> Result<Self> {
        let wish =
            |source| Wish { attr: attrs::sampling(&event, source), cpus: source.cpus.clone() };
        let mut wishes: Vec<Wish> = event.sources.iter().map(wish).collect();
        wishes.iter_mut().for_each(|wish| wish.attr.set_context_switch(with_switches.into()));
        let sample_type = wishes.first().map_or(0, |wish| wish.attr.sample_type);
        let rings = Rings::new(ring_size(&event), sample_type)?;
        let notices = Vec::from_iter(with_switches.then(switches::notice));
        let cycle_sources = if matches!(event.trigger, Trigger::Cycles) { wishes.len() } else { 0 };
        // The event is counted in the kernel, so a plain user gets no samples of it.
        let switches = wishes.first().filter(|_| event.is_cpu() && event.kernel);
        let switches = switches.map(|it| attrs::switch_sampling(&it.attr, switch_period(&event)));
        wishes.extend(switches.map(|attr| Wish { attr, cpus: None }));
        Ok(Self {
            inherited: Inherited::new(rings, attrs::tracking(true)),
            cycle_clocks: (0..cycle_sources).map(|_| CycleClock::new(event.nominal_hz)).collect(),
            anchors: FxHashMap::default(),
            tally: Tally::default(),
            last_audit: None,
            audited_until: clock::now(),
            reported_uncovered: 0,
            surveyed: with_switches.then(Vec::new),
            event,
            wishes,
            notices,
        })
    }

    fn measure_cycles(&mut self) {
        let user_share = self.last_audit.map_or(1.0, |audit| audit.user_share);
        let counted_share = if self.event.kernel { 1.0 } else { user_share };
        for (wish, clock) in self.cycle_clocks.iter_mut().enumerate() {
            let families = self.inherited.families.iter();
            let readings = families.map(|(&id, family)| (id, Reading::of(family, Some(wish))));
            clock.measure(readings.collect(), counted_share);
        }
    }

    /// The counts of the families whose account is due. CPU time is the session's to account for.
    fn readings(&self, audit: Option<Audit>) -> Vec<(FamilyId, Reading)> {
        let families =
            self.inherited.families.iter().filter(|_| !self.event.is_cpu() && audit.is_some());
        families.map(|(&id, family)| (id, Reading::of(family, None))).collect()
    }

    fn settle(&mut self, readings: Vec<(FamilyId, Reading)>, audit: Audit, harvest: &mut Harvest) {
        let period = (std::mem::replace(&mut self.audited_until, harvest.until), harvest.until);
        for (id, reading) in readings {
            let Some(family) = self.inherited.families.get(&id) else { continue };
            let counting = if audit.closing { 0 } else { family.members * family.events.len() };
            let slack = self.event.interval.saturating_mul(counting as u64);
            harvest.events.extend(self.tally.settle((id, family), reading, slack, period));
        }
        // The last batch is newer than the readings, so what it has lost may show only in the next.
        self.tally.trouble = harvest.trouble;
        self.inherited.prune();
        self.tally.retain(|id| self.inherited.families.contains_key(id));
    }

    /// When the kernel switches between threads with identical events, it swaps the events to save
    /// time. A short-lived thread then takes its parent's half-run period to the grave, and the parent
    /// loses most of its samples. One idle event that is not inherited makes the two differ.
    fn keep_period_of(&mut self, pid: u32, tid: u32) {
        let anchor = || {
            let mut attr = self.wishes.first().filter(|_| descriptors_left() > 0)?.attr;
            attr.set_inherit(0);
            perf::Event::open(&attr, tid as i32, -1).ok()
        };
        self.anchors.entry(tid).or_insert_with(|| (pid, anchor()));
    }

    fn translate(&mut self, entry: Entry, files: &mut Files) -> Option<Event> {
        let (family, wish) = self.inherited.owner(&entry)?;
        let admitted = self.inherited.admit(&entry);
        let Entry { time, pid, tid, cpu, .. } = entry;
        match entry.body {
            Body::Sample { callers, .. } if wish == self.event.sources.len() => {
                let (weight, leaf) = (0, Some(CONTEXT_SWITCH));
                let (kernel, user) = (Vec::new(), Vec::new());
                let sample = RawSample { cpu, weight, leaf, kernel, user, callers };
                let switches = self.wishes[wish].attr.sample_period;
                let kind = EventKind::SwitchSample(sample, switches * MAX_SWITCH_TIME);
                return admitted.then_some(Event { time, pid, tid, kind });
            }
            Body::Sample { kernel, raw, callers } => {
                self.tally.sampled(family, admitted.then_some(pid), self.event.interval);
                let weight = self.cycle_clocks.get(wish).map_or(self.event.interval, |clock| {
                    (self.event.interval as f64 * clock.nanoseconds_per_cycle) as u64
                });
                let leaf = matches!(self.event.trigger, Trigger::Syscalls)
                    .then(|| syscall(&raw, &callers));
                let sample = RawSample { cpu, weight, leaf, kernel, user: Vec::new(), callers };
                return admitted.then_some(Event {
                    time,
                    pid,
                    tid,
                    kind: EventKind::Sample(sample),
                });
            }
            _ if !admitted => return None,
            Body::Fork { .. } => self.keep_period_of(pid, tid),
            Body::Exit => drop(self.anchors.remove(&tid)),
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
        // Go runs some work on another stack than its callers', where only frame pointers lead. For
        // other programs the kernel's walk along them would be wasted time.
        let (mut wishes, is_go) = (self.wishes.clone(), is_go_program(program));
        wishes.iter_mut().for_each(|wish| wish.attr.set_exclude_callchain_user((!is_go).into()));
        // Events that are opened afresh for a new CPU must serve any of the targets.
        if is_go {
            self.wishes.clone_from(&wishes);
        }
        self.inherited.attach(pid, &wishes)
    }

    fn detach(&mut self, pid: u32) {
        self.anchors.retain(|_, (owner, _)| *owner != pid);
        self.inherited.detach(pid);
        self.inherited.prune();
    }

    fn switch(&mut self, is_on: IsOn) {
        self.inherited.switch(is_on);
    }

    fn survey(&mut self, pid: u32) {
        self.surveyed.iter_mut().for_each(|surveyed| surveyed.extend(switches::survey(pid)));
    }

    fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest {
        self.last_audit = audit.or(self.last_audit);
        // Reading a counter interrupts its CPU, so only a few are read at every poll.
        if audit.is_some() || self.inherited.families.len() <= 4 {
            self.measure_cycles();
        }
        let readings = self.readings(audit);
        let batch = self.inherited.rings.take();
        self.tally.trouble |= batch.trouble;
        let events = batch.entries.into_iter().filter_map(|it| self.translate(it, files)).collect();
        let mut notices = std::mem::take(&mut self.notices);
        notices
            .extend(batch.trouble.overrun.then(|| self.inherited.rings.limit_notice()).flatten());
        let mut harvest = Harvest { events, until: batch.until, trouble: batch.trouble, notices };
        self.surveyed.iter_mut().for_each(|surveyed| switches::complete(&mut harvest, surveyed));
        if let Some(audit) = audit {
            self.settle(readings, audit, &mut harvest);
        }
        let uncovered = self.inherited.uncovered.len();
        harvest.trouble.uncovered = uncovered > 0;
        self.inherited.cover_new_cpus(&self.wishes, audit, &mut harvest);
        if uncovered > std::mem::replace(&mut self.reported_uncovered, uncovered) {
            harvest.notices.push(format!(
                "{uncovered} threads, the least busy at the attach, are not covered, nor are those \
                 that they start: the limit on open files is too low; {RAISE_OPEN_FILES}. The eBPF \
                 collector needs no files for threads."
            ));
        }
        harvest
    }
}

/// One in so many context switches is sampled, so that those samples are never more frequent than the
/// others. It is a prime, so that few loops are in step with it.
fn switch_period(event: &SamplingEvent) -> u64 {
    let least = (event.sample_time().unwrap_or(0) / MIN_SWITCH_SPACING).max(11);
    let is_prime = |number: &u64| (2..=number.isqrt()).all(|it| !number.is_multiple_of(it));
    (least..).find(is_prime).unwrap_or(least)
}

fn ring_size(event: &SamplingEvent) -> usize {
    let Some(nanoseconds_apart) = event.sample_time() else { return LARGEST_RING };
    let samples = (RING_NANOSECONDS / nanoseconds_apart.max(1)) as usize;
    samples.saturating_mul(attrs::STACK_BYTES as usize).clamp(SMALL_RING, LARGEST_RING)
}

fn syscall(raw: &[u8], callers: &Callers) -> &'static str {
    let is_64_bit = !matches!(callers, Callers::Copied(copy) if !copy.registers.is_64_bit());
    let name =
        events::syscall_number(raw).and_then(|number| events::syscall_name(number, is_64_bit));
    name.unwrap_or("[unknown system call]")
}
