//! The collector that only follows: threads, forks, execs, mappings, and switches between cores.

use std::path::Path;

use anyhow::Result;
use perftap_stacks::Event;

use super::attrs;
use super::inherited::{Inherited, Wish};
use super::rings::Rings;
use crate::denial::RAISE_OPEN_FILES;
use crate::files::Files;
use crate::{Audit, Collector, Harvest, IsOn};

const RING_SIZE: usize = 8 << 20;

/// Reports what becomes of the targets' threads, for a tracer that gets their calls by other means.
pub struct Follower {
    inherited: Inherited,
    sees_switches: bool,
}

impl Follower {
    /// Sets up the buffers.
    pub fn new(sees_switches: bool) -> Result<Self> {
        let rings = Rings::new(RING_SIZE, attrs::switching().sample_type)?;
        Ok(Self { inherited: Inherited::new(rings, attrs::tracking(true)), sees_switches })
    }

    fn switches(&self) -> Option<Wish> {
        self.sees_switches.then(|| Wish { attr: attrs::switching(), cpus: None })
    }
}

impl Collector for Follower {
    fn name(&self) -> &'static str {
        "agent"
    }

    fn attach(&mut self, pid: u32, _program: &Path) -> Result<()> {
        self.inherited.attach(pid, self.switches().as_slice())?;
        // A thread may be asleep when a pause ends, so its switches are followed throughout.
        self.inherited.switch(&|_, _| true);
        Ok(())
    }

    fn detach(&mut self, pid: u32) {
        self.inherited.detach(pid);
        self.inherited.prune();
    }

    fn switch(&mut self, _: IsOn) {}

    fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest {
        let batch = self.inherited.rings.take();
        let admitted = batch.entries.into_iter().filter(|entry| self.inherited.admit(entry));
        let events: Vec<Event> = admitted.filter_map(|entry| entry.into_event(files)).collect();
        self.inherited.prune();
        let mut notices = Vec::new();
        if self.sees_switches && (batch.trouble.overrun || !self.inherited.uncovered.is_empty()) {
            notices.push(
                "Some context switches went unreported, so application times may include waits."
                    .into(),
            );
            notices.extend(
                batch.trouble.overrun.then(|| self.inherited.rings.limit_notice()).flatten(),
            );
            if !self.inherited.uncovered.is_empty() {
                notices.push(format!(
                    "The limit on open files is too low for all threads; {RAISE_OPEN_FILES}."
                ));
            }
        }
        let mut harvest = Harvest { events, until: batch.until, trouble: batch.trouble, notices };
        self.inherited.cover_new_cpus(self.switches().as_slice(), audit, &mut harvest);
        harvest
    }
}
