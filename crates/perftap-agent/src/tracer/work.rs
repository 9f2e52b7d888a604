//! What the tracer's threads do to a process, one thread at a time.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perftap_collect::proc;
use perftap_collect::ptrace::{self, lookout};
use perftap_sys::clock;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;

use super::drain::{Drain, Errand};
use super::workshop::{Findings, Workshop};
use crate::inject::{self, Awaited, Resident, Stopped, as_tracer};
use crate::layout::{HOOK_EXEC, HOOK_FORKED};
use crate::trace::Selection;

/// How long we watch a thread that has announced an exec.
const LONGEST_EXEC: Duration = Duration::from_secs(10);

pub(super) struct Shared {
    pub selection: Selection,
    pub drain: Arc<Mutex<Drain>>,
    pub findings: Arc<Mutex<Findings>>,
    pub workshop: Mutex<Workshop>,
    /// The processes that a thread of ours is at work on, and whether it has been asked to give up.
    pub busy: Mutex<FxHashMap<u32, bool>>,
    pub freed: Condvar,
    /// The processes to follow, and when each last ran an exec that we watched.
    pub followed: Mutex<FxHashMap<u32, u64>>,
    pub is_closing: AtomicBool,
}

/// The sole right to work on a process.
pub(super) struct Claim(pub Arc<Shared>, u32);

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.0.busy).remove(&self.1);
        self.0.freed.notify_all();
    }
}

impl Shared {
    pub fn run(self: Arc<Self>) {
        let mut idle_since = Instant::now();
        while !self.is_closing.load(Relaxed) {
            let mut drain = lock(&self.drain);
            let (errands, waiting) = (drain.listen(), drain.waiting());
            let is_busy = !drain.is_full() && drain.read();
            if !errands.is_empty() || drain.waiting() > waiting {
                idle_since = Instant::now();
            }
            let threads = std::mem::take(&mut drain.new_threads);
            drop(drain);
            threads.into_iter().for_each(|(pid, tid)| lookout::note_thread(pid, tid));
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

    pub fn claim(self: &Arc<Self>, pid: u32, is_urgent: bool) -> Claim {
        let mut busy = lock(&self.busy);
        while let Some(is_cancelled) = busy.get_mut(&pid) {
            *is_cancelled |= is_urgent;
            busy = self.freed.wait(busy).unwrap_or_else(PoisonError::into_inner);
        }
        busy.insert(pid, false);
        Claim(self.clone(), pid)
    }

    pub fn attach(&self, pid: u32, selection: &Selection, is_mute: bool) -> Result<()> {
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
        as_tracer(pid, || workshop.install(&mut Stopped::new(pid)?, selection, is_mute))
    }

    pub fn detach(self: &Arc<Self>, pid: u32) {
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
        let has_exited = proc::stat(pid).is_none_or(|it| it.has_exited());
        let mut drain = lock(&self.drain);
        drain.leave(pid, u64::MAX);
        if let Some(pace) = drain.pace.as_mut().filter(|_| has_exited) {
            pace.launched.remove(&pid);
        }
    }

    fn serve(self: Arc<Self>, Errand { arena, request, pid, tid, kin }: Errand) {
        // The ids are the target's word, so they count only if that process has this very arena.
        // The workshop must not be needed here: it may be waiting for the parent of this `vfork`.
        let memory = Resident::of(pid).filter(|it| it.0.inode == arena.inode()).map(|it| it.1);
        let memory = memory.filter(|_| proc::thread_stat(pid, tid).is_some());
        memory.iter().for_each(|_| lookout::look_at(pid, &kin));
        let memory = memory.filter(|_| request.hook() != HOOK_FORKED);
        let _claim = memory.is_some().then(|| self.claim(pid, false));
        match memory {
            Some(memory) if request.hook() == HOOK_EXEC => {
                let path = memory.read_some(request.argument, libc::PATH_MAX as usize);
                let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
                let program = program_path(tid, Path::new(OsStr::from_bytes(path)));
                // A search along PATH tries many that do not exist.
                if program.exists() && !ptrace::is_privileged(&program) {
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

    pub fn follow_exec(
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
                let installed = lock(&self.workshop).install(&mut stopped, &self.selection, false);
                self.complain(pid, "is not traced", installed);
                lookout::look_at(pid, &[]);
            }
            Ok(())
        })
    }

    /// Attaches after an exec that did not pass through the C library's `execve`.
    pub fn catch_up_with(self: Arc<Self>, pid: u32, exec_time: u64) {
        let _claim = self.claim(pid, false);
        let was_missed = lock(&self.followed).get(&pid).is_some_and(|&time| time < exec_time);
        if was_missed && !lock(&self.drain).has(pid) {
            let attached = self.attach(pid, &self.selection, false);
            // With no pid in them, a storm of these says each thing once.
            let notice = match (attached, proc::stat(pid).filter(|it| !it.has_exited())) {
                (Ok(()), Some(stat)) => format!(
                    "The first calls of {} are missing: its exec was not announced.",
                    String::from_utf8_lossy(&stat.name)
                ),
                (Err(error), Some(_)) => format!("{} is not traced: {error:#}.", described(pid)),
                (_, None) => "A short program is missing: its exec was not announced.".into(),
            };
            lock(&self.drain).notices.push(notice);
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
