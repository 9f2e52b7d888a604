//! Traces processes: attaches, follows their execs and libraries, and detaches.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perftap_binary::Image;
use perftap_collect::proc;
use perftap_format::Skipped;
use perftap_stacks::{Event, EventKind, HeapStep, Steps, TracedFunction};
use perftap_sys::clock;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Selection;
use super::drain::{Drain, Errand};
use super::workshop::{Findings, Workshop};
use crate::gate::Held;
use crate::heap::Pace;
use crate::inject::{self, Awaited, Resident, Stopped, as_tracer};
use crate::layout::HOOK_EXEC;

/// How long we watch a thread that has announced an exec.
const LONGEST_EXEC: Duration = Duration::from_secs(10);

/// What has gathered since the last [`Tracer::take`].
#[derive(Default, Serialize, Deserialize)]
pub struct Yield {
    /// Each thread's in order.
    pub steps: Vec<Steps>,
    /// What threads did to their heaps, in order.
    pub heap: Vec<Vec<HeapStep>>,
    /// The functions that were selected, and cannot be traced.
    pub skipped: Vec<Skipped>,
    /// Limits of the recording that its reader should know.
    pub notices: Vec<String>,
}

/// Traces the functions of processes. Dropping it restores them all.
pub struct Tracer {
    shared: Arc<Shared>,
    drainer: Option<JoinHandle<()>>,
}

struct Shared {
    selection: Selection,
    drain: Arc<Mutex<Drain>>,
    findings: Arc<Mutex<Findings>>,
    workshop: Mutex<Workshop>,
    /// The processes that a thread of ours is at work on, and whether it has been asked to give up.
    busy: Mutex<FxHashMap<u32, bool>>,
    freed: Condvar,
    /// The processes to follow, and when each last ran an exec that we watched.
    followed: Mutex<FxHashMap<u32, u64>>,
    is_closing: AtomicBool,
}

/// The sole right to work on a process.
struct Claim(Arc<Shared>, u32);

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.0.busy).remove(&self.1);
        self.0.freed.notify_all();
    }
}

/// A panic elsewhere must not keep us from restoring a target.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracer {
    /// Refuses a machine that the agent cannot run on.
    pub fn new(selection: Selection) -> Result<Self> {
        Self::start(selection, None)
    }

    /// Records allocations instead of calls, with a sample in about every `interval` bytes. Without
    /// one, that is all of a launched program's, and a few of any other's.
    pub fn for_heap(interval: Option<u32>) -> Result<Self> {
        let nothing = Selection { exclude: vec!["*".into()], ..Selection::default() };
        Self::start(nothing, Some(Pace { interval, ..Pace::default() }))
    }

    fn start(selection: Selection, pace: Option<Pace>) -> Result<Self> {
        ensure!(
            perftap_sys::arch::has_thread_pointer_instruction(),
            "tracing needs Linux 5.9 and a processor with FSGSBASE; use `--mode sample` here"
        );
        let (drain, findings) =
            (Arc::new(Mutex::new(Drain::new(pace))), Arc::<Mutex<Findings>>::default());
        let workshop = Mutex::new(Workshop::new(drain.clone(), findings.clone()));
        let (busy, freed, followed, is_closing) = Default::default();
        let shared = Arc::new(Shared {
            selection,
            drain,
            findings,
            workshop,
            busy,
            freed,
            followed,
            is_closing,
        });
        let drainer = shared.clone();
        let drainer = thread::Builder::new().name("drain".into()).spawn(move || drainer.run())?;
        Ok(Self { shared, drainer: Some(drainer) })
    }

    /// Patches a running process, unless it has inherited our patches. With a `selection` of its own,
    /// that replaces the tracer's.
    pub fn attach(&self, pid: u32, selection: Option<&Selection>) -> Result<()> {
        let _claim = self.shared.claim(pid, false);
        self.shared.attach(pid, selection.unwrap_or(&self.shared.selection))?;
        lock(&self.shared.followed).entry(pid).or_default();
        Ok(())
    }

    /// Patches a process that is about to exec `program`, before that runs. It must wait until this returns.
    pub fn await_exec(&self, pid: u32, program: &Path) -> Result<()> {
        if let Some(image) = File::open(program).ok().and_then(|file| Image::map(&file).ok()) {
            inject::check_program(&image)?;
        }
        ensure!(
            !inject::gains_privileges(program),
            "it would lose its privileges if it were traced; use `sudo`"
        );
        lock(&self.shared.drain).pace.iter_mut().for_each(|it| it.launched.extend([pid]));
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
            lock(&shared.workshop).install(&mut stopped, &shared.selection)
        })
    }

    /// Restores a process's code. Also call it for one that has exited.
    pub fn detach(&self, pid: u32) {
        self.shared.detach(pid);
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
    pub fn take(&self) -> Yield {
        let skipped = std::mem::take(&mut lock(&self.shared.findings).skipped);
        let mut drain = lock(&self.shared.drain);
        drain.read();
        Yield {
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
            self.shared.detach(pid);
        }
    }
}

