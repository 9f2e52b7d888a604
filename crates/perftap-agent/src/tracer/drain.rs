//! Drains the rings, on a dedicated thread that does not block on other work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_capture::ptrace::ProcPoller;
use perftap_proc::targets::Headroom;
use perftap_stacks::{CallEvent, CallEventBatch, CallEventKind, HeapEvent};
use rustc_hash::FxHashMap;

use super::fork_group::ForkGroup;
use super::hooked_tables::HookedTables;
use super::reader::ReadPass;
use crate::budget::MemoryAccount;
use crate::clock::TscClock;
use crate::heap::{HeapReader, HeapSampling};
use crate::inject::{Agent, Memory};
use crate::shared::{Id, Pool, Request, SharedMemory};
use crate::trace::sites::SiteInfo;

/// While this many events are queued for the session, the rings are not drained.
const MAX_WAITING: usize = 4 << 20;
const MAX_HEAP_EVENTS: usize = 128 << 10;

/// How long a thread waits for us. With its last sleep and the scheduler's delay it stays under 100
/// ms.
const TIMEOUT: Duration = Duration::from_millis(90);

/// Used when every allocation is recorded, where one lost free would show as a leak.
const LONG_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Drain {
    /// By the inode of the shared memory.
    pub fork_groups: FxHashMap<u64, ForkGroup>,
    pub site_info: Vec<SiteInfo>,
    pub batches: Vec<CallEventBatch>,
    /// Set in memory mode.
    pub sampling: Option<HeapSampling>,
    /// The heap events of each pass over the rings.
    pub heap: Vec<Vec<HeapEvent>>,
    pub notices: Vec<String>,
    pub hooked_tables: Vec<HookedTables>,
    pub profiled: Vec<u32>,
    /// The pid and tid of each thread that has newly got a ring.
    pub new_threads: Vec<(u32, u32)>,
    poller: ProcPoller,
    clock: TscClock,
    probe_cost: u32,
    /// Less than [`MAX_WAITING`] where our own memory is short, since a target may share the limit.
    max_waiting: usize,
    /// The mailboxes that were occupied at the last poll, and since when.
    requests: FxHashMap<(u64, Id), Instant>,
}

/// A request, with the pid and tid translated to our pid namespace.
pub(super) struct AgentRequest {
    pub shared: Arc<SharedMemory>,
    pub request: Request,
    pub pid: u32,
    pub tid: u32,
    /// The pids in its fork group, oldest first.
    pub fork_group: Vec<u32>,
}

impl Drain {
    pub fn new(sampling: Option<HeapSampling>, poller: ProcPoller) -> Self {
        let (fork_groups, site_info, batches, heap, notices, new_threads, requests) =
            Default::default();
        let clock = TscClock::new();
        let headroom = Headroom::of(std::process::id(), false).iter().map(|it| it.bytes).min();
        let max_waiting = headroom
            .map_or(MAX_WAITING, |it| MAX_WAITING.min(it as usize / 16 / size_of::<CallEvent>()));
        Self {
            fork_groups,
            site_info,
            batches,
            sampling,
            heap,
            notices,
            hooked_tables: Vec::new(),
            profiled: Vec::new(),
            new_threads,
            poller,
            clock,
            probe_cost: 0,
            max_waiting,
            requests,
        }
    }

    /// Enables the agent of a stopped process. `interval` is that of memory mode.
    pub fn add(
        &mut self,
        shared: SharedMemory,
        account: MemoryAccount,
        pid: u32,
        injected: (Agent, Memory),
        interval: Option<u32>,
    ) {
        let time = perftap_sys::clock::now();
        let timeout = if interval == Some(1) { LONG_TIMEOUT } else { TIMEOUT };
        shared.open(self.clock.ticks_in(timeout), self.poller.is_active());
        let (heap, pool) =
            (interval.map(|it| HeapReader::new(&shared, it)), Pool::new(&shared, account));
        self.fork_groups
            .insert(shared.inode(), ForkGroup::new(shared, pool, heap, pid, injected, time));
    }

    /// Whether the session has fallen too far behind.
    pub fn is_full(&self) -> bool {
        self.batches.iter().map(|batch| batch.steps.len()).sum::<usize>() > self.max_waiting
            || self.heap.iter().map(Vec::len).sum::<usize>()
                > MAX_HEAP_EVENTS.min(self.max_waiting / 8)
    }

    /// How many batches wait for the session.
    pub fn waiting(&self) -> usize {
        self.batches.len() + self.heap.len()
    }

