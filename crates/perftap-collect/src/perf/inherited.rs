//! Events that are opened on each thread and inherited by whatever it starts.
//!
//! The events opened on one thread, with all their inherited copies, are a *family*. A thread that is
//! born during the attach may both inherit events and get its own. So each thread belongs to exactly
//! one family, and what the others report of it is dropped.

use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use perftap_sys::perf::{Attr, Event};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::records::{Body, Entry};
use super::rings::{Rings, Stream};
use crate::denial::{self, Wanted};
use crate::{Audit, Harvest, IsOn, proc};

/// Descriptors that are left for the targets' files, the clients and the rest.
const SPARE_DESCRIPTORS: u64 = 96;

/// How often the threads are listed at most. Only a thread whose parent had no events yet needs it.
const LISTINGS: usize = 4;

/// Time for a `clone` that began before its thread had events to finish and show in the list.
const CLONE_TIME: Duration = Duration::from_millis(2);

/// An event to open on each thread, on every CPU or on some.
#[derive(Clone)]
pub(super) struct Wish {
    pub(super) attr: Attr,
    pub(super) cpus: Option<Vec<u32>>,
}

pub(super) type FamilyId = u32;

pub(super) struct Family {
    /// The process that the events were opened on.
    pub(super) pid: u32,
    /// The switched events, each with the index of its wish.
    pub(super) events: Vec<(usize, Event)>,
    pub(super) members: usize,
    tracking: Vec<Event>,
    event_ids: Vec<u64>,
    enabled: bool,
}

pub(super) struct Inherited {
    pub(super) rings: Rings,
    pub(super) families: FxHashMap<FamilyId, Family>,
    /// Threads that got no events for want of descriptors.
    pub(super) uncovered: FxHashSet<u32>,
    cpus: Vec<u32>,
    tracking: Attr,
    next_family: FamilyId,
    /// For an event's id, its family and the index of its wish.
    owners: FxHashMap<u64, (FamilyId, usize)>,
    /// The threads of each followed process.
    processes: FxHashMap<u32, FxHashMap<u32, FamilyId>>,
}

impl Inherited {
    pub(super) fn new(rings: Rings, tracking: Attr) -> Self {
        let (families, uncovered, next_family, owners, processes) = Default::default();
        Self {
            cpus: rings.cpus(),
            rings,
            families,
            uncovered,
            tracking,
            next_family,
            owners,
            processes,
        }
    }

