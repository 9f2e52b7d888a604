//! Perf events that are opened on each thread and inherited by its new threads and children.
//!
//! The events opened on one thread, with all their inherited copies, form an [`EventSet`]. A thread
//! created during the attach may both inherit events and get its own. So each thread is assigned to
//! exactly one set, and its records from other sets are dropped.

mod reopen;
mod short_tasks;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use perftap_proc as proc;
use perftap_sys::clock;
use perftap_sys::perf::{Attr, Event};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use self::reopen::ThreadEvent;
pub(super) use self::short_tasks::ShortTaskPeriods;
use self::short_tasks::{DrawnPeriod, ExitStats};
use super::records::{Body, Entry};
use super::rings::{Rings, Stream};
use crate::denial::{self, EventScope};
use crate::events::dither::SamplePeriod;
use crate::{EventBatch, IsOn, Reconciliation};

/// File descriptors reserved for the targets' files, clients and other uses.
const SPARE_DESCRIPTORS: u64 = 96;

/// How often the threads are listed at most. Relisting only finds threads whose parent had no
/// events yet.
const MAX_LISTINGS: usize = 4;

/// Time for a `clone` that began before its caller had events to finish and appear in the list.
const CLONE_TIME: Duration = Duration::from_millis(2);

/// How long after a toggle a `clone` that raced with it may end, on a busy machine.
const RACE_TIME: u64 = 1_000_000_000;

/// An event to open on each thread, on every CPU or on some.
#[derive(Clone)]
pub(super) struct EventConfig {
    pub(super) attr: Attr,
    pub(super) cpus: Option<Vec<u32>>,
}

pub(super) type EventSetId = u32;

/// One of a set's events, on one CPU.
pub(super) struct SetEvent {
    pub(super) event: Event,
    pub(super) id: u64,
    pub(super) event_set: EventSetId,
    pub(super) config_index: usize,
    pub(super) period: SamplePeriod,
    /// Set if the period is one for short-lived tasks.
    drawn: Option<DrawnPeriod>,
    /// With the nominal period.
    attr: Attr,
    cpu_index: usize,
    /// When it replaced an event with another period.
    reopened_at: Option<u64>,
}

impl SetEvent {
    fn set_enabled(&self, on: bool) {
        // It fails only for a descriptor that is not an event.
        self.event.set_enabled(on).ok();
    }
}

struct FollowedThread {
    event_set: EventSetId,
    /// Which of the set's events it has.
    events: Vec<ThreadEvent>,
}

pub(super) struct EventSet {
    /// The process that the events were opened on.
    pub(super) pid: u32,
    /// The events that are enabled and disabled.
    pub(super) events: Vec<Arc<SetEvent>>,
    pub(super) thread_count: usize,
    tracking: Vec<Arc<SetEvent>>,
    enabled: bool,
    /// When it was last enabled or disabled, and whether a thread has been created soon after.
    toggled_at: u64,
    has_raced_clone: bool,
}

pub(super) struct InheritedEvents {
    pub(super) rings: Rings,
    pub(super) event_sets: FxHashMap<EventSetId, EventSet>,
    /// Threads that have no events because file descriptors ran out.
    pub(super) uncovered: FxHashSet<u32>,
    cpus: Vec<u32>,
    tracking: Attr,
    next_set_id: EventSetId,
    /// Every open event, by its id.
    owners: FxHashMap<u64, Arc<SetEvent>>,
    /// The threads of each followed process.
    processes: FxHashMap<u32, FxHashMap<u32, FollowedThread>>,
    /// The ids of the events that are due for another period, that could not be given one, and that
    /// have been replaced.
    to_reopen: FxHashMap<u64, SamplePeriod>,
    retry_at: FxHashMap<u64, u64>,
    replaced: Vec<u64>,
    /// The new threads that may not have inherited a reopened event.
    may_lack_events: Vec<(u32, u32)>,
    /// The periods for short-lived tasks, and how many of the first configs sample the CPU.
    pub(super) short_task_periods: Option<(ShortTaskPeriods, usize)>,
    /// For each of those events, by its id.
    exit_stats: FxHashMap<u64, ExitStats>,
}

