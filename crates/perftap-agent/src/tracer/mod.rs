//! Manages the agent in target processes, in trace and memory mode: attaches, follows execs and
//! library loads, and detaches.

mod assemblies;
mod drain;
mod fork_group;
mod hooked_tables;
mod interpreters;
mod modules;
mod operations;
mod patcher;
mod plan;
mod plan_cache;
mod reader;
mod site_table;
mod slots;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use perftap_binary::Image;
use perftap_binary::names::Search;
use perftap_capture::ptrace::{self, ProcPoller};
use perftap_format::Skipped;
use perftap_proc as proc;
use perftap_stacks::{CallEventBatch, Event, EventKind, HeapEvent, TracedCode};
use perftap_sys::clock;
use perftap_sys::log::LogError;
use perftap_sys::threads::lock;
pub use plan::list_functions;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use tracing::warn;

use self::drain::Drain;
use self::operations::TracerState;
use self::patcher::Patcher;
use self::site_table::SiteTable;
use crate::gate::BlockedExec;
use crate::heap::HeapSampling;
use crate::inject::{self, PendingExec, StoppedProcess, on_tracer_thread};
use crate::trace::Selection;
use crate::trace::sites::FIRST_FUNCTION;

/// Everything collected since the last [`Tracer::take`].
#[derive(Default, Serialize, Deserialize)]
pub struct AgentBatch {
    /// In order for each thread.
    pub steps: Vec<CallEventBatch>,
    /// Heap events, in time order.
    pub heap: Vec<Vec<HeapEvent>>,
    /// The functions that were selected, and cannot be traced.
    pub skipped: Vec<Skipped>,
    /// Limits of the recording that its reader should know.
    pub notices: Vec<String>,
    /// The processes whose .NET runtime has loaded the profiler library.
    pub profiled: Vec<u32>,
}

impl AgentBatch {
    /// Whether it holds no events.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.heap.is_empty()
    }

    /// Removes and returns about the first `count` events, with all notices and skipped functions.
    pub fn split_off_first(&mut self, count: usize) -> Self {
        fn length_of(sizes: impl Iterator<Item = usize>, count: usize) -> usize {
            sizes
                .scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size)))
                .take_while(|&before| before < count)
                .count()
        }
        let steps =
            self.steps.split_off(length_of(self.steps.iter().map(|it| it.steps.len()), count));
        let heap = self.heap.split_off(length_of(self.heap.iter().map(Vec::len), count));
        std::mem::replace(self, Self { steps, heap, ..Self::default() })
    }

    /// Appends a later batch.
    pub fn append(&mut self, next: Self) {
        self.steps.extend(next.steps);
        self.heap.extend(next.heap);
        self.skipped.extend(next.skipped);
        self.notices.extend(next.notices);
        self.profiled.extend(next.profiled);
    }
}

/// Records the calls or the allocations of processes. Dropping it restores them all.
pub struct Tracer {
    shared: Arc<TracerState>,
    drainer: Option<JoinHandle<()>>,
}

impl Tracer {
    /// Refuses a machine that the agent cannot run on.
    pub fn new(selection: Selection, search: Search, poller: ProcPoller) -> Result<Self> {
        Self::start(selection, None, search, poller)
    }

    /// Records allocations instead of calls, with one sample per `interval` bytes on average. By
    /// default, a launched native program has every allocation recorded, and any other is sampled.
    pub fn for_heap(interval: Option<u32>, search: Search, poller: ProcPoller) -> Result<Self> {
        let nothing = Selection { exclude: vec!["*".into()], ..Selection::default() };
        Self::start(
            nothing,
            Some(HeapSampling { interval, ..HeapSampling::default() }),
            search,
            poller,
        )
    }

    fn start(
        selection: Selection,
        sampling: Option<HeapSampling>,
        search: Search,
        poller: ProcPoller,
    ) -> Result<Self> {
        ensure!(
            perftap_sys::arch::has_fsgsbase(),
            "tracing needs Linux 5.9 and a processor with FSGSBASE; use `--mode sample` here"
        );
        let (drain, site_table) = (
            Arc::new(Mutex::new(Drain::new(sampling, poller.clone()))),
            Arc::<Mutex<SiteTable>>::default(),
        );
        let patcher = Mutex::new(Patcher::new(drain.clone(), site_table.clone(), search));
        let (busy, freed, followed, failures, is_closing) = Default::default();
        let shared = Arc::new(TracerState {
            selection,
            poller,
            drain,
            site_table,
            patcher,
            busy,
            freed,
            followed,
            failures,
            is_closing,
        });
        let drainer = shared.clone();
        let drainer = thread::Builder::new().name("drain".into()).spawn(move || drainer.run())?;
        Ok(Self { shared, drainer: Some(drainer) })
    }

    /// Patches a running process, unless it has inherited our patches. A `selection` overrides the
    /// tracer's.
    ///
    /// It records from the next [`Self::take`] on, together with all others that are attached by
    /// then.
    pub fn attach(&self, pid: u32, selection: Option<&Selection>) -> Result<()> {
        let _claim = self.shared.claim(pid, false);
        self.shared.attach(pid, selection.unwrap_or(&self.shared.selection), true)?;
        lock(&self.shared.followed).entry(pid).or_default();
        Ok(())
    }

