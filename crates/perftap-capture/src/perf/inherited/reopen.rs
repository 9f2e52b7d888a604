//! [Varies](crate::events::dither) the period of inherited events.
//!
//! `PERF_EVENT_IOC_PERIOD` does not reach an event's inherited copies. So an event that has sampled
//! a thread for long enough is closed, which removes its copies too, and each thread that had it
//! gets a new one of its own.

use std::io;
use std::sync::Arc;

use perftap_proc as proc;
use perftap_sys::clock;

use super::{FollowedThread, InheritedEvents, SetEvent, descriptors_left};
use crate::events::dither::{Dither, SamplePeriod};
use crate::perf::rings::Stream;

/// A thread's own event, or its inherited copy of one.
#[derive(Clone)]
pub(super) struct ThreadEvent {
    pub(super) event: Arc<SetEvent>,
    dither: Dither,
    /// The sum of the periods of the thread's samples.
    count: u64,
    /// Whether the thread may have been in `clone` when the event was opened. The child then has
    /// only the closed one.
    may_miss_child: bool,
}

impl ThreadEvent {
    pub(super) fn new(event: Arc<SetEvent>) -> Self {
        let dither = Dither::new(event.attr.sample_period, 0);
        Self { event, dither, count: 0, may_miss_child: false }
    }
}

impl FollowedThread {
    fn event_like(&mut self, like: &SetEvent) -> Option<&mut ThreadEvent> {
        let slot = (like.config_index, like.cpu_index);
        self.events.iter_mut().find(|it| (it.event.config_index, it.event.cpu_index) == slot)
    }

    /// Whether a record of `event` repeats those of a newer event of the thread.
    pub(super) fn supersedes(&mut self, event: &SetEvent, time: u64) -> bool {
        let own = self.event_like(event).map(|it| &it.event);
        own.is_some_and(|own| own.id != event.id && own.reopened_at.is_some_and(|it| it < time))
    }
}

impl InheritedEvents {
    /// Counts a CPU sample towards the next change of its thread's period.
    pub(in crate::perf) fn count_sample(&mut self, (pid, tid): (u32, u32), event: &SetEvent) {
        let thread = self.processes.get_mut(&pid).and_then(|it| it.get_mut(&tid));
        let Some(own) = thread.and_then(|it| it.event_like(event)) else { return };
        own.count += event.period.length;
        if let Some(period) = own.dither.poll(own.count) {
            self.to_reopen.insert(own.event.id, period);
        }
    }

    /// A new thread of `parent`, forked at `time`. Events that it may lack are reopened.
    pub(super) fn inherit(
        &mut self,
        (pid, parent): (u32, u32),
        time: u64,
    ) -> Option<FollowedThread> {
        let parent = self.processes.get_mut(&pid)?.get_mut(&parent)?;
        for own in &mut parent.events {
            let is_earlier = own.event.reopened_at.is_some_and(|it| time < it);
            if is_earlier || std::mem::take(&mut own.may_miss_child) {
                self.to_reopen.entry(own.event.id).or_insert(own.event.period);
            }
        }
        let events = parent.events.iter().map(|it| ThreadEvent::new(it.event.clone())).collect();
        Some(FollowedThread { event_set: parent.event_set, events })
    }

    /// A thread of this set whose parent is not known. It is given the events of another, and those
    /// that it may lack are reopened.
    pub(super) fn adopt(&mut self, id: super::EventSetId) -> FollowedThread {
        let mut thread = FollowedThread { event_set: id, events: Vec::new() };
        for event in self.event_sets.get(&id).into_iter().flat_map(|it| &it.events) {
            if thread.event_like(event).is_none() {
                thread.events.push(ThreadEvent::new(event.clone()));
                self.to_reopen.extend(event.reopened_at.map(|_| (event.id, event.period)));
            }
        }
        thread
    }

    /// Reopens the events that are due. Call it once all drained records are admitted.
    pub(in crate::perf) fn reopen_due(&mut self) {
        for id in self.closed.drain(..) {
            self.owners.remove(&id);
        }
        for (id, period) in std::mem::take(&mut self.to_reopen) {
            let old = self.owners.get(&id).filter(|_| !self.fixed.contains(&id)).cloned();
            if old.is_some_and(|old| self.reopen(&old, period).is_err()) {
                self.fixed.insert(id);
            }
        }
    }

    /// Changes nothing if it fails, as it does for a thread that is no longer dumpable.
    fn reopen(&mut self, old: &SetEvent, period: SamplePeriod) -> io::Result<()> {
        let mut threads = Vec::new();
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in process.iter_mut().filter(|it| it.1.event_set == old.event_set) {
                if thread.event_like(old).is_some_and(|it| it.event.id == old.id) {
                    threads.push((pid, tid));
                }
            }
        }
        // Targets that are attached later need descriptors more.
        if threads.len() > 1 && threads.len() as u64 > descriptors_left() / 2 {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let mut opened = Vec::new();
        for (pid, tid) in threads {
            let slot = (old.event_set, old.config_index, old.cpu_index);
            match self.open_event(tid, slot, (old.attr, Stream::Samples), period) {
                Ok(event) => opened.push((pid, tid, event)),
                Err(_) if proc::has_thread_exited(pid, tid) => {}
                Err(error) => return Err(error),
            }
        }
        self.replace(old, opened);
        Ok(())
    }

    fn replace(&mut self, old: &SetEvent, opened: Vec<(u32, u32, SetEvent)>) {
        let Some(event_set) = self.event_sets.get_mut(&old.event_set) else { return };
        // Its last samples are still in the ring, so it is closed only after the next drain.
        old.set_enabled(false);
        event_set.events.retain(|it| it.id != old.id);
        self.closed.push(old.id);
        for (pid, tid, event) in opened {
            let event = Arc::new(SetEvent { reopened_at: Some(clock::now()), ..event });
            event.set_enabled(event_set.enabled);
            event_set.events.push(event.clone());
            self.owners.insert(event.id, event.clone());
            let thread = self.processes.get_mut(&pid).and_then(|it| it.get_mut(&tid));
            if let Some(own) = thread.and_then(|it| it.event_like(old)) {
                // `clone` never sleeps interruptibly before it has written its record.
                own.may_miss_child = proc::thread_stat(pid, tid).is_some_and(|it| it.state != b'S');
                own.event = event;
            }
        }
    }
}