    /// Returns whether events are coming quickly.
    pub fn read(&mut self) -> bool {
        self.clock.refresh();
        let Self { clock, site_info, probe_cost, batches, new_threads, .. } = self;
        let (heap, began) = (Vec::new(), clock.now());
        let mut read_pass = ReadPass {
            heap,
            agent_base: 0,
            began,
            clock: *clock,
            site_info,
            probe_cost,
            batches,
            new_threads,
            is_busy: false,
        };
        for fork_group in self.fork_groups.values_mut() {
            fork_group.read(&mut read_pass);
            if let Some(pid) = fork_group.shared.take_sandboxed_pid() {
                let pid = fork_group.translate_ids(pid, pid).map_or(pid, |it| it.0);
                self.notices.push(format!(
                    "Tracing of pid {pid} ended when it enabled seccomp, whose filter might have \
                     killed it for the agent's system calls. Attach to it again to have the filter \
                     checked."
                ));
            }
            if let (dropped @ 1.., Some(&pid)) =
                (fork_group.shared.take_dropped(), fork_group.members.keys().min())
            {
                read_pass.batches.push(CallEventBatch {
                    pid,
                    tid: 0,
                    probe_cost: 0,
                    agent_base: 0,
                    dropped,
                    steps: Vec::new(),
                });
            }
        }
        let ReadPass { mut heap, is_busy, .. } = read_pass;
        heap.sort_by_key(|step| step.time);
        self.heap.extend((!heap.is_empty()).then_some(heap));
        is_busy
    }

    /// Updates the heartbeat, and returns the agents' new requests.
    pub fn poll_requests(&mut self) -> Vec<AgentRequest> {
        let (mut new, before) = (Vec::new(), std::mem::take(&mut self.requests));
        for (&inode, fork_group) in &self.fork_groups {
            let shared = &fork_group.shared;
            shared.heartbeat();
            for request in shared.requests() {
                let (id, since) = (request.id, before.get(&(inode, request.id)).copied());
                self.requests.insert((inode, id), since.unwrap_or_else(Instant::now));
                match since {
                    // Its thread was killed while writing the request. If not, it will retry.
                    Some(since) if id.hook() == 0 && since.elapsed() > TIMEOUT => {
                        _ = shared.answer(&request)
                    }
                    None if id.hook() != 0 => match fork_group.translate_ids(id.pid(), id.tid()) {
                        Some((pid, tid)) => new.push(AgentRequest {
                            shared: shared.clone(),
                            request,
                            pid,
                            tid,
                            fork_group: fork_group.members_by_age(),
                        }),
                        None => _ = shared.answer(&request),
                    },
                    _ => {}
                }
            }
        }
        new
    }

    /// Adds a forked child to the group that its parent was in at the time.
    pub fn fork(&mut self, parent: u32, child: u32, time: u64) {
        self.sampling.iter_mut().for_each(|it| it.fork(parent, child));
        let joined = |fork_group: &&mut ForkGroup| {
            fork_group.members.get(&parent).copied().filter(|&it| it <= time)
        };
        let fork_groups =
            self.fork_groups.values_mut().filter(|fork_group| joined(fork_group).is_some());
        if let Some(fork_group) = fork_groups.max_by_key(joined) {
            fork_group.members.entry(child).or_insert(time);
        }
    }

    /// Ends the open calls of a process's threads, which have recorded nothing since `time`.
    pub fn end_open_calls(&mut self, pid: u32, time: u64) {
        if self.sampling.is_none() && self.has(pid) {
            self.read();
            let tids = self.fork_groups.values().flat_map(|fork_group| fork_group.threads_of(pid));
            let (probe_cost, step) = (self.probe_cost, CallEvent::new(time, CallEventKind::Lost));
            self.batches.extend(tids.map(|tid| CallEventBatch {
                pid,
                tid,
                probe_cost,
                agent_base: 0,
                dropped: 0,
                steps: vec![step],
            }));
        }
    }

    /// Removes a process from the groups that it had joined by `time`, and drops empty groups.
    pub fn leave(&mut self, pid: u32, time: u64) {
        let is_left =
            |fork_group: &ForkGroup| fork_group.members.get(&pid).is_some_and(|&it| it <= time);
        if self.fork_groups.values().any(is_left) {
            self.read();
            self.fork_groups.retain(|_, fork_group| {
                if is_left(fork_group) {
                    fork_group.remove(pid);
                }
                !fork_group.members.is_empty()
            });
        }
    }

    pub fn has(&self, pid: u32) -> bool {
        self.fork_groups.values().any(|fork_group| fork_group.members.contains_key(&pid))
    }
}
