//! The collector that logs the targets' tracepoints, beside whichever one samples.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use perftap_format::EventType;
use perftap_stacks::{Event, EventKind};

use super::attrs;
use super::inherited::{Inherited, Wish};
use super::records::{Body, Entry};
use super::rings::Rings;
use crate::denial::RAISE_OPEN_FILES;
use crate::events::LoggedTracepoint;
use crate::files::Files;
use crate::{Audit, Collector, Harvest, IsOn};

const RING_SIZE: usize = 8 << 20;

/// Reports every hit of some tracepoints in the targets' threads, and nothing else.
pub struct Logger {
    tracepoints: Vec<(LoggedTracepoint, Arc<EventType>)>,
    wishes: Vec<Wish>,
    inherited: Inherited,
    lost: u64,
    has_overrun: bool,
}

impl Logger {
    /// Sets up the buffers.
    pub fn new(tracepoints: Vec<LoggedTracepoint>) -> Result<Self> {
        let wishes = tracepoints.iter().map(|it| Wish { attr: attrs::logging(it.id), cpus: None });
        let rings = Rings::new(RING_SIZE, attrs::logging(0).sample_type)?;
        Ok(Self {
            wishes: wishes.collect(),
            tracepoints: tracepoints
                .iter()
                .map(|it| (it.clone(), Arc::new(it.event_type.clone())))
                .collect(),
            inherited: Inherited::new(rings, attrs::tracking(false)),
            lost: 0,
            has_overrun: false,
        })
    }

    /// The most kernel memory that its ring buffers pin, in bytes.
    pub fn pinned_memory() -> usize {
        Rings::pinned_memory(RING_SIZE)
    }

    fn translate(&mut self, entry: Entry) -> Option<Event> {
        let (_, wish) = self.inherited.owner(&entry)?;
        let admitted = self.inherited.admit(&entry);
        let Entry { time, pid, tid, body: Body::Sample { raw, .. }, .. } = entry else {
            return None;
        };
        let (tracepoint, event_type) = self.tracepoints.get(wish).filter(|_| admitted)?;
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
                "The events of {} threads are not logged: the limit on open files is too low. Log fewer \
                 kinds, or {RAISE_OPEN_FILES}.",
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
        self.inherited.attach(pid, &self.wishes)
    }

    fn detach(&mut self, pid: u32) {
        self.inherited.detach(pid);
        self.inherited.prune();
    }

    fn switch(&mut self, is_on: IsOn) {
        self.inherited.switch(is_on);
    }

    fn poll(&mut self, _: &mut Files, audit: Option<Audit>) -> Harvest {
        let batch = self.inherited.rings.take();
        self.lost += batch.lost_samples;
        self.has_overrun |= batch.trouble.overrun;
        let events = batch.entries.into_iter().filter_map(|entry| self.translate(entry)).collect();
        self.inherited.prune();
        let notices =
            if audit.is_some_and(|audit| audit.closing) { self.notices() } else { Vec::new() };
        let trouble = crate::Trouble { lost_track: batch.trouble.lost_track, ..Default::default() };
        let mut harvest = Harvest { events, until: batch.until, trouble, notices };
        self.inherited.cover_new_cpus(&self.wishes, audit, &mut harvest);
        harvest
    }
}
