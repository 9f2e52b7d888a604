//! The collector that logs the targets' tracepoints, alongside the sampling collector.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use perftap_format::EventType;
use perftap_proc::files::Files;
use perftap_stacks::{Event, EventKind};

use super::attrs;
use super::inherited::{EventConfig, InheritedEvents};
use super::records::{Body, Entry};
use super::rings::Rings;
use crate::denial::RAISE_OPEN_FILES;
use crate::events::LoggedTracepoint;
use crate::{Collector, EventBatch, IsOn, Reconciliation};

const RING_SIZE: usize = 8 << 20;

/// Reports every hit of some tracepoints in the targets' threads, and nothing else.
pub struct Logger {
    tracepoints: Vec<(LoggedTracepoint, Arc<EventType>)>,
    configs: Vec<EventConfig>,
    inherited: InheritedEvents,
    lost: u64,
    has_overrun: bool,
}

impl Logger {
    /// Sets up the buffers.
    pub fn new(tracepoints: Vec<LoggedTracepoint>) -> Result<Self> {
        let configs =
            tracepoints.iter().map(|it| EventConfig { attr: attrs::logging(it.id), cpus: None });
        let rings = Rings::new(RING_SIZE, attrs::logging(0).sample_type)?;
        Ok(Self {
            configs: configs.collect(),
            tracepoints: tracepoints
                .iter()
                .map(|it| (it.clone(), Arc::new(it.event_type.clone())))
                .collect(),
            inherited: InheritedEvents::new(rings, attrs::tracking(false)),
            lost: 0,
            has_overrun: false,
        })
    }

    /// The most kernel memory that its ring buffers pin, in bytes.
    pub fn pinned_memory() -> usize {
        Rings::pinned_memory(RING_SIZE)
    }

    fn translate(&mut self, entry: Entry) -> Option<Event> {
        let config = self.inherited.owner(&entry)?.config_index;
        let admitted = self.inherited.admit(&entry);
        let Entry { time, pid, tid, body: Body::Sample { raw, .. }, .. } = entry else {
            return None;
        };
        let (tracepoint, event_type) = self.tracepoints.get(config).filter(|_| admitted)?;
        Some(Event {
            time,
            pid,
            tid,
            kind: EventKind::Logged(event_type.clone(), tracepoint.decode(&raw)),
        })
    }

    fn notices(&mut self) -> Vec<String> {
        let mut notices = Vec::new();
        if std::mem::take(&mut self.has_overrun) {
            let count = match std::mem::take(&mut self.lost) {
                0 => "Some".to_owned(),
                lost => format!("At least {lost}"),
            };
            notices.push(format!(
                "{count} logged events did not fit into the kernel's buffer. Log fewer kinds."
            ));
        }
        if !self.inherited.uncovered.is_empty() {
            notices.push(format!(
                "The events of {} threads are not logged: the limit on open files is too low. Log \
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
