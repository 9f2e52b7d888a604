//! [Varies](crate::events::dither) the period of inherited events.
//!
//! `PERF_EVENT_IOC_PERIOD` does not reach an event's inherited copies. So an event that has sampled
//! a thread for long enough is closed, which removes its copies too, and each thread that had it
//! gets a new one of its own. The same is done to an event whose copies end within a few periods;
//! see [`short_tasks`](super::short_tasks).

use std::io;
use std::sync::Arc;

use perftap_proc as proc;
use perftap_sys::clock;

use super::short_tasks::DrawnPeriod;
use super::{FollowedThread, InheritedEvents, SetEvent, descriptors_left, is_exiting};
use crate::events::dither::{Dither, SamplePeriod};
use crate::perf::rings::Stream;

/// How long an event keeps its period after it could not be reopened. The cause may be one thread.
const RETRY_DELAY: u64 = 1_000_000_000;

/// A thread's own event, or its inherited copy of one.
#[derive(Clone)]
pub(super) struct ThreadEvent {
    pub(super) event: Arc<SetEvent>,
    dither: Dither,
    /// The sum of the periods of the thread's samples.
    count: u64,
    /// Whether `event` has replaced another of the thread, and has not sampled it yet.
    is_restarted: bool,
    has_sampled: bool,
    /// Whether the thread may have been in `clone` when the event was opened. The child then has
    /// only the closed one.
    may_miss_child: bool,
    /// Whether the thread is such a child, or descends from one.
    pub(super) may_lack: bool,
}

impl ThreadEvent {
    pub(super) fn new(event: Arc<SetEvent>) -> Self {
        let dither = Dither::new(event.attr.sample_period, 0);
        Self {
            event,
            dither,
            count: 0,
            is_restarted: false,
            has_sampled: false,
            may_miss_child: false,
            may_lack: false,
        }
    }
}

impl FollowedThread {
    fn event_like(&mut self, like: &SetEvent) -> Option<&mut ThreadEvent> {
        let slot = (like.config_index, like.cpu_index);
        self.events.iter_mut().find(|it| (it.event.config_index, it.event.cpu_index) == slot)
    }

    /// Whether a sample of `event` repeats those of a newer event of the thread. Only a sample of the
    /// newer shows that the thread has it, and from when.
    pub(super) fn supersedes(&mut self, event: &SetEvent) -> bool {
        let Some(own) = self.event_like(event) else { return false };
        if own.event.id == event.id {
            (own.has_sampled, own.may_lack) = (true, false);
        }
        own.event.id != event.id && own.has_sampled && own.event.reopened_at.is_some()
    }
}

impl InheritedEvents {
    /// Counts a CPU sample towards the next change of its thread's period, and returns its weight.
    pub(in crate::perf) fn count_sample(
        &mut self,
        (pid, tid): (u32, u32),
        event: &SetEvent,
    ) -> u64 {
        let thread = self.processes.get_mut(&pid).and_then(|it| it.get_mut(&tid));
        let Some(own) = thread.and_then(|it| it.event_like(event)) else {
            return event.period.weight;
        };
        own.count += event.period.length;
        if let Some(period) = own.dither.poll(own.count) {
            self.to_reopen.insert(own.event.id, period);
        }
        if own.event.id != event.id {
            return event.period.weight;
        }
        self.exit_stats.entry(event.id).or_default().count += event.period.length;
        // The weight of a drawn period is that for new tasks, which have no period cut short.
        let is_cut_short = std::mem::take(&mut own.is_restarted) && event.drawn.is_some();
        event.period.weight + if is_cut_short { event.period.length / 2 } else { 0 }
    }

    /// Counts an exit towards a change of period. The CPU on which a task ends stands for those on
    /// which it ran.
    pub(super) fn count_exit(&mut self, thread: &FollowedThread, cpu_index: usize) {
        let Some((periods, cpu_configs)) = self.short_task_periods else { return };
        for event in thread.events.iter().map(|it| &it.event) {
            if event.cpu_index == cpu_index && event.config_index < cpu_configs {
                let exit_stats = self.exit_stats.entry(event.id).or_default();
                exit_stats.exits += 1;
                if periods.is_due(*exit_stats) {
                    let nominal = SamplePeriod::fixed(event.attr.sample_period);
                    self.to_reopen.entry(event.id).or_insert(nominal);
                }
            }
        }
    }

    /// A new thread of `parent`, forked at `time`.
    pub(super) fn inherit(
        &mut self,
        (pid, parent): (u32, u32),
        time: u64,
    ) -> Option<FollowedThread> {
        let parent = self.processes.get_mut(&pid)?.get_mut(&parent)?;
        let copy = |own: &mut ThreadEvent| {
            let is_earlier = own.event.reopened_at.is_some_and(|it| time < it);
            let may_lack = own.may_lack || is_earlier || std::mem::take(&mut own.may_miss_child);
            ThreadEvent { may_lack, ..ThreadEvent::new(own.event.clone()) }
        };
        let events = parent.events.iter_mut().map(copy).collect();
        Some(FollowedThread { event_set: parent.event_set, events })
    }

