//! Empties the rings, on a thread that nothing else holds up.

use std::sync::Arc;
use std::time::Duration;

use perftap_collect::ptrace::lookout;
use perftap_stacks::{HeapStep, Steps};
use rustc_hash::{FxHashMap, FxHashSet};

use super::family::{Family, Reading};
use crate::arena::{Arena, Request};
use crate::clock::TickClock;
use crate::heap::{Mail, Pace};
use crate::trace::sites::Traits;

/// With this many steps waiting for the session, the rings are left to fill.
const MOST_WAITING: usize = 8 << 20;
const MOST_HEAP_STEPS: usize = 128 << 10;

/// How long a thread waits for us. With its last nap and the scheduler's delay it stays under 100 ms.
const PATIENCE: Duration = Duration::from_millis(90);

/// Where every allocation is wanted: one lost free would show as a leak.
const LONG_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Drain {
    /// By the inode of the arena.
    pub families: FxHashMap<u64, Family>,
    pub traits: Vec<Traits>,
    pub batches: Vec<Steps>,
    /// Set in memory mode.
    pub pace: Option<Pace>,
    /// The steps of each reading.
    pub heap: Vec<Vec<HeapStep>>,
    pub notices: Vec<String>,
    /// The pid and tid of those that have got a ring.
    pub new_threads: Vec<(u32, u32)>,
    clock: TickClock,
    probe_cost: u32,
    /// The requests that are being dealt with.
    taken: FxHashSet<(u64, u64)>,
}

/// A request, with our names for its thread.
pub(super) struct Errand {
    pub arena: Arc<Arena>,
    pub request: Request,
    pub pid: u32,
    pub tid: u32,
    /// The processes of its family, the earliest first.
    pub kin: Vec<u32>,
}

impl Drain {
    pub fn new(pace: Option<Pace>) -> Self {
        let (families, traits, batches, notices, taken) = Default::default();
        Self {
            pace,
            heap: Vec::new(),
            new_threads: Vec::new(),
            families,
            traits,
            batches,
            notices,
            clock: TickClock::new(),
            probe_cost: 0,
            taken,
        }
    }

    /// Turns an agent on, for a process that is stopped.
    pub fn add(&mut self, arena: Arena, pid: u32, time: u64) {
        let interval = self.pace.as_ref().map(|it| it.interval_of(pid));
        let patience = if interval == Some(1) { LONG_PATIENCE } else { PATIENCE };
        arena.open(self.clock.ticks_in(patience), lookout::is_wanted());
        let mail = interval.map(|it| Mail::new(&arena, it));
        self.families.insert(arena.inode(), Family::new(arena, mail, pid, time));
    }

    /// Whether the session has fallen too far behind.
    pub fn is_full(&self) -> bool {
        self.batches.iter().map(|batch| batch.steps.len()).sum::<usize>() > MOST_WAITING
            || self.heap.iter().map(Vec::len).sum::<usize>() > MOST_HEAP_STEPS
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
            if let Some(pid) = family.arena.take_confined() {
                let pid = family.identify(pid, pid).map_or(pid, |it| it.0);
                self.notices.push(format!(
                    "Tracing of pid {pid} ended when it turned to seccomp, whose filter might have \
                     killed it for the agent's system calls. Attach to it again to have the filter checked."
                ));
            }
            if let (dropped @ 1.., Some(&pid)) =
                (family.arena.take_unseated(), family.members.keys().min())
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
    pub fn listen(&mut self) -> Vec<Errand> {
        let (mut errands, mut waiting) = (Vec::new(), FxHashSet::default());
        for (&inode, family) in &self.families {
            family.arena.beat();
            for request in family.arena.requests() {
                waiting.insert((inode, request.ticket));
                if self.taken.contains(&(inode, request.ticket)) {
                    continue;
                }
                match family.identify(request.pid, request.tid) {
                    Some((pid, tid)) => errands.push(Errand {
                        arena: family.arena.clone(),
                        request,
                        pid,
                        tid,
                        kin: family.elders(),
                    }),
                    None => drop(family.arena.answer(&request)),
                }
            }
        }
        self.taken = waiting;
        errands
    }

    /// Adds a forked child to the family that its parent was in at the time.
    pub fn fork(&mut self, parent: u32, child: u32, time: u64) {
        self.pace.iter_mut().for_each(|it| it.fork(parent, child));
        let joined =
            |family: &&mut Family| family.members.get(&parent).copied().filter(|&it| it <= time);
        let families = self.families.values_mut().filter(|family| joined(family).is_some());
        if let Some(family) = families.max_by_key(joined) {
            family.members.entry(child).or_insert(time);
        }
    }

    /// Takes a process out of the families that it had joined by a time, and ends those that are empty.
    pub fn leave(&mut self, pid: u32, time: u64) {
        let is_left = |family: &Family| family.members.get(&pid).is_some_and(|&it| it <= time);
        if self.families.values().any(is_left) {
            self.read();
            self.families.retain(|_, family| {
                if is_left(family) {
                    family.members.remove(&pid);
                }
                !family.members.is_empty()
            });
        }
    }

    pub fn has(&self, pid: u32) -> bool {
        self.families.values().any(|family| family.members.contains_key(&pid))
    }
}
