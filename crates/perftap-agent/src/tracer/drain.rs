//! Empties the rings, on a thread that nothing else holds up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_collect::ptrace::lookout;
use perftap_collect::targets::Headroom;
use perftap_stacks::{HeapStep, Step, StepKind, Steps};
use rustc_hash::FxHashMap;

use super::family::Family;
use super::reader::Reading;
use crate::budget::Account;
use crate::clock::TickClock;
use crate::heap::{HeapReader, Sampling};
use crate::shared::{Id, Pool, Request, SharedMemory};
use crate::trace::sites::Traits;

/// With this many steps waiting for the session, the rings are left to fill.
const MAX_WAITING: usize = 4 << 20;
const MAX_HEAP_STEPS: usize = 128 << 10;

/// How long a thread waits for us. With its last sleep and the scheduler's delay it stays under 100 ms.
const TIMEOUT: Duration = Duration::from_millis(90);

/// Where every allocation is wanted: one lost free would show as a leak.
const LONG_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Drain {
    /// By the inode of the shared memory.
    pub families: FxHashMap<u64, Family>,
    pub traits: Vec<Traits>,
    pub batches: Vec<Steps>,
    /// Set in memory mode.
    pub sampling: Option<Sampling>,
    /// The steps of each reading.
    pub heap: Vec<Vec<HeapStep>>,
    pub notices: Vec<String>,
    /// The pid and tid of those that have got a ring.
    pub new_threads: Vec<(u32, u32)>,
    clock: TickClock,
    probe_cost: u32,
    /// Less than [`MAX_WAITING`] where our own memory is short, since a target may share the limit.
    max_waiting: usize,
    /// The mailboxes that were taken at the last look, and since when.
    requests: FxHashMap<(u64, Id), Instant>,
}

/// A request, with our names for its thread.
pub(super) struct AgentRequest {
    pub shared: Arc<SharedMemory>,
    pub request: Request,
    pub pid: u32,
    pub tid: u32,
    /// The processes of its family, the earliest first.
    pub family: Vec<u32>,
}

impl Drain {
    pub fn new(sampling: Option<Sampling>) -> Self {
        let (families, traits, batches, heap, notices, new_threads, requests) = Default::default();
        let clock = TickClock::new();
        let headroom = Headroom::of(std::process::id(), false).iter().map(|it| it.bytes).min();
        let max_waiting = headroom
            .map_or(MAX_WAITING, |it| MAX_WAITING.min(it as usize / 16 / size_of::<Step>()));
        Self {
            families,
            traits,
            batches,
            sampling,
            heap,
            notices,
            new_threads,
            clock,
            probe_cost: 0,
            max_waiting,
            requests,
        }
    }

    /// Turns an agent on, for a process that is stopped.
    pub fn add(&mut self, shared: SharedMemory, account: Account, pid: u32, time: u64) {
        let interval = self.sampling.as_ref().map(|it| it.interval_of(pid));
        let timeout = if interval == Some(1) { LONG_TIMEOUT } else { TIMEOUT };
        shared.open(self.clock.ticks_in(timeout), lookout::is_wanted());
        let (heap, pool) =
            (interval.map(|it| HeapReader::new(&shared, it)), Pool::new(&shared, account));
        self.families.insert(shared.inode(), Family::new(shared, pool, heap, pid, time));
    }

    /// Whether the session has fallen too far behind.
    pub fn is_full(&self) -> bool {
        self.batches.iter().map(|batch| batch.steps.len()).sum::<usize>() > self.max_waiting
            || self.heap.iter().map(Vec::len).sum::<usize>()
                > MAX_HEAP_STEPS.min(self.max_waiting / 8)
    }

    /// How many batches wait for the session.
    pub fn waiting(&self) -> usize {
        self.batches.len() + self.heap.len()
    }

