//! The session's side of the ptrace tier.

use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};

use perftap_sys::tracer;

use super::family::Family;
use super::rounds::{self, Shared};
use crate::files::Files;
use crate::{Audit, Collector, Harvest, IsOn, denial, proc};

/// How often the targets of a tracer are looked at.
const FOLLOWING_PERIOD: u64 = 2_000_000;

/// Samples running threads by stopping each for a moment, or only follows them.
pub struct Sampler {
    shared: Arc<Shared>,
    /// Wakes the thread that makes the rounds, and ends it when dropped.
    bell: Option<Sender<()>>,
    rounds: JoinHandle<()>,
    takes_samples: bool,
}

impl Sampler {
    /// What the recording calls it.
    pub const NAME: &str = "ptrace";

    /// Samples each running thread about once in `period` nanoseconds.
    pub fn new(period: u64) -> Result<Self> {
        Self::start(period, true)
    }

    /// Only reports what becomes of the targets' threads, for a tracer that gets their calls by other means.
    pub fn follower() -> Result<Self> {
        Self::start(FOLLOWING_PERIOD, false).inspect(|it| super::lookout::appoint(&it.shared))
    }

    fn start(period: u64, takes_samples: bool) -> Result<Self> {
        super::check()?;
        // Ctrl-Z must wait for a moment in which no thread of a target is held.
        tracer::defer_suspension(takes_samples);
        let family = Mutex::new(Family::new(period, takes_samples));
        let shared = Arc::new(Shared { family, seizing: Default::default() });
        let ((bell, rung), theirs) = (mpsc::channel(), shared.clone());
        let rounds = thread::Builder::new()
            .name("rounds".into())
            .spawn(move || rounds::run(&theirs, rung, period))?;
        Ok(Self { shared, bell: Some(bell), rounds, takes_samples })
    }

    fn untangle(&self) {
        self.shared.seized_process().into_iter().for_each(super::untangle);
    }
}

impl Collector for Sampler {
    fn name(&self) -> &'static str {
        if self.takes_samples { Self::NAME } else { "agent" }
    }

    fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        ensure!(proc::live_thread(pid).is_some_and(super::reaches), denial::of_debugging(pid));
        let name = program.file_name().filter(|_| !program.starts_with("/proc"));
        self.shared.family().attach(pid, name.map(|it| it.to_string_lossy().into_owned()));
        self.bell.iter().for_each(|bell| bell.send(()).unwrap_or_default());
        Ok(())
    }

    fn detach(&mut self, pid: u32) {
        self.shared.family().processes.remove(&pid);
    }

    fn switch(&mut self, is_on: IsOn) {
        self.shared.family().processes.values_mut().for_each(|process| process.switch(is_on));
    }

    fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest {
        self.untangle();
        let mut news = self.shared.family().take();
        if audit.is_some_and(|audit| audit.closing) {
            news.notices.extend(std::mem::take(&mut self.shared.family().bias).notices());
        }
        news.into_harvest(files)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.bell = None;
        while !self.rounds.is_finished() {
            self.untangle();
            thread::sleep(Duration::from_millis(1));
        }
        tracer::defer_suspension(false);
    }
}
