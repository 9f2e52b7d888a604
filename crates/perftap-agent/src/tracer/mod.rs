//! Keeps the agent in processes, for their calls or their heaps: attaches, follows their execs and
//! libraries, and detaches.

mod drain;
mod family;
mod findings;
mod modules;
mod patcher;
mod plan;
mod plans;
mod reader;
mod slots;
#[cfg(test)]
mod tests;
mod work;

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
use perftap_binary::Image;
use perftap_binary::names::Search;
use perftap_collect::{proc, ptrace};
use perftap_format::Skipped;
use perftap_stacks::{Event, EventKind, HeapStep, Steps, TracedFunction};
use perftap_sys::clock;
use perftap_sys::threads::lock;
pub use plan::list_functions;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use self::drain::Drain;
use self::findings::Findings;
use self::patcher::Patcher;
use self::work::Shared;
use crate::gate::Held;
use crate::heap::Sampling;
use crate::inject::{self, Awaited, Stopped, as_tracer};
use crate::trace::Selection;

/// What has gathered since the last [`Tracer::take`].
#[derive(Default, Serialize, Deserialize)]
pub struct AgentBatch {
    /// Each thread's in order.
    pub steps: Vec<Steps>,
    /// What threads did to their heaps, in order.
    pub heap: Vec<Vec<HeapStep>>,
    /// The functions that were selected, and cannot be traced.
    pub skipped: Vec<Skipped>,
    /// Limits of the recording that its reader should know.
    pub notices: Vec<String>,
}

impl AgentBatch {
    /// Whether it holds no steps.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.heap.is_empty()
    }

    /// Takes out all but the steps after the first `count` or so.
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

    /// Adds one that comes after it.
    pub fn append(&mut self, next: Self) {
        self.steps.extend(next.steps);
        self.heap.extend(next.heap);
        self.skipped.extend(next.skipped);
        self.notices.extend(next.notices);
    }
}

/// Records the calls or the allocations of processes. Dropping it restores them all.
pub struct Tracer {
    shared: Arc<Shared>,
    drainer: Option<JoinHandle<()>>,
}

impl Tracer {
    /// Refuses a machine that the agent cannot run on.
    pub fn new(selection: Selection, search: Search) -> Result<Self> {
        Self::start(selection, None, search)
    }

    /// Records allocations instead of calls, with a sample in about every `interval` bytes. Without
    /// one, that is all of a launched program's, and a few of any other's.
    pub fn for_heap(interval: Option<u32>, search: Search) -> Result<Self> {
        let nothing = Selection { exclude: vec!["*".into()], ..Selection::default() };
        Self::start(nothing, Some(Sampling { interval, ..Sampling::default() }), search)
    }

    fn start(selection: Selection, sampling: Option<Sampling>, search: Search) -> Result<Self> {
        ensure!(
            perftap_sys::arch::has_thread_pointer_instruction(),
            "tracing needs Linux 5.9 and a processor with FSGSBASE; use `--mode sample` here"
        );
        let (drain, findings) =
            (Arc::new(Mutex::new(Drain::new(sampling))), Arc::<Mutex<Findings>>::default());
        let patcher = Mutex::new(Patcher::new(drain.clone(), findings.clone(), search));
        let (busy, freed, followed, failures, is_closing) = Default::default();
        let shared = Arc::new(Shared {
            selection,
            drain,
            findings,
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

    /// Patches a running process, unless it has inherited our patches. With a `selection` of its own,
    /// that replaces the tracer's.
    ///
    /// It records from the next [`Self::take`] on, together with all others that are attached by then.
    pub fn attach(&self, pid: u32, selection: Option<&Selection>) -> Result<()> {
        let _claim = self.shared.claim(pid, false);
        self.shared.attach(pid, selection.unwrap_or(&self.shared.selection), true)?;
        lock(&self.shared.followed).entry(pid).or_default();
        Ok(())
    }

    /// Patches a process that is about to exec `program`, before that runs. It must wait until this returns.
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
            let awaited = Awaited { pid, tid: pid, is_persistent: true };
            let result = claim.0.follow_exec(awaited, || sender.send(Ok(())).is_ok(), None);
            sender.send(result).ok();
        })?;
        watching.recv()?
    }

    /// Patches a process that is held in the midst of its exec, before the new program runs.
    pub fn attach_held(&self, held: Held) -> Result<()> {
        let (pid, shared) = (held.pid, &self.shared);
        let _claim = shared.claim(pid, false);
        as_tracer(pid, || {
            let mut stopped = Stopped::once_released(pid, held)?;
            lock(&shared.followed).insert(pid, clock::now());
            lock(&shared.patcher).install(&mut stopped, &shared.selection, false)
        })
    }

    /// Restores a process's code, and fails if it keeps its patches. Also call it for one that has exited.
    pub fn detach(&self, pid: u32) -> Result<()> {
        let time = clock::now();
        work::disable(pid);
        self.shared.detach(pid, time);
        lock(&self.shared.failures).remove(&pid).map_or(Ok(()), Err)
    }

    /// Turns the agent off in some processes and their descendants at once, and then restores them.
    /// Their later [`Self::detach`] tells how that went.
    pub fn halt(&self, pids: &[u32]) {
        let (time, mut waiting) = (clock::now(), pids.to_vec());
        let (mut seen, mut disabled) = (FxHashSet::default(), Vec::new());
        while let Some(pid) = waiting.pop() {
            if seen.insert(pid) {
                disabled.extend(work::disable(pid).map(|_| pid));
                waiting.extend(proc::children(pid));
            }
        }
        disabled.into_iter().for_each(|pid| self.shared.detach(pid, time));
    }

    /// Takes note of forks and execs, which must come in order of time.
    pub fn observe(&self, &Event { time, pid, ref kind, .. }: &Event) {
        match *kind {
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                lock(&self.shared.followed).entry(pid).or_default();
                lock(&self.shared.drain).fork(parent_pid, pid, time);
            }
            EventKind::Exec(_) => {
                lock(&self.shared.drain).leave(pid, time);
                let shared = self.shared.clone();
                thread::Builder::new().spawn(move || shared.catch_up_with(pid, time)).ok();
            }
            _ => {}
        }
    }

    /// Everything that the probes have recorded up to now.
    pub fn take(&self) -> AgentBatch {
        let skipped = std::mem::take(&mut lock(&self.shared.findings).skipped);
        let mut drain = lock(&self.shared.drain);
        drain.families.values().for_each(|family| family.shared.mute(false));
        drain.read();
        AgentBatch {
            steps: std::mem::take(&mut drain.batches),
            heap: std::mem::take(&mut drain.heap),
            skipped,
            notices: std::mem::take(&mut drain.notices),
        }
    }

    /// The function that steps enter by this number.
    pub fn function(&self, number: u32) -> Option<TracedFunction> {
        lock(&self.shared.findings).function(number)
    }

    /// The patterns to include that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<String> {
        let findings = lock(&self.shared.findings);
        self.shared
            .selection
            .include
            .iter()
            .filter(|it| !findings.matched.contains(*it))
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
                .families
                .values()
                .find_map(|it| it.members.keys().next().copied());
            let Some(pid) = member.or_else(|| lock(&self.shared.busy).keys().next().copied())
            else {
                break;
            };
            self.detach(pid).ok();
        }
    }
}