impl InheritedEvents {
    pub(super) fn new(rings: Rings, tracking: Attr) -> Self {
        let (event_sets, uncovered, next_set_id, owners, processes) = Default::default();
        let (to_reopen, retry_at, replaced, may_lack_events) = Default::default();
        Self {
            cpus: rings.cpus(),
            rings,
            event_sets,
            uncovered,
            tracking,
            next_set_id,
            owners,
            processes,
            to_reopen,
            retry_at,
            replaced,
            may_lack_events,
            short_task_periods: None,
            exit_stats: FxHashMap::default(),
        }
    }

    pub(super) fn attach(&mut self, pid: u32, configs: &[EventConfig]) -> Result<()> {
        let mut tried = FxHashSet::default();
        for listing in 0..MAX_LISTINGS {
            let known = self.processes.get(&pid);
            let mut new = proc::try_tasks(pid).context("cannot list its threads")?;
            let is_single = new.len() == 1;
            new.retain(|tid| known.is_none_or(|it| !it.contains_key(tid)) && tried.insert(*tid));
            if new.is_empty() {
                break;
            }
            self.open_all(pid, new, configs)?;
            if listing == 0 && !is_single {
                std::thread::sleep(CLONE_TIME);
            }
        }
        if tried.iter().any(|tid| self.uncovered.contains(tid)) {
            self.processes.entry(pid).or_default();
        }
        if !self.processes.contains_key(&pid) {
            bail!("it has exited");
        }
        Ok(())
    }

    pub(super) fn detach(&mut self, pid: u32) {
        for (_, thread) in self.processes.remove(&pid).into_iter().flatten() {
            self.leave(thread);
        }
    }

    /// At a reconciliation, reopens all events if a CPU has come online: an event added to a thread
    /// is not inherited by the threads that it has already started. The new events stay disabled
    /// until the next `set_enabled`.
    pub(super) fn cover_new_cpus(
        &mut self,
        configs: &[EventConfig],
        reconciliation: Option<Reconciliation>,
        batch: &mut EventBatch,
    ) {
        if reconciliation.is_none_or(|reconciliation| reconciliation.closing) {
            return;
        }
        match self.rings.add_new_cpus() {
            Ok(false) => {}
            Ok(true) => {
                self.cpus = self.rings.cpus();
                let pids: Vec<u32> = self.processes.keys().copied().collect();
                pids.iter().for_each(|&pid| self.detach(pid));
                self.prune();
                // The session attaches each process again, and sees any failure then.
                pids.into_iter().for_each(|pid| drop(self.attach(pid, configs)));
                batch.loss_flags.sideband_lost = true;
            }
            Err(error) => {
                batch.notices.push(format!("A CPU that came online is not recorded: {error:#}."));
                batch.loss_flags.uncovered = true;
            }
        }
    }

    /// A set's events can only be enabled together, so they are enabled while any of its threads
    /// is.
    pub(super) fn set_enabled(&mut self, is_on: IsOn) {
        let mut wanted = FxHashSet::default();
        for (&pid, threads) in &self.processes {
            let enabled = threads.iter().filter(|&(&tid, _)| is_on(pid, tid));
            wanted.extend(enabled.map(|(_, thread)| thread.event_set));
        }
        for (id, event_set) in &mut self.event_sets {
            let on = wanted.contains(id);
            if std::mem::replace(&mut event_set.enabled, on) != on {
                event_set.toggled_at = clock::now();
                event_set.events.iter().for_each(|event| event.set_enabled(on));
            }
        }
    }

