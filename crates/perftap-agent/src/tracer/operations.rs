//! The tracer's operations on a process. Only one thread works on a process at a time.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perftap_capture::ptrace::{self, ProcPoller};
use perftap_proc as proc;
use perftap_sys::clock;
use perftap_sys::log::LogError;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;
use tracing::debug;

use super::drain::{AgentRequest, Drain};
use super::patcher::{Patcher, UnpatchStatus};
use super::site_table::SiteTable;
use crate::inject::{self, Agent, PendingExec, StoppedProcess, on_tracer_thread};
use crate::layout::{HOOK_ASSEMBLY, HOOK_EXEC, HOOK_FORKED};
use crate::trace::Selection;

/// How long we watch a thread that has announced an exec.
const MAX_EXEC_WAIT: Duration = Duration::from_secs(10);

pub(super) struct TracerState {
    pub selection: Selection,
    pub poller: ProcPoller,
    pub drain: Arc<Mutex<Drain>>,
    pub site_table: Arc<Mutex<SiteTable>>,
    pub patcher: Mutex<Patcher>,
    /// The processes that one of our threads is working on, and whether that work is cancelled.
    pub busy: Mutex<FxHashMap<u32, bool>>,
    pub freed: Condvar,
    /// The processes to follow, and when each last ran an exec that we watched.
    pub followed: Mutex<FxHashMap<u32, u64>>,
    /// Why processes have kept their patches.
    pub failures: Mutex<FxHashMap<u32, anyhow::Error>>,
    pub is_closing: AtomicBool,
}

/// An exclusive lock on a process, released on drop.
pub(super) struct ProcessGuard(pub Arc<TracerState>, u32);

impl Drop for ProcessGuard {
    fn drop(&mut self) {
        lock(&self.0.busy).remove(&self.1);
        self.0.freed.notify_all();
    }
}