impl Shared {
    fn run(self: Arc<Self>) {
        let mut idle_since = Instant::now();
        while !self.is_closing.load(Relaxed) {
            let mut drain = lock(&self.drain);
            let (errands, waiting) = (drain.listen(), drain.waiting());
            let is_busy = !drain.is_full() && drain.read();
            if !errands.is_empty() || drain.waiting() > waiting {
                idle_since = Instant::now();
            }
            drop(drain);
            for errand in errands {
                let (shared, arena, request) = (self.clone(), errand.arena.clone(), errand.request);
                if thread::Builder::new().spawn(move || shared.serve(errand)).is_err() {
                    arena.answer(&request);
                }
            }
            // Even the shortest pause lets others have the lock.
            thread::sleep(Duration::from_micros(match () {
                () if is_busy => 1,
                () if idle_since.elapsed() < Duration::from_secs(1) => 500,
                () => 4000,
            }));
        }
    }

    fn claim(self: &Arc<Self>, pid: u32, is_urgent: bool) -> Claim {
        let mut busy = lock(&self.busy);
        while let Some(is_cancelled) = busy.get_mut(&pid) {
            *is_cancelled |= is_urgent;
            busy = self.freed.wait(busy).unwrap_or_else(PoisonError::into_inner);
        }
        busy.insert(pid, false);
        Claim(self.clone(), pid)
    }

    fn attach(&self, pid: u32, selection: &Selection) -> Result<()> {
        let mut workshop = lock(&self.workshop);
        ensure!(!self.is_closing.load(Relaxed), "the session is ending");
        if let Some((resident, ..)) = workshop.family_of(pid) {
            let mut drain = lock(&self.drain);
            let family = drain.families.get_mut(&resident.inode).context("it has exited")?;
            family.members.entry(pid).or_insert_with(clock::now);
            drop(drain);
            return patch_new_modules(&mut workshop, pid);
        }
        workshop.modules(pid, selection)?;
        let workshop = &mut *workshop;
        as_tracer(pid, || workshop.install(&mut Stopped::new(pid)?, selection))
    }

    fn detach(self: &Arc<Self>, pid: u32) {
        let claim = self.claim(pid, true);
        lock(&self.followed).remove(&pid);
        let workshop = lock(&self.workshop);
        let mut unannounced = Vec::new();
        // The code of a `vfork`'s child is its parent's, whose other threads are running.
        let family = workshop.family_of(pid).filter(|it| !it.0.is_shared_with_parent(pid, &it.1));
        if let Some((resident, ..)) = family {
            let workshop = &*workshop;
            let restored = as_tracer(pid, || {
                let mut stopped = Stopped::new(pid)?;
                unannounced = proc::children(pid);
                workshop.restore(&mut stopped, resident)
            });
            self.complain(pid, "keeps its probes, which now record nothing", restored);
        }
        unannounced
            .retain(|&child| !lock(&self.drain).has(child) && workshop.family_of(child).is_some());
        drop((workshop, claim));
        unannounced.into_iter().for_each(|child| self.detach(child));
        lock(&self.drain).leave(pid, u64::MAX);
    }

