//! The collector that does not sample: it tracks threads, forks, execs, mappings and context
//! switches.

use std::path::Path;

use anyhow::Result;
use perftap_proc::files::Files;
use perftap_stacks::Event;

use super::attrs;
use super::inherited::{EventConfig, InheritedEvents};
use super::rings::Rings;
use crate::collector::SWITCHES_LOST;
use crate::denial::RAISE_OPEN_FILES;
use crate::{Collector, EventBatch, IsOn, Reconciliation};

const RING_SIZE: usize = 8 << 20;

/// Tracks the targets' threads for trace mode, which gets their function calls from the agent.
pub struct Follower {
    inherited: InheritedEvents,
    sees_switches: bool,
}

impl Follower {
    /// Sets up the buffers.
    pub fn new(sees_switches: bool) -> Result<Self> {
        let rings = Rings::new(RING_SIZE, attrs::context_switches().sample_type)?;
        Ok(Self { inherited: InheritedEvents::new(rings, attrs::tracking(true)), sees_switches })
    }

    fn switches(&self) -> Option<EventConfig> {
        self.sees_switches.then(|| EventConfig { attr: attrs::context_switches(), cpus: None })
    }
}

impl Collector for Follower {
    fn name(&self) -> &'static str {
        "agent"
    }

    fn attach(&mut self, pid: u32, _program: &Path) -> Result<()> {
        self.inherited.attach(pid, self.switches().as_slice())?;
        // A thread may be asleep when a pause ends, so its context switches are recorded during
        // pauses too.
        self.inherited.set_enabled(&|_, _| true);
        Ok(())
    }

    fn detach(&mut self, pid: u32) {
        self.inherited.detach(pid);
        self.inherited.prune();
    }

    fn set_enabled(&mut self, _: IsOn) {}

    fn poll(&mut self, files: &mut Files, reconciliation: Option<Reconciliation>) -> EventBatch {
        let drained = self.inherited.rings.take();
        let admitted = drained.entries.into_iter().filter(|entry| self.inherited.admit(entry));
        let events: Vec<Event> = admitted.filter_map(|entry| entry.into_event(files)).collect();
        self.inherited.repeat_toggles();
        self.inherited.prune();
        let mut notices = Vec::new();
        if self.sees_switches
            && (drained.loss_flags.overrun || !self.inherited.uncovered.is_empty())
        {
            notices.push(SWITCHES_LOST.into());
            notices.extend(
                drained.loss_flags.overrun.then(|| self.inherited.rings.limit_notice()).flatten(),
            );
            if !self.inherited.uncovered.is_empty() {
                notices.push(format!(
                    "The limit on open files is too low for all threads; {RAISE_OPEN_FILES}."
                ));
            }
        }
        let mut batch =
            EventBatch { events, until: drained.until, loss_flags: drained.loss_flags, notices };
        self.inherited.cover_new_cpus(self.switches().as_slice(), reconciliation, &mut batch);
        batch
    }
}