impl TracerState {
    pub fn run(self: Arc<Self>) {
        let mut idle_since = Instant::now();
        while !self.is_closing.load(Relaxed) {
            let mut drain = lock(&self.drain);
            let (requests, waiting) = (drain.poll_requests(), drain.waiting());
            let is_busy = !drain.is_full() && drain.read();
            if is_busy || !requests.is_empty() || drain.waiting() > waiting {
                idle_since = Instant::now();
            }
            let threads = std::mem::take(&mut drain.new_threads);
            drop(drain);
            threads.into_iter().for_each(|(pid, tid)| self.poller.note_thread(pid, tid));
            for it in requests {
                let (tracer, shared, request) = (self.clone(), it.shared.clone(), it.request);
                if thread::Builder::new().spawn(move || tracer.serve(it)).is_err() {
                    shared.answer(&request);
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

    pub fn claim(self: &Arc<Self>, pid: u32, is_urgent: bool) -> ProcessGuard {
        let mut busy = lock(&self.busy);
        while let Some(is_cancelled) = busy.get_mut(&pid) {
            *is_cancelled |= is_urgent;
            busy = self.freed.wait(busy).unwrap_or_else(PoisonError::into_inner);
        }
        busy.insert(pid, false);
        ProcessGuard(self.clone(), pid)
    }

    pub fn attach(&self, pid: u32, selection: &Selection, is_paused: bool) -> Result<()> {
        let mut patcher = lock(&self.patcher);
        ensure!(!self.is_closing.load(Relaxed), "the session is ending");
        if let Some((agent, ..)) = patcher.fork_group_of(pid)? {
            let mut drain = lock(&self.drain);
            let fork_group = drain.fork_groups.get_mut(&agent.inode).context("it has exited")?;
            fork_group.members.entry(pid).or_insert_with(clock::now);
            drop(drain);
            return patch_new_modules(&mut patcher, pid, true);
        }
        inject::check_stop(pid)?;
        patcher.prepare(pid, selection, false)?;
        let patcher = &mut *patcher;
        on_tracer_thread(pid, || {
            patcher.install(&mut StoppedProcess::new(pid)?, selection, is_paused)
        })
    }

    /// Restores a process whose agent has been disabled since `time`.
    pub fn detach(self: &Arc<Self>, pid: u32, time: u64) {
        let claim = self.claim(pid, true);
        lock(&self.followed).remove(&pid);
        let (disabled, mut children) = (self.disable_or_explain(pid), Vec::new());
        let may_have_agent = !matches!(disabled, Ok(None));
        let restored = disabled
            .and_then(|agent| agent.map_or(Ok(()), |it| self.restore(pid, it, &mut children)));
        let has_exited = has_exited(pid);
        if let (Err(error), false) = (restored, has_exited) {
            let failure = error.context(format!(
                "{} keeps its probes, which now record nothing",
                describe_process(pid)
            ));
            lock(&self.failures).insert(pid, failure);
        }
        drop(claim);
        // The session may not have handled their fork events yet.
        children.retain(|child| {
            !lock(&self.followed).contains_key(child) && disable_for_detach(*child)
        });
        children.into_iter().for_each(|child| self.detach(child, time));
        let mut drain = lock(&self.drain);
        if may_have_agent {
            drain.end_open_calls(pid, time);
        }
        drain.leave(pid, u64::MAX);
        if let Some(sampling) = drain.sampling.as_mut().filter(|_| has_exited) {
            sampling.launched.remove(&pid);
        }
    }

    /// Like [`disable`]. A denial is an error only if the process still has our agent, and so not
    /// after the exec of a setuid program.
    fn disable_or_explain(&self, pid: u32) -> Result<Option<Agent>> {
        match disable(pid) {
            Err(error) if inject::is_denial(&error) => {
                let drain = lock(&self.drain);
                drain.fork_groups.values().for_each(|it| it.disable_in_uninspectable(pid));
                ensure!(
                    !drain.fork_groups.values().any(|it| it.has_agent_in_uninspectable(pid)),
                    "this user may no longer debug it, as after a change of user or \
                     `prctl(PR_SET_DUMPABLE, 0)`; to remove them, attach and detach as root with \
                     CAP_SYS_PTRACE"
                );
                Ok(None)
            }
            result => result,
        }
    }

    /// Also stores the process's children, as of the stop, in `children`.
    fn restore(&self, pid: u32, agent: Agent, children: &mut Vec<u32>) -> Result<()> {
        // A thread leaves our code as soon as it gets a CPU.
        let (mut pauses, mut may_run_syscalls) = ([2, 15, 40].into_iter(), true);
        loop {
            let pause = pauses.next();
            let restored = on_tracer_thread(pid, || {
                let mut patcher = lock(&self.patcher);
                let mut stopped = StoppedProcess::for_detach(pid)?;
                *children = proc::children(pid);
                // It may have run an exec meanwhile.
                match Agent::of(stopped.tid())? {
                    Some((it, _)) if it.inode == agent.inode => {
                        patcher.restore(&mut stopped, agent, pause.is_none(), may_run_syscalls)
                    }
                    _ => Ok(UnpatchStatus::Fully),
                }
            });
            match restored {
                // Retry without remote system calls, which need a thread that gets to run.
                Err(_) if may_run_syscalls => may_run_syscalls = false,
                Err(error) => return Err(error),
                Ok(UnpatchStatus::Fully) => break,
                Ok(UnpatchStatus::Partly) => {
                    thread::sleep(Duration::from_millis(pause.unwrap_or(0)))
                }
                Ok(UnpatchStatus::ExceptUnwinder) => {
                    lock(&self.drain).notices.push(format!(
                        "{} keeps two patches in its C library, without which an exception could \
                         not leave the `operator new` that one of its threads was in.",
                        describe_process(pid)
                    ));
                    break;
                }
            }
        }
        Ok(())
    }

    fn serve(
        self: Arc<Self>,
        AgentRequest { shared, request, pid, tid, fork_group }: AgentRequest,
    ) {
        // The ids come from the target, so check that this process maps the same shared memory.
        // Do not lock the patcher here: it may be waiting for the parent of this `vfork`.
        let agent = Agent::inspect(pid).unwrap_or_else(|error| {
            self.report_failure(pid, "may run code that is not traced", Err(error));
            None
        });
        let memory = agent.filter(|it| it.0.inode == shared.inode()).map(|it| it.1);
        let memory = memory.filter(|_| proc::thread_stat(pid, tid).is_some());
        memory.iter().for_each(|_| self.poller.scan_process(pid, &fork_group));
        let memory = memory.filter(|_| request.id.hook() != HOOK_FORKED);
        let _claim = memory.is_some().then(|| self.claim(pid, false));
        match memory {
            Some(memory) if request.id.hook() == HOOK_EXEC => {
                let path = memory.read_some(request.argument, libc::PATH_MAX as usize);
                let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
                let program = proc::paths::resolve(tid, Path::new(OsStr::from_bytes(path)));
                // A search along PATH tries many that do not exist.
                if program.exists() && !ptrace::is_privileged(&program) {
                    let pending_exec = PendingExec { pid, tid, retries_exec: false };
                    // If this fails, `attach_after_exec` attaches later.
                    self.follow_exec(
                        pending_exec,
                        || shared.answer(&request),
                        Some(Instant::now() + MAX_EXEC_WAIT),
                    )
                    .ok_or_log(|error| debug!(pid, "cannot follow an exec: {error}"));
                }
            }
            Some(_) if request.id.hook() == HOOK_ASSEMBLY => {
                let answered = lock(&self.patcher).answer_profiler(pid, request.argument);
                self.report_failure(pid, "has an assembly that is not traced", answered);
            }
            Some(_) => {
                let patched = patch_new_modules(&mut lock(&self.patcher), pid, false);
                self.report_failure(pid, "has a library that is not traced", patched);
            }
            None => {}
        }
        shared.answer(&request);
    }

    pub fn follow_exec(
        &self,
        pending_exec: PendingExec,
        release: impl FnOnce() -> bool + Send,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let pid = pending_exec.pid;
        let is_cancelled = || {
            lock(&self.busy).get(&pid) == Some(&true)
                || deadline.is_some_and(|it| Instant::now() > it)
        };
        on_tracer_thread(pid, || {
            if let Some(mut stopped) = inject::await_exec(pending_exec, release, is_cancelled)? {
                lock(&self.followed).insert(pid, clock::now());
                // Go's runtime reports its own heap.
                let records_heap = lock(&self.drain).sampling.is_some();
                if !(records_heap && proc::files::is_go_program(&proc::paths::exe(pid))) {
                    let installed =
                        lock(&self.patcher).install(&mut stopped, &self.selection, false);
                    self.report_failure(pid, "is not traced", installed);
                }
                self.poller.scan_process(pid, &[]);
            }
            Ok(())
        })
    }

    /// Attaches after an exec that did not pass through the C library's `execve`.
    pub fn attach_after_exec(self: Arc<Self>, pid: u32, exec_time: u64) {
        let _claim = self.claim(pid, false);
        let was_missed = lock(&self.followed).get(&pid).is_some_and(|&time| time < exec_time);
        if was_missed && !lock(&self.drain).has(pid) {
            let attached = self.attach(pid, &self.selection, false);
            // These notices omit the pid, so that many identical ones are shown once.
            let notice = match (attached, proc::stat(pid).filter(|it| !it.has_exited())) {
                (Ok(()), Some(stat)) => format!(
                    "The first calls of {} are missing: its exec was not announced.",
                    String::from_utf8_lossy(&stat.name)
                ),
                (Err(error), Some(_)) => {
                    format!("{} is not traced: {error:#}.", describe_process(pid))
                }
                (_, None) => "A short program is missing: its exec was not announced.".into(),
            };
            lock(&self.drain).notices.push(notice);
        }
    }

    /// Adds a notice for a failure, unless the process has exited.
    pub fn report_failure(&self, pid: u32, consequence: &str, result: Result<()>) {
        if let (Err(error), false) = (result, has_exited(pid)) {
            lock(&self.drain)
                .notices
                .push(format!("{} {consequence}: {error:#}.", describe_process(pid)));
        }
    }
}

/// Disables a process's agent, if it is one of ours, and returns it. This takes no lock.
fn disable(pid: u32) -> Result<Option<Agent>> {
    let Some((agent, memory)) = Agent::inspect(pid)? else { return Ok(None) };
    // A `vfork` child shares its code with its parent, whose other threads are running.
    let is_active = agent.is_ours(&memory)
        && !agent.is_restored(&memory)
        && !agent.is_shared_with_parent(pid, &memory)?;
    Ok((is_active && agent.disable(&memory).is_ok()).then_some(agent))
}

/// Disables a process's agent, and returns whether the process needs a detach. After a failure it
/// does: the detach tries again, and reports the error.
pub(super) fn disable_for_detach(pid: u32) -> bool {
    !matches!(disable(pid), Ok(None))
}

/// `stat` is also unreadable when we are out of descriptors. The second check needs none.
fn has_exited(pid: u32) -> bool {
    proc::stat(pid).map_or_else(|| clock::process_cpu_time(pid).is_none(), |it| it.has_exited())
}

/// The process is stopped only if there is something to patch.
fn patch_new_modules(patcher: &mut Patcher, pid: u32, is_attach: bool) -> Result<()> {
    let (agent, memory, selection) = patcher.fork_group_of(pid)?.context("it has exited")?;
    let (selection, is_disabled) = (selection.clone(), agent.is_disabled(&memory));
    let has_work =
        if is_disabled { is_attach } else { !patcher.prepare(pid, &selection, false)?.is_empty() };
    if !has_work {
        return Ok(());
    }
    // Until the stop it may run an exec, or unload a library, so the plan is checked again then.
    on_tracer_thread(pid, || patcher.update(&mut StoppedProcess::new(pid)?, is_attach))
}

fn describe_process(pid: u32) -> String {
    let name = proc::stat(pid).map(|stat| String::from_utf8_lossy(&stat.name).into_owned());
    format!("{} (pid {pid})", name.unwrap_or("A process".into()))
}