    /// Returns whether events are coming quickly.
    pub fn read(&mut self) -> bool {
        self.clock.refresh();
        let Self { clock, traits, probe_cost, batches, new_threads, .. } = self;
        let (heap, began) = (Vec::new(), clock.now());
        let mut reading = Reading {
            heap,
            began,
            clock: *clock,
            traits,
            probe_cost,
            batches,
            new_threads,
            is_busy: false,
        };
        for family in self.families.values_mut() {
            family.read(&mut reading);
            if let Some(pid) = family.shared.take_confined() {
                let pid = family.identify(pid, pid).map_or(pid, |it| it.0);
                self.notices.push(format!(
                    "Tracing of pid {pid} ended when it turned to seccomp, whose filter might have \
                     killed it for the agent's system calls. Attach to it again to have the filter checked."
                ));
            }
            if let (dropped @ 1.., Some(&pid)) =
                (family.shared.take_dropped(), family.members.keys().min())
            {
                reading.batches.push(Steps {
                    pid,
                    tid: 0,
                    probe_cost: 0,
                    dropped,
                    steps: Vec::new(),
                });
            }
        }
        let Reading { mut heap, is_busy, .. } = reading;
        heap.sort_by_key(|step| step.time);
        self.heap.extend((!heap.is_empty()).then_some(heap));
        is_busy
    }

    /// Shows the agents that we are alive, and returns their new requests.
    pub fn listen(&mut self) -> Vec<AgentRequest> {
        let (mut new, before) = (Vec::new(), std::mem::take(&mut self.requests));
        for (&inode, family) in &self.families {
            let shared = &family.shared;
            shared.beat();
            for request in shared.requests() {
                let (id, since) = (request.id, before.get(&(inode, request.id)).copied());
                self.requests.insert((inode, id), since.unwrap_or_else(Instant::now));
                match since {
                    // Its thread has been killed while it wrote the request; or else it will try again.
                    Some(since) if id.hook() == 0 && since.elapsed() > TIMEOUT => {
                        _ = shared.answer(&request)
                    }
                    None if id.hook() != 0 => match family.identify(id.pid(), id.tid()) {
                        Some((pid, tid)) => new.push(AgentRequest {
                            shared: shared.clone(),
                            request,
                            pid,
                            tid,
                            family: family.by_age(),
                        }),
                        None => _ = shared.answer(&request),
                    },
                    _ => {}
                }
            }
        }
        new
    }

    /// Adds a forked child to the family that its parent was in at the time.
    pub fn fork(&mut self, parent: u32, child: u32, time: u64) {
        self.sampling.iter_mut().for_each(|it| it.fork(parent, child));
        let joined =
            |family: &&mut Family| family.members.get(&parent).copied().filter(|&it| it <= time);
        let families = self.families.values_mut().filter(|family| joined(family).is_some());
        if let Some(family) = families.max_by_key(joined) {
            family.members.entry(child).or_insert(time);
        }
    }

    /// Ends the open calls of a process's threads, which have recorded nothing since a time.
    pub fn cut_calls(&mut self, pid: u32, time: u64) {
        if self.sampling.is_none() && self.has(pid) {
            self.read();
            let tids = self.families.values().flat_map(|family| family.threads_of(pid));
            let (probe_cost, step) = (self.probe_cost, Step::new(time, StepKind::Lost));
            self.batches.extend(tids.map(|tid| Steps {
                pid,
                tid,
                probe_cost,
                dropped: 0,
                steps: vec![step],
            }));
        }
    }

    /// Takes a process out of the families that it had joined by a time, and ends those that are empty.
    pub fn leave(&mut self, pid: u32, time: u64) {
        let is_left = |family: &Family| family.members.get(&pid).is_some_and(|&it| it <= time);
        if self.families.values().any(is_left) {
            self.read();
            self.families.retain(|_, family| {
                if is_left(family) {
                    family.remove(pid);
                }
                !family.members.is_empty()
            });
        }
    }

    pub fn has(&self, pid: u32) -> bool {
        self.families.values().any(|family| family.members.contains_key(&pid))
    }
}
