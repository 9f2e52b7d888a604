//! The collector that logs the targets' tracepoints or counter overflows, alongside the sampling collector.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use perftap_proc::files::Files;
use perftap_stacks::{Callers, Event, EventKind};

use super::attrs;
use super::inherited::{EventConfig, InheritedEvents};
use super::records::{Body, Entry};
use super::ring_size::shared_size;
use super::rings::Rings;
use crate::denial::RAISE_OPEN_FILES;
use crate::events::{LoggedTracepoint, SamplingEvent};
use crate::{Collector, EventBatch, IsOn, Reconciliation};

const RING_SIZE: usize = 8 << 20;

/// Makes an event from a sample's raw data and its program counter, if it has them.
type Decoder = Box<dyn Fn(&[u8], u64) -> EventKind + Send>;

/// Reports every overflow of some events in the targets' threads, and nothing else.
pub struct Logger {
    /// What its notices say is done to the events.
    participle: &'static str,
    /// One for each configuration.
    decoders: Vec<Decoder>,
    configs: Vec<EventConfig>,
    inherited: InheritedEvents,
    lost: u64,
    has_overrun: bool,
    /// What its events do not cover.
    limits: Vec<String>,
}

impl Logger {
    /// Logs each hit of some tracepoints, with its fields.
    pub fn new(tracepoints: Vec<LoggedTracepoint>) -> Result<Self> {
        let source = |it: LoggedTracepoint| -> (_, Decoder) {
            let (attr, event_type) = (attrs::logging(it.id), Arc::new(it.event_type.clone()));
            let decode = move |raw: &[u8], _| EventKind::Logged(event_type.clone(), it.decode(raw));
            (EventConfig { attr, cpus: None }, Box::new(decode))
        };
        Ok(Self::of(
            "logged",
            Rings::new(RING_SIZE, attrs::logging(0).sample_type)?,
            tracepoints.into_iter().map(source),
        ))
    }

    /// Logs the overflows of some counters. Open it before the collector that it goes with.
    pub fn counting(events: &[SamplingEvent]) -> Result<Self> {
        let sources = events.iter().enumerate().flat_map(|(counter, event)| {
            event.sources.iter().map(move |source| -> (_, Decoder) {
                let (attr, interval) = (attrs::counting(event, source), event.interval);
                let decode = move |_: &[u8], pc| EventKind::Overflow { counter, interval, pc };
                (EventConfig { attr, cpus: source.cpus.clone() }, Box::new(decode))
            })
        });
        let user_only = |SamplingEvent { name, kernel, .. }: &SamplingEvent| {
            let unseen = "those in system calls, which only root may see";
            (!kernel).then(|| format!("The counts of {name} leave out {unseen}."))
        };
        let limits = events.iter().flat_map(|it| it.notices.iter().cloned().chain(user_only(it)));
        let rings = Rings::new(shared_size(RING_SIZE), attrs::COUNTING_SAMPLE)?;
        Ok(Self { limits: limits.collect(), ..Self::of("counted", rings, sources) })
    }

    fn of(
        participle: &'static str,
        rings: Rings,
        sources: impl Iterator<Item = (EventConfig, Decoder)>,
    ) -> Self {
        let (configs, decoders) = sources.unzip();
        let inherited = InheritedEvents::new(rings, attrs::tracking(false));
        let (lost, has_overrun, limits) = Default::default();
        Self { participle, decoders, configs, inherited, lost, has_overrun, limits }
    }

    /// The most kernel memory that its ring buffers pin, in bytes.
    pub fn pinned_memory() -> usize {
        Rings::pinned_memory(RING_SIZE)
    }

    fn translate(&mut self, entry: Entry) -> Option<Event> {
        let config = self.inherited.owner(&entry)?.config_index;
        let admitted = self.inherited.admit(&entry);
        let Entry { time, pid, tid, body: Body::Sample { raw, callers, .. }, .. } = entry else {
            return None;
        };
        let decode = self.decoders.get(config).filter(|_| admitted)?;
        let pc = if let Callers::Copied(copy) = callers { copy.registers.pc() } else { 0 };
        Some(Event { time, pid, tid, kind: decode(&raw, pc) })
    }

    fn notices(&mut self) -> Vec<String> {
        let (mut notices, participle) = (std::mem::take(&mut self.limits), self.participle);
        if std::mem::take(&mut self.has_overrun) {
            let count = match std::mem::take(&mut self.lost) {
                0 => "Some".to_owned(),
                lost => format!("At least {lost}"),
            };
            notices.push(format!(
                "{count} {participle} events did not fit into the kernel's buffer. Choose fewer kinds."
            ));
        }
        if !self.inherited.uncovered.is_empty() {
            notices.push(format!(
                "The events of {} threads are not {participle}: the limit on open files is too low. Choose \
                 fewer kinds, or {RAISE_OPEN_FILES}.",
                self.inherited.uncovered.len()
            ));
        }
        notices
    }
}

impl Collector for Logger {
    fn name(&self) -> &'static str {
        "log"
    }

    fn attach(&mut self, pid: u32, _program: &Path) -> Result<()> {
        self.inherited.attach(pid, &self.configs)
    }

    fn detach(&mut self, pid: u32) {
        self.inherited.detach(pid);
        self.inherited.prune();
    }

    fn set_enabled(&mut self, is_on: IsOn) {
        self.inherited.set_enabled(is_on);
    }

    fn poll(&mut self, _: &mut Files, reconciliation: Option<Reconciliation>) -> EventBatch {
        let drained = self.inherited.rings.take();
        self.lost += drained.lost_samples;
        self.has_overrun |= drained.loss_flags.overrun;
        let events =
            drained.entries.into_iter().filter_map(|entry| self.translate(entry)).collect();
        self.inherited.repeat_toggles();
        self.inherited.prune();
        let notices = if reconciliation.is_some_and(|reconciliation| reconciliation.closing) {
            self.notices()
        } else {
            Vec::new()
        };
        let loss_flags = crate::LossFlags {
            sideband_lost: drained.loss_flags.sideband_lost,
            ..Default::default()
        };
        let mut batch = EventBatch { events, until: drained.until, loss_flags, notices };
        self.inherited.cover_new_cpus(&self.configs, reconciliation, &mut batch);
        batch
    }
}