    /// The kernel reads an event's state before it links the inherited copy to it, so a copy that
    /// is made during the `ioctl` keeps the old state, and passes it on. This repeats the `ioctl`
    /// where that may have happened. Call it once all drained records are admitted.
    pub(super) fn repeat_toggles(&mut self) {
        for event_set in self.event_sets.values_mut() {
            if std::mem::take(&mut event_set.has_raced_clone) {
                event_set.events.iter().for_each(|event| event.set_enabled(event_set.enabled));
                event_set.tracking.iter().for_each(|event| event.set_enabled(true));
            }
        }
    }

    /// Whether there are no more events than a few threads have.
    pub(super) fn has_few_events(&self) -> bool {
        self.owners.len() <= 12 * self.cpus.len()
    }

    /// The event that an entry came from.
    pub(super) fn owner(&self, entry: &Entry) -> Option<Arc<SetEvent>> {
        self.owners.get(&entry.event_id).cloned()
    }

    /// Updates the event sets for an entry. Returns false for a duplicate, and for an entry of a
    /// process that is not followed.
    pub(super) fn admit(&mut self, entry: &Entry) -> bool {
        let (pid, tid) = (entry.pid, entry.tid);
        let Some((event, threads)) = self.owner(entry).zip(self.processes.get_mut(&pid)) else {
            return false;
        };
        if let Some(thread) = threads.get_mut(&tid) {
            let is_sample = matches!(entry.body, Body::Sample { .. });
            if thread.event_set != event.event_set || is_sample && thread.supersedes(&event) {
                return false;
            }
        } else {
            // Its fork record was lost, or it took over the leader's tid in an exec.
            let thread = self.adopt(event.event_set);
            self.join(pid, tid, thread);
        }
        if let (Body::Fork { .. }, Some(set)) =
            (&entry.body, self.event_sets.get_mut(&event.event_set))
        {
            set.has_raced_clone |= entry.time < set.toggled_at + RACE_TIME;
        }
        match entry.body {
            Body::Fork { pid, tid }
                if self.processes.get(&pid).is_some_and(|it| it.contains_key(&tid)) =>
            {
                return false;
            }
            Body::Fork { pid: child_pid, tid: child_tid } => {
                if let Some(child) = self.inherit((pid, tid), entry.time) {
                    self.join(child_pid, child_tid, child);
                }
            }
            Body::Exit => {
                let thread = self.processes.get_mut(&pid).and_then(|it| it.remove(&tid));
                if let Some(thread) = thread {
                    self.count_exit(&thread, event.cpu_index);
                    self.leave(thread);
                }
            }
            Body::Exec(_) => {
                let threads = self.processes.get_mut(&pid).into_iter();
                let others: Vec<_> =
                    threads.flat_map(|it| it.extract_if(|&other, _| other != tid)).collect();
                others.into_iter().for_each(|(_, thread)| self.leave(thread));
            }
            _ => {}
        }
        true
    }

    /// Closes the event sets that have no threads left, and the reopened events that no thread has.
    pub(super) fn prune(&mut self) {
        let mut unused = Vec::new();
        for (_, event_set) in self.event_sets.extract_if(|_, it| it.thread_count == 0) {
            unused.extend(event_set.events.into_iter().chain(event_set.tracking));
        }
        for event_set in self.event_sets.values_mut() {
            // The set and `owners` hold a reference each.
            let is_unused = |it: &mut Arc<SetEvent>| Arc::strong_count(it) == 2;
            unused.extend(event_set.events.extract_if(.., is_unused));
        }
        for event in unused {
            self.owners.remove(&event.id);
            self.retry_at.remove(&event.id);
            self.exit_stats.remove(&event.id);
        }
    }

    fn join(&mut self, pid: u32, tid: u32, thread: FollowedThread) {
        if let Some(event_set) = self.event_sets.get_mut(&thread.event_set) {
            event_set.thread_count += 1;
            self.may_lack_events
                .extend(thread.events.iter().any(|it| it.may_lack).then_some((pid, tid)));
            self.processes.entry(pid).or_default().insert(tid, thread);
        }
    }

