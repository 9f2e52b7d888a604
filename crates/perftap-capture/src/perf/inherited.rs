//! Perf events that are opened on each thread and inherited by its new threads and children.
//!
//! The events opened on one thread, with all their inherited copies, form an [`EventSet`]. A thread
//! created during the attach may both inherit events and get its own. So each thread is assigned to
//! exactly one set, and its records from other sets are dropped.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use perftap_proc as proc;
use perftap_sys::perf::{Attr, Event};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::records::{Body, Entry};
use super::rings::{Rings, Stream};
use crate::denial::{self, EventScope};
use crate::{EventBatch, IsOn, Reconciliation};

/// File descriptors reserved for the targets' files, clients and other uses.
const SPARE_DESCRIPTORS: u64 = 96;

/// How often the threads are listed at most. Relisting only finds threads whose parent had no
/// events yet.
const MAX_LISTINGS: usize = 4;

/// Time for a `clone` that began before its caller had events to finish and appear in the list.
const CLONE_TIME: Duration = Duration::from_millis(2);

/// An event to open on each thread, on every CPU or on some.
#[derive(Clone)]
pub(super) struct EventConfig {
    pub(super) attr: Attr,
    pub(super) cpus: Option<Vec<u32>>,
}

pub(super) type EventSetId = u32;

pub(super) struct EventSet {
    /// The process that the events were opened on.
    pub(super) pid: u32,
    /// The events that are enabled and disabled, each with the index of its config.
    pub(super) events: Vec<(usize, Event)>,
    pub(super) thread_count: usize,
    tracking: Vec<Event>,
    event_ids: Vec<u64>,
    enabled: bool,
}

pub(super) struct InheritedEvents {
    pub(super) rings: Rings,
    pub(super) event_sets: FxHashMap<EventSetId, EventSet>,
    /// Threads that have no events because file descriptors ran out.
    pub(super) uncovered: FxHashSet<u32>,
    cpus: Vec<u32>,
    tracking: Attr,
    next_set_id: EventSetId,
    /// Maps an event's id to its set and the index of its config.
    owners: FxHashMap<u64, (EventSetId, usize)>,
    /// The threads of each followed process.
    processes: FxHashMap<u32, FxHashMap<u32, EventSetId>>,
}

impl InheritedEvents {
    pub(super) fn new(rings: Rings, tracking: Attr) -> Self {
        let (event_sets, uncovered, next_set_id, owners, processes) = Default::default();
        Self {
            cpus: rings.cpus(),
            rings,
            event_sets,
            uncovered,
            tracking,
            next_set_id,
            owners,
            processes,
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
        for (_, event_set) in self.processes.remove(&pid).into_iter().flatten() {
            self.leave(event_set);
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
            wanted.extend(threads.iter().filter(|&(&tid, _)| is_on(pid, tid)).map(|(_, &id)| id));
        }
        for (id, event_set) in &mut self.event_sets {
            let on = wanted.contains(id);
            if std::mem::replace(&mut event_set.enabled, on) != on {
                for (_, event) in &event_set.events {
                    // It fails only for a descriptor that is not an event.
                    event.set_enabled(on).ok();
                }
            }
        }
    }

    /// The event set and the index of the config that an entry came from.
    pub(super) fn owner(&self, entry: &Entry) -> Option<(EventSetId, usize)> {
        self.owners.get(&entry.event_id).copied()
    }

    /// Updates the event sets for an entry. Returns false for a duplicate, and for an entry of a
    /// process that is not followed.
    pub(super) fn admit(&mut self, entry: &Entry) -> bool {
        let (pid, tid) = (entry.pid, entry.tid);
        let Some(((event_set, _), threads)) = self.owner(entry).zip(self.processes.get(&pid))
        else {
            return false;
        };
        match threads.get(&tid) {
            Some(&own) if own != event_set => return false,
            Some(_) => {}
            // Its fork record was lost, or it took over the leader's tid in an exec.
            None => self.join(pid, tid, event_set),
        }
        match entry.body {
            Body::Fork { pid, tid }
                if self.processes.get(&pid).is_some_and(|it| it.contains_key(&tid)) =>
            {
                return false;
            }
            Body::Fork { pid, tid } => self.join(pid, tid, event_set),
            Body::Exit => {
                self.processes.get_mut(&pid).and_then(|threads| threads.remove(&tid));
                self.leave(event_set);
            }
            Body::Exec(_) => {
                self.detach(pid);
                self.join(pid, tid, event_set);
            }
            _ => {}
        }
        true
    }

    /// Closes the event sets that have no threads left.
    pub(super) fn prune(&mut self) {
        for (_, event_set) in self.event_sets.extract_if(|_, event_set| event_set.thread_count == 0)
        {
            for id in event_set.event_ids {
                self.owners.remove(&id);
            }
        }
    }

    fn join(&mut self, pid: u32, tid: u32, id: EventSetId) {
        if let Some(event_set) = self.event_sets.get_mut(&id) {
            event_set.thread_count += 1;
            self.processes.entry(pid).or_default().insert(tid, id);
        }
    }

    fn leave(&mut self, id: EventSetId) {
        if let Some(event_set) = self.event_sets.get_mut(&id) {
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
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
                // An exiting thread can fail with several different errors.
                Err(_) if proc::has_thread_exited(pid, tid) => {}
                Err(error) => {
                    return Err(anyhow!(denial::explain(&error, EventScope::Process(pid))));
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, pid: u32, tid: u32, configs: &[EventConfig]) -> io::Result<()> {
        let (mut events, mut tracking, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &cpu) in self.cpus.iter().enumerate() {
            let mut open = |attr: &Attr, stream, config: usize| {
                let event = Event::open(attr, tid as i32, cpu as i32)?;
                self.rings.connect(&event, index, stream)?;
                owners.push((event.id()?, config));
                io::Result::Ok(event)
            };
            for (number, config) in configs.iter().enumerate() {
                if config.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)) {
                    events.push((number, open(&config.attr, Stream::Samples, number)?));
                }
            }
            tracking.push(open(&self.tracking, Stream::Tracking, 0)?);
        }
        let id = self.next_set_id;
        self.next_set_id += 1;
        self.owners.extend(owners.iter().map(|&(event, config)| (event, (id, config))));
        let event_ids = owners.into_iter().map(|(event, _)| event).collect();
        let event_set =
            EventSet { pid, events, thread_count: 0, tracking, event_ids, enabled: false };
        event_set.tracking.iter().try_for_each(|event| event.set_enabled(true))?;
        self.event_sets.insert(id, event_set);
        self.join(pid, tid, id);
        Ok(())
    }
}

pub(super) fn descriptors_left() -> u64 {
    let open = proc::own_descriptor_count();
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(open + SPARE_DESCRIPTORS)
}