    fn serve(self: Arc<Self>, Errand { arena, request, pid, tid }: Errand) {
        let _claim = self.claim(pid, false);
        // The ids are the target's word, so they count only if that process has this very arena.
        // The workshop must not be needed here: it may be waiting for the parent of this `vfork`.
        let memory = Resident::of(pid).filter(|it| it.0.inode == arena.inode()).map(|it| it.1);
        match memory.filter(|_| proc::thread_stat(pid, tid).is_some()) {
            Some(memory) if request.hook() == HOOK_EXEC => {
                let path = memory.read_some(request.argument, libc::PATH_MAX as usize);
                let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
                let program = program_path(tid, Path::new(OsStr::from_bytes(path)));
                // A search along PATH tries many that do not exist.
                if program.exists() && !inject::gains_privileges(&program) {
                    let awaited = Awaited { pid, tid, is_persistent: false };
                    // If it cannot be watched, it is caught up with afterwards.
                    self.follow_exec(
                        awaited,
                        || arena.answer(&request),
                        Some(Instant::now() + LONGEST_EXEC),
                    )
                    .ok();
                }
            }
            Some(_) => {
                let patched = patch_new_modules(&mut lock(&self.workshop), pid);
                self.complain(pid, "has a library that is not traced", patched);
            }
            None => {}
        }
        arena.answer(&request);
    }

    fn follow_exec(
        &self,
        awaited: Awaited,
        release: impl FnOnce() -> bool + Send,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let pid = awaited.pid;
        let is_cancelled = || {
            lock(&self.busy).get(&pid) == Some(&true)
                || deadline.is_some_and(|it| Instant::now() > it)
        };
        as_tracer(pid, || {
            if let Some(mut stopped) = inject::await_exec(awaited, release, is_cancelled)? {
                lock(&self.followed).insert(pid, clock::now());
                let installed = lock(&self.workshop).install(&mut stopped, &self.selection);
                self.complain(pid, "is not traced", installed);
            }
            Ok(())
        })
    }

    /// Attaches after an exec that did not pass through the C library's `execve`.
    fn catch_up_with(self: Arc<Self>, pid: u32, exec_time: u64) {
        let _claim = self.claim(pid, false);
        let was_missed = lock(&self.followed).get(&pid).is_some_and(|&time| time < exec_time);
        if was_missed && !lock(&self.drain).has(pid) {
            let attached = self.attach(pid, &self.selection);
            let name = described(pid);
            match attached {
                Ok(()) => lock(&self.drain).notices.push(format!(
                    "The first calls of {name} are missing: its exec was not announced."
                )),
                Err(error) => {
                    lock(&self.drain).notices.push(format!("{name} is not traced: {error:#}."))
                }
            }
        }
    }

    /// Tells of a failure, unless the process has exited.
    fn complain(&self, pid: u32, consequence: &str, result: Result<()>) {
        if let (Err(error), Some(false)) = (result, proc::stat(pid).map(|it| it.has_exited())) {
            lock(&self.drain).notices.push(format!("{} {consequence}: {error:#}.", described(pid)));
        }
    }
}

/// The process is stopped only if there is something to patch.
fn patch_new_modules(workshop: &mut Workshop, pid: u32) -> Result<()> {
    let (resident, memory, selection) = workshop.family_of(pid).context("it has exited")?;
    let selection = selection.clone();
    let modules = workshop.modules(pid, &selection)?;
    workshop.announce(resident, &modules);
    if !modules.iter().any(|it| workshop.lacks(resident, &memory, it)) {
        return Ok(());
    }
    as_tracer(pid, || {
        let mut stopped = Stopped::new(pid)?;
        inject::check_process(&stopped, workshop.reads_heap)?;
        // Until the stop it may have run an exec, or unloaded a library.
        let (resident, ..) = workshop.family_of(pid).context("it runs another program")?;
        let modules = workshop.modules(pid, &selection)?;
        workshop.patch(&mut stopped, resident, modules)
    })
}

/// How we reach the file that a thread means by a path.
fn program_path(tid: u32, path: &Path) -> PathBuf {
    match path
        .strip_prefix("/proc/self")
        .map(|it| ("", it))
        .or(path.strip_prefix("/").map(|it| ("root", it)))
    {
        Ok((start, rest)) => Path::new(&format!("/proc/{tid}/{start}")).join(rest),
        Err(_) => Path::new(&format!("/proc/{tid}/cwd")).join(path),
    }
}

fn described(pid: u32) -> String {
    let name = proc::stat(pid).map(|stat| String::from_utf8_lossy(&stat.name).into_owned());
    format!("{} (pid {pid})", name.unwrap_or("A process".into()))
}
