//! The collector that samples every CPU, and keeps what concerns its targets.

use std::path::Path;

use anyhow::Result;
use perftap_format::GapCause;
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;

use super::feed::Feed;
use super::records::{self, Kind, Record};
use super::scheduler::Scheduler;
use super::{Hooks, MOST_PROCESSES, Order, Port, Tally, Wish};
use crate::events;
use crate::files::Files;
use crate::{Audit, Caught, Collector, Harvest, IsOn, Trouble};

/// What the buffer of records shrinks to after a burst.
const USUAL_SIZE: usize = 8 << 20;

/// Samples with per-CPU events, and unwinds in the kernel.
pub struct Sampler {
    wish: Wish,
    scheduler: Option<Scheduler>,
    feed: Feed,
    records: Vec<u8>,
    /// No later record may claim an earlier time.
    latest: u64,
    failure: Option<String>,
}

impl Sampler {
    /// What the recording calls it.
    pub const NAME: &str = "ebpf";

    /// Reads the records of programs that were loaded for this wish.
    pub fn new(wish: Wish, port: Box<dyn Port>) -> Self {
        let scheduler = (wish.hooks != Hooks::None).then(Scheduler::new);
        Self {
            wish,
            scheduler,
            feed: Feed::new(port),
            records: Vec::new(),
            latest: clock::now(),
            failure: None,
        }
    }

    /// The ring's order is that of cause and effect, so where a record was stamped a moment before the
    /// one ahead of it, it is the time that gives way.
    fn translate(&mut self, files: &mut Files) -> Vec<Event> {
        let trigger = self.wish.event.as_ref().map(|event| event.trigger);
        let mut events = Vec::new();
        for record in records::split(&self.records).filter_map(Record::parse) {
            self.latest = self.latest.max(record.time);
            let (time, pid) = (self.latest, record.pid);
            if record.kind == Kind::Estranged {
                // Like the kernel's own events at such a change, we report an end. The session then
                // finds the process alive, and asks for it anew.
                let end = |tid| Event { time, pid, tid, kind: EventKind::Exit };
                events.extend(self.feed.targets.remove(pid).into_iter().map(end));
                self.feed.port.order(Order::Unfollow(pid));
            }
            let mut event = self.feed.translate(&record, time, files);
            if let Some(Event { kind: EventKind::Sample(sample), .. }) = &mut event
                && trigger == Some(events::Trigger::Syscalls)
            {
                let name = events::syscall_name(record.values[1] as i64, record.is_64_bit);
                sample.leaf = Some(name.unwrap_or("[unknown system call]"));
            }
            events.extend(event);
            if let Some(scheduler) = &mut self.scheduler {
                scheduler.translate(&record, time, &mut self.feed, &mut events);
            }
        }
        let used = self.records.len();
        self.records.clear();
        self.records.shrink_to(USUAL_SIZE.max(2 * used));
        events
    }

    fn report_losses(&mut self, tally: &Tally, since: u64, harvest: &mut Harvest) {
        if tally.unfollowed {
            harvest.notices.push(format!(
                "Some new processes are not recorded: a session can follow {MOST_PROCESSES} at a time."
            ));
        }
        if tally.was_blind && self.wish.hooks == Hooks::Switches {
            let text =
                "Some context switches went unreported, so application times may include waits.";
            harvest.notices.push(text.into());
        }
        self.scheduler.iter_mut().for_each(|it| it.check(tally, harvest));
        // CPU time is the session's to account for. Of other events, the kernel has counted what it lost.
        let Some(event) = self.wish.event.as_ref().filter(|it| tally.lost_samples && !it.is_cpu())
        else {
            return;
        };
        for (pid, samples) in self.feed.targets.take_lost(&mut *self.feed.port) {
            let weight = event.interval.saturating_mul(samples.into());
            let kind = EventKind::Missed { since, weight, cause: GapCause::Lost };
            harvest.events.push(Event { time: harvest.until, pid, tid: 0, kind });
        }
    }
}

impl Collector for Sampler {
    fn name(&self) -> &'static str {
        if self.wish.event.is_some() { Self::NAME } else { "agent" }
    }

    fn attach(&mut self, pid: u32, program: &Path) -> Result<()> {
        // Its first stacks come before its mappings have been read.
        if crate::files::is_go_program(program) {
            self.feed.port.order(Order::FindGoroutines);
        }
        self.feed.attach(pid)
    }

    fn detach(&mut self, pid: u32) {
        self.feed.detach(pid);
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.forget(pid));
    }

    fn switch(&mut self, is_on: IsOn) {
        // A traced thread may be asleep when a pause ends, so its switches are followed throughout.
        let is_on: IsOn = if self.wish.event.is_some() { is_on } else { &|_, _| true };
        let awaits_more = !self.feed.awaited.is_empty() && is_on(0, 0);
        self.feed.port.order(Order::Switch(self.feed.targets.paused(is_on, awaits_more)));
    }

    fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest {
        self.feed.teach(files, audit.is_some());
        let since = self.latest;
        let mut tally = match self.feed.port.take(&mut self.records, audit.is_some()) {
            Ok(tally) => tally,
            Err(error) => {
                self.failure = Some(format!("{error:#}"));
                return Harvest { until: since, ..Harvest::default() };
            }
        };
        let events = self.translate(files);
        self.latest = self.latest.max(tally.until);
        let trouble = Trouble {
            overrun: tally.lost_samples,
            uncovered: tally.unfollowed,
            lost_track: tally.lost_track,
            ..Trouble::default()
        };
        let notices = std::mem::take(&mut tally.notices);
        let mut harvest = Harvest { events, until: self.latest, trouble, notices };
        self.report_losses(&tally, since, &mut harvest);
        harvest
    }

    fn survey(&mut self, pid: u32) {
        self.feed.port.order(Order::Survey(pid));
    }

    fn await_starts(&mut self, names: &[&str]) -> bool {
        let can = self.feed.port.catches_starts();
        if can {
            self.feed.awaited.set(names, &mut *self.feed.port);
        }
        can
    }

    fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    fn take_caught(&mut self) -> Vec<Caught> {
        std::mem::take(&mut self.feed.caught)
    }
}