    /// Patches a process that is about to exec `program`, before the program runs. The process must
    /// not exec until this returns.
    pub fn await_exec(&self, pid: u32, program: &Path) -> Result<()> {
        if let Some(image) = File::open(program).ok().and_then(|file| Image::map(&file).ok()) {
            inject::check_program(&image)?;
        }
        ensure!(
            !ptrace::is_privileged(program),
            "it would lose its privileges if it were traced; use `sudo`"
        );
        lock(&self.shared.drain).sampling.iter_mut().for_each(|it| it.launched.extend([pid]));
        let (claim, (sender, watching)) = (self.shared.claim(pid, false), mpsc::channel());
        thread::Builder::new().spawn(move || {
            let pending_exec = PendingExec { pid, tid: pid, retries_exec: true };
            let mut has_returned = false;
            let release = || {
                has_returned = true;
                sender.send(Ok(())).is_ok()
            };
            let result = claim.0.follow_exec(pending_exec, release, None);
            match has_returned {
                true => claim.0.report_failure(pid, "is not traced", result),
                // The caller is still waiting.
                false => drop(sender.send(result)),
            }
        })?;
        watching.recv()?
    }

    /// Patches a process that is blocked in its exec, before the new program runs.
    pub fn attach_held(&self, held: BlockedExec) -> Result<()> {
        let (pid, shared) = (held.pid, &self.shared);
        let _claim = shared.claim(pid, false);
        on_tracer_thread(pid, || {
            let mut stopped = StoppedProcess::once_released(pid, held)?;
            lock(&shared.followed).insert(pid, clock::now());
            lock(&shared.patcher).install(&mut stopped, &shared.selection, false)
        })
    }

    /// Restores a process's code, and fails if it keeps its patches. Also call it for one that has
    /// exited.
    pub fn detach(&self, pid: u32) -> Result<()> {
        let time = clock::now();
        operations::disable_for_detach(pid);
        self.shared.detach(pid, time);
        lock(&self.shared.failures).remove(&pid).map_or(Ok(()), Err)
    }

    /// Disables the agent in some processes and their descendants immediately, then restores them.
    /// A later [`Self::detach`] returns the result for each.
    pub fn detach_now(&self, pids: &[u32]) {
        let (time, mut waiting) = (clock::now(), pids.to_vec());
        let (mut seen, mut disabled) = (FxHashSet::default(), Vec::new());
        while let Some(pid) = waiting.pop() {
            if seen.insert(pid) {
                disabled.extend(operations::disable_for_detach(pid).then_some(pid));
                waiting.extend(proc::children(pid));
            }
        }
        disabled.into_iter().for_each(|pid| self.shared.detach(pid, time));
    }

    /// Handles fork and exec events, which must come in time order.
    pub fn observe(&self, &Event { time, pid, ref kind, .. }: &Event) {
        match *kind {
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                lock(&self.shared.followed).entry(pid).or_default();
                lock(&self.shared.drain).fork(parent_pid, pid, time);
            }
            EventKind::Exec(_) => {
                lock(&self.shared.drain).leave(pid, time);
                let shared = self.shared.clone();
                let spawned =
                    thread::Builder::new().spawn(move || shared.attach_after_exec(pid, time));
                let spawned = spawned.map(drop).context("cannot start a thread; check `ulimit -u`");
                self.shared.report_failure(pid, "may not be traced after its exec", spawned);
            }
            _ => {}
        }
    }

    /// Everything that the probes have recorded up to now.
    pub fn take(&self) -> AgentBatch {
        let skipped = std::mem::take(&mut lock(&self.shared.site_table).skipped);
        let mut drain = lock(&self.shared.drain);
        drain.fork_groups.values().for_each(|fork_group| fork_group.shared.set_paused(false));
        drain.read();
        let Drain { hooked_tables, notices, .. } = &mut *drain;
        hooked_tables.retain(|it| it.check(notices));
        AgentBatch {
            steps: std::mem::take(&mut drain.batches),
            heap: std::mem::take(&mut drain.heap),
            skipped,
            notices: std::mem::take(&mut drain.notices),
            profiled: std::mem::take(&mut drain.profiled),
        }
    }

    /// The function that this number refers to in call events.
    pub fn function(&self, number: u32) -> Option<TracedCode> {
        let mut site_table = lock(&self.shared.site_table);
        let method = site_table.methods.get(&(number + FIRST_FUNCTION)).cloned();
        method
            .map(TracedCode::Method)
            .or_else(|| site_table.function(number).map(TracedCode::Function))
    }

    /// The patterns to include that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<String> {
        let site_table = lock(&self.shared.site_table);
        self.shared
            .selection
            .include
            .iter()
            .filter(|it| !site_table.matched.contains(*it))
            .cloned()
            .collect()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        // Without the drainer's heartbeat, no thread waits for us any more.
        self.drainer.take().map(JoinHandle::join);
        loop {
            let member = lock(&self.shared.drain)
                .fork_groups
                .values()
                .find_map(|it| it.members.keys().next().copied());
            let Some(pid) = member.or_else(|| lock(&self.shared.busy).keys().next().copied())
            else {
                break;
            };
            self.detach(pid).ok_or_log(|error| warn!("{error}"));
        }
    }
}
