//! The collector that samples every CPU, and keeps what concerns its targets.

use std::path::Path;

use anyhow::Result;
use perftap_format::GapCause;
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;

use super::feed::Feed;
use super::inbox::Inbox;
use super::kernel::{Loader, Shared};
use super::scheduler::Scheduler;
use super::trigger::Trigger;
use crate::events::{self, SamplingEvent};
use crate::files::Files;
use crate::{Audit, Caught, Collector, Harvest, IsOn};

/// Samples with per-CPU events, and unwinds in the kernel.
pub struct Sampler {
    event: SamplingEvent,
    trigger: Trigger,
    scheduler: Option<Scheduler>,
    is_on: bool,
    inbox: Inbox,
    feed: Feed,
    polled: u64,
    notices: Vec<String>,
}

impl Sampler {
    /// What the recording calls it.
    pub const NAME: &str = "ebpf";

    /// Loads the programs. This is where an account or a kernel that cannot is refused.
    /// `with_switches` also reports what concurrency mode needs.
    pub fn new(event: SamplingEvent, with_switches: bool) -> Result<Self> {
        let loader = Loader::new()?;
        let feed = Feed::new(&loader)?;
        Ok(Self {
            trigger: Trigger::new(&event, &loader, &feed.kernel)?,
            scheduler: with_switches.then(|| Scheduler::new(&loader, &feed.kernel)).transpose()?,
            inbox: Inbox::new(&feed.kernel.ring, feed.kernel.ring_size)?,
            event,
            feed,
            is_on: false,
            polled: clock::now(),
            notices: Vec::new(),
        })
    }

    fn set_enabled(&mut self, on: bool) -> std::io::Result<()> {
        self.scheduler.iter_mut().try_for_each(|scheduler| scheduler.set_enabled(on))?;
        self.trigger.set_enabled(on)
    }

    /// CPU time is the session's to account for. Of other events, the kernel has counted what it lost.
    fn report_losses(&mut self, harvest: &mut Harvest) {
        let since = std::mem::replace(&mut self.polled, harvest.until);
        harvest.trouble.overrun = self.feed.kernel.take(Shared::LostSamples) > 0;
        if self.event.is_cpu() || !harvest.trouble.overrun {
            return;
        }
        for (pid, samples) in self.feed.targets.take_lost(&self.feed.kernel) {
            let weight = self.event.interval.saturating_mul(samples.into());
            let kind = EventKind::Missed { since, weight, cause: GapCause::Lost };
            harvest.events.push(Event { time: harvest.until, pid, tid: 0, kind });
        }
    }
}

impl Collector for Sampler {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn attach(&mut self, pid: u32, _program: &Path) -> Result<()> {
        self.feed.attach(pid)
    }

    fn detach(&mut self, pid: u32) {
        self.feed.targets.detach(pid, &self.feed.kernel);
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.forget(pid));
    }

    fn switch(&mut self, is_on: IsOn) {
        let awaits_more = !self.feed.awaited.is_empty() && is_on(0, 0);
        let on = self.feed.targets.switch(is_on, awaits_more, &self.feed.kernel);
        if std::mem::replace(&mut self.is_on, on) != on
            && let Err(error) = self.set_enabled(on)
        {
            self.notices.push(format!("The kernel would not switch the sampling event: {error}."));
        }
    }

    fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest {
        self.feed.teach(files, audit.is_some());
        let mut events = Vec::new();
        let until = self.inbox.take(|record, time| {
            let mut event = self.feed.translate(&record, time, files);
            if let Some(Event { kind: EventKind::Sample(sample), .. }) = &mut event
                && self.event.trigger == events::Trigger::Syscalls
            {
                let name = events::syscall_name(record.values[1] as i64, record.is_64_bit);
                sample.leaf = Some(name.unwrap_or("[unknown system call]"));
            }
            events.extend(event);
            if let Some(scheduler) = &mut self.scheduler {
                scheduler.translate(&record, time, &mut self.feed, &mut events);
            }
        });
        let notices = std::mem::take(&mut self.notices);
        let mut harvest = Harvest { events, until, notices, ..Harvest::default() };
        self.feed.check(&mut harvest, audit.is_some());
        self.report_losses(&mut harvest);
        self.scheduler.iter_mut().for_each(|it| it.check(&self.feed.kernel, &mut harvest));
        harvest
    }

    fn survey(&mut self, pid: u32) {
        self.scheduler.iter().for_each(|scheduler| scheduler.survey(pid));
    }

    fn await_starts(&mut self, names: &[&str]) -> bool {
        self.feed.awaited.set(names, &self.feed.kernel);
        true
    }

    fn take_caught(&mut self) -> Vec<Caught> {
        std::mem::take(&mut self.feed.caught)
    }
}