    pub(super) fn attach(&mut self, pid: u32, wishes: &[Wish]) -> Result<()> {
        let mut tried = FxHashSet::default();
        for listing in 0..LISTINGS {
            let known = self.processes.get(&pid);
            let mut new = proc::tasks(pid);
            let is_single = new.len() == 1;
            new.retain(|tid| known.is_none_or(|it| !it.contains_key(tid)) && tried.insert(*tid));
            if new.is_empty() {
                break;
            }
            self.open_all(pid, new, wishes)?;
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
        for (_, family) in self.processes.remove(&pid).into_iter().flatten() {
            self.leave(family);
        }
    }

    /// At an audit, opens all events afresh if a CPU has come online: an event that is added to a thread
    /// does not reach those that it has started already. The new events are off until the next switch.
    pub(super) fn cover_new_cpus(
        &mut self,
        wishes: &[Wish],
        audit: Option<Audit>,
        harvest: &mut Harvest,
    ) {
        if audit.is_none_or(|audit| audit.closing) {
            return;
        }
        match self.rings.add_new_cpus() {
            Ok(false) => {}
            Ok(true) => {
                self.cpus = self.rings.cpus();
                let pids: Vec<u32> = self.processes.keys().copied().collect();
                pids.iter().for_each(|&pid| self.detach(pid));
                self.prune();
                // The session attaches each once more, and then learns of any failure.
                pids.into_iter().for_each(|pid| drop(self.attach(pid, wishes)));
                harvest.trouble.lost_track = true;
            }
            Err(error) => {
                harvest.notices.push(format!("A CPU that came online is not recorded: {error:#}."));
                harvest.trouble.uncovered = true;
            }
        }
    }

    /// A family's events can only be switched together, so they are on while any member is.
    pub(super) fn switch(&mut self, is_on: IsOn) {
        let mut wanted = FxHashSet::default();
        for (&pid, threads) in &self.processes {
            wanted.extend(threads.iter().filter(|&(&tid, _)| is_on(pid, tid)).map(|(_, &id)| id));
        }
        for (id, family) in &mut self.families {
            let on = wanted.contains(id);
            if std::mem::replace(&mut family.enabled, on) != on {
                for (_, event) in &family.events {
                    // It fails only for a descriptor that is not an event.
                    event.set_enabled(on).ok();
                }
            }
        }
    }

    /// The family and the wish that an entry came from.
    pub(super) fn owner(&self, entry: &Entry) -> Option<(FamilyId, usize)> {
        self.owners.get(&entry.event_id).copied()
    }

    /// Follows an entry's effect on the families. Returns false for a duplicate, and for an entry of
    /// a process that is not followed.
    pub(super) fn admit(&mut self, entry: &Entry) -> bool {
        let (pid, tid) = (entry.pid, entry.tid);
        let Some(((family, _), threads)) = self.owner(entry).zip(self.processes.get(&pid)) else {
            return false;
        };
        match threads.get(&tid) {
            Some(&own) if own != family => return false,
            Some(_) => {}
            // Its fork was lost, or it took its process's id in an exec.
            None => self.join(pid, tid, family),
        }
        match entry.body {
            Body::Fork { pid, tid }
                if self.processes.get(&pid).is_some_and(|it| it.contains_key(&tid)) =>
            {
                return false;
            }
            Body::Fork { pid, tid } => self.join(pid, tid, family),
            Body::Exit => {
                self.processes.get_mut(&pid).and_then(|threads| threads.remove(&tid));
                self.leave(family);
            }
            Body::Exec(_) => {
                self.detach(pid);
                self.join(pid, tid, family);
            }
            _ => {}
        }
        true
    }

    /// Closes the events of the families that have no members left.
    pub(super) fn prune(&mut self) {
        for (_, family) in self.families.extract_if(|_, family| family.members == 0) {
            for id in family.event_ids {
                self.owners.remove(&id);
            }
        }
    }

    fn join(&mut self, pid: u32, tid: u32, id: FamilyId) {
        if let Some(family) = self.families.get_mut(&id) {
            family.members += 1;
            self.processes.entry(pid).or_default().insert(tid, id);
        }
    }

    fn leave(&mut self, id: FamilyId) {
        if let Some(family) = self.families.get_mut(&id) {
            family.members -= 1;
        }
    }

    fn open_all(&mut self, pid: u32, mut tids: Vec<u32>, wishes: &[Wish]) -> Result<()> {
        let per_thread = self.cpus.len()
            + wishes.iter().map(|it| it.cpus.as_ref().unwrap_or(&self.cpus).len()).sum::<usize>();
        let room = descriptors_left() as usize / per_thread;
        if tids.len() > room {
            // The first thread goes first, since it is the likeliest to start others.
            let busiest = |&tid: &u32| {
                let running = proc::thread_stat(pid, tid).is_some_and(|stat| stat.state == b'R');
                std::cmp::Reverse((tid == pid, running, proc::thread_cpu_time(pid, tid)))
            };
            tids.sort_by_cached_key(busiest);
            self.uncovered.extend(tids.drain(room..));
        }
        for tid in tids {
            match self.open(pid, tid, wishes) {
                Ok(()) => drop(self.uncovered.remove(&tid)),
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
                // A thread that is on its way out refuses in several ways.
                Err(_)
                    if proc::thread_stat(pid, tid).is_none_or(|it| b"ZX".contains(&it.state)) => {}
                Err(error) => return Err(anyhow!(denial::explain(&error, Wanted::Process(pid)))),
            }
        }
        Ok(())
    }

    fn open(&mut self, pid: u32, tid: u32, wishes: &[Wish]) -> io::Result<()> {
        let (mut events, mut tracking, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &cpu) in self.cpus.iter().enumerate() {
            let mut open = |attr: &Attr, stream, wish: usize| {
                let event = Event::open(attr, tid as i32, cpu as i32)?;
                self.rings.connect(&event, index, stream)?;
                owners.push((event.id()?, wish));
                io::Result::Ok(event)
            };
            for (number, wish) in wishes.iter().enumerate() {
                if wish.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)) {
                    events.push((number, open(&wish.attr, Stream::Samples, number)?));
                }
            }
            tracking.push(open(&self.tracking, Stream::Tracking, 0)?);
        }
        let id = self.next_family;
        self.next_family += 1;
        self.owners.extend(owners.iter().map(|&(event, wish)| (event, (id, wish))));
        let event_ids = owners.into_iter().map(|(event, _)| event).collect();
        let family = Family { pid, events, members: 0, tracking, event_ids, enabled: false };
        family.tracking.iter().try_for_each(|event| event.set_enabled(true))?;
        self.families.insert(id, family);
        self.join(pid, tid, id);
        Ok(())
    }
}

pub(super) fn descriptors_left() -> u64 {
    // Since Linux 6.2 the folder's size is the number of its entries, which saves listing them.
    const FOLDER: &str = "/proc/self/fd";
    let counted = || std::fs::read_dir(FOLDER).map_or(0, |entries| entries.count() as u64);
    let open = std::fs::metadata(FOLDER)
        .map(|it| it.len())
        .ok()
        .filter(|&it| it > 0)
        .unwrap_or_else(counted);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(open + SPARE_DESCRIPTORS)
}