    /// A thread of this set whose parent is not known. It is given the events of another.
    pub(super) fn adopt(&mut self, id: super::EventSetId) -> FollowedThread {
        let mut thread = FollowedThread { event_set: id, events: Vec::new() };
        for event in self.event_sets.get(&id).into_iter().flat_map(|it| &it.events) {
            if thread.event_like(event).is_none() {
                let may_lack = event.reopened_at.is_some();
                thread.events.push(ThreadEvent { may_lack, ..ThreadEvent::new(event.clone()) });
            }
        }
        thread
    }

    /// Opens successors of the events that are due, and returns whether there are any. Call it once
    /// all drained records are admitted, and then [`stop_replaced`](Self::stop_replaced).
    pub(in crate::perf) fn reopen_due(&mut self) -> bool {
        for id in self.replaced.drain(..) {
            self.owners.remove(&id);
            self.exit_stats.remove(&id);
            self.retry_at.remove(&id);
        }
        let now = clock::now();
        for (id, period) in std::mem::take(&mut self.to_reopen) {
            let may_try = self.retry_at.get(&id).is_none_or(|&it| it <= now);
            let old = self.owners.get(&id).filter(|_| may_try).cloned();
            if old.is_some_and(|old| self.reopen(&old, period).is_err()) {
                self.retry_at.insert(id, now + RETRY_DELAY);
            }
        }
        !self.replaced.is_empty()
    }

    /// Gives new threads the events that they may lack, and only then disables the replaced ones: on
    /// a busy machine perftap can be preempted for long. Those are closed after the next drain, since
    /// their last samples are still in the ring.
    pub(in crate::perf) fn stop_replaced(&mut self) {
        self.find_threads_of_replaced();
        self.open_lacking();
        self.replaced
            .iter()
            .filter_map(|id| self.owners.get(id))
            .for_each(|it| it.set_enabled(false));
    }

    /// A thread that has exited by the time of a reopen may have passed the replaced event on.
    fn find_threads_of_replaced(&mut self) {
        if self.replaced.is_empty() {
            return;
        }
        for (&pid, threads) in &mut self.processes {
            for (&tid, thread) in threads {
                for own in
                    thread.events.iter_mut().filter(|it| self.replaced.contains(&it.event.id))
                {
                    own.may_lack = true;
                    self.may_lack_events.push((pid, tid));
                }
            }
        }
    }

    /// If that fails, the thread's time shows as not sampled until its event is reopened.
    fn open_lacking(&mut self) {
        let threads = std::mem::take(&mut self.may_lack_events);
        let mut room = if threads.is_empty() { 0 } else { descriptors_left() as usize / 2 };
        for (pid, tid) in threads {
            let thread = self.processes.get(&pid).and_then(|it| it.get(&tid));
            let lacking = thread.into_iter().flat_map(|it| &it.events).filter(|it| it.may_lack);
            let open =
                |it: &ThreadEvent| self.open_like(tid, &it.event, it.event.period, it.event.drawn);
            let opened = Vec::from_iter(lacking.take(room).flat_map(open));
            room -= opened.len();
            opened.into_iter().for_each(|event| self.install(pid, tid, event));
        }
    }

    /// The next period for short-lived tasks, if enough of them have had `old`.
    fn draw_period(&self, old: &SetEvent) -> Option<DrawnPeriod> {
        let (periods, _) = self.short_task_periods?;
        periods.draw(*self.exit_stats.get(&old.id)?, old.drawn)
    }

    /// Changes nothing if it fails, as it does for a thread that is no longer dumpable.
    fn reopen(&mut self, old: &SetEvent, period: SamplePeriod) -> io::Result<()> {
        let drawn = self.draw_period(old);
        let period = drawn.map_or(period, |it| SamplePeriod::fixed(it.length));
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
            match self.open_like(tid, old, period, drawn) {
                Ok(event) => opened.push((pid, tid, event)),
                Err(error) if is_exiting(&error, pid, tid) => {}
                Err(error) => return Err(error),
            }
        }
        let Some(event_set) = self.event_sets.get_mut(&old.event_set) else { return Ok(()) };
        event_set.events.retain(|it| it.id != old.id);
        self.replaced.push(old.id);
        opened.into_iter().for_each(|(pid, tid, event)| self.install(pid, tid, event));
        Ok(())
    }

    fn open_like(
        &self,
        tid: u32,
        like: &SetEvent,
        period: SamplePeriod,
        drawn: Option<DrawnPeriod>,
    ) -> io::Result<SetEvent> {
        let slot = (like.event_set, like.config_index, like.cpu_index);
        Ok(SetEvent { drawn, ..self.open_event(tid, slot, (like.attr, Stream::Samples), period)? })
    }

    /// Starts a new event of a thread, in place of the one that it had.
    fn install(&mut self, pid: u32, tid: u32, event: SetEvent) {
        let Some(event_set) = self.event_sets.get_mut(&event.event_set) else { return };
        event.set_enabled(event_set.enabled);
        let event = Arc::new(SetEvent { reopened_at: Some(clock::now()), ..event });
        event_set.events.push(event.clone());
        self.owners.insert(event.id, event.clone());
        let thread = self.processes.get_mut(&pid).and_then(|it| it.get_mut(&tid));
        if let Some(own) = thread.and_then(|it| it.event_like(&event)) {
            // `clone` never sleeps interruptibly before it has written its record.
            own.may_miss_child = proc::thread_stat(pid, tid).is_some_and(|it| it.state != b'S');
            (own.event, own.is_restarted) = (event, true);
            (own.has_sampled, own.may_lack) = (false, false);
        }
    }
}