    fn leave(&mut self, thread: FollowedThread) {
        if let Some(event_set) = self.event_sets.get_mut(&thread.event_set) {
            event_set.thread_count -= 1;
        }
    }

    fn open_all(&mut self, pid: u32, mut tids: Vec<u32>, configs: &[EventConfig]) -> Result<()> {
        let per_thread = self.cpus.len()
            + configs.iter().map(|it| it.cpus.as_ref().unwrap_or(&self.cpus).len()).sum::<usize>();
        let room = descriptors_left() as usize / per_thread;
        if tids.len() > room {
            // The main thread has priority, since it is the most likely to start others.
            let busiest = |&tid: &u32| {
                let running = proc::thread_stat(pid, tid).is_some_and(|stat| stat.state == b'R');
                std::cmp::Reverse((tid == pid, running, proc::sched::thread_cpu_time(pid, tid)))
            };
            tids.sort_by_cached_key(busiest);
            self.uncovered.extend(tids.drain(room..));
        }
        for tid in tids {
            match self.open(pid, tid, configs) {
                Ok(()) => drop(self.uncovered.remove(&tid)),
                Err(error) if is_exiting(&error, pid, tid) => {}
                Err(error) => {
                    return Err(anyhow!(denial::explain(&error, EventScope::Process(pid))));
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, pid: u32, tid: u32, configs: &[EventConfig]) -> io::Result<()> {
        let id = self.next_set_id;
        let (mut events, mut tracking) = (Vec::new(), Vec::new());
        for (cpu_index, cpu) in self.cpus.iter().enumerate() {
            let open = |config_index, attr: Attr, stream| {
                let (slot, period) = ((id, config_index, cpu_index), attr.sample_period);
                self.open_event(tid, slot, (attr, stream), SamplePeriod::fixed(period))
                    .map(Arc::new)
            };
            for (index, config) in configs.iter().enumerate() {
                if config.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)) {
                    events.push(open(index, config.attr, Stream::Samples)?);
                }
            }
            tracking.push(open(0, self.tracking, Stream::Tracking)?);
        }
        tracking.iter().try_for_each(|it| it.event.set_enabled(true))?;
        self.next_set_id += 1;
        self.owners.extend(events.iter().chain(&tracking).map(|it| (it.id, it.clone())));
        let own = events.iter().cloned().map(ThreadEvent::new).collect();
        let event_set = EventSet {
            pid,
            events,
            thread_count: 0,
            tracking,
            enabled: false,
            toggled_at: clock::now(),
            has_raced_clone: false,
        };
        self.event_sets.insert(id, event_set);
        self.join(pid, tid, FollowedThread { event_set: id, events: own });
        Ok(())
    }

    fn open_event(
        &self,
        tid: u32,
        (event_set, config_index, cpu_index): (EventSetId, usize, usize),
        (attr, stream): (Attr, Stream),
        period: SamplePeriod,
    ) -> io::Result<SetEvent> {
        let mut with_period = attr;
        with_period.sample_period = period.length;
        let event = Event::open(&with_period, tid as i32, self.cpus[cpu_index] as i32)?;
        self.rings.connect(&event, cpu_index, stream)?;
        let (id, drawn, reopened_at) = (event.id()?, None, None);
        Ok(SetEvent {
            event,
            id,
            event_set,
            config_index,
            period,
            drawn,
            attr,
            cpu_index,
            reopened_at,
        })
    }
}

/// Whether an event could not be opened because its thread is exiting, which can give several
/// different errors.
fn is_exiting(error: &io::Error, pid: u32, tid: u32) -> bool {
    Errno::from_io_error(error) == Some(Errno::SRCH) || proc::has_thread_exited(pid, tid)
}

pub(super) fn descriptors_left() -> u64 {
    let open = proc::own_descriptor_count();
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(open + SPARE_DESCRIPTORS)
}
