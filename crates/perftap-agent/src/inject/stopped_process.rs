//! Stops all threads of a process with ptrace, transparently to the program.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use perftap_capture::ptrace::stop::{self, OnSignal, Progress, Sleep, StoppedThread};
use perftap_proc as proc;
use perftap_proc::MapsEntry;
use perftap_proc::targets::frozen_cgroup;
use perftap_sys::ptrace::Tracee;
use rustc_hash::{FxHashMap, FxHashSet};

use super::denial::{read_error, seize_error};
use super::{Memory, PTRACE_DENIED, live_thread, read_maps};
use crate::arch;

/// The other threads wait this long for one that is stuck in the kernel.
const TIMEOUT: Duration = Duration::from_secs(2);
/// After this long, a detach continues without such a thread.
const DETACH_TIMEOUT: Duration = Duration::from_millis(50);

/// A process whose threads are all stopped or blocked in the kernel. Dropping this resumes them.
pub(crate) struct StoppedProcess {
    pub pid: u32,
    pub memory: Memory,
    /// The notice for a system call that the stop has interrupted and that could not be restarted,
    /// as the rest of a sentence that begins with "Pid N".
    pub side_effect: Option<&'static str>,
    /// Used to repair interrupted system calls if the mappings cannot be read during the stop, when
    /// it is too late to refuse.
    maps_before_stop: Vec<MapsEntry>,
    /// Those that are in a ptrace stop.
    pub(super) threads: Vec<StoppedThread>,
    /// For each of those, the latest time at which its interrupted system call can have started to
    /// block.
    waiting_since: Vec<Instant>,
    /// Those that are in the kernel, and will stop before they leave it.
    blocked: Vec<Tracee>,
    /// Whether the first of `threads` can run remote system calls.
    pub(super) can_run_syscalls: bool,
    /// Where the code for remote system calls lies, once that is known.
    pub(super) remote_syscall: Option<u64>,
}

impl StoppedProcess {
    /// Call it within [`stop::on_tracer_thread`].
    pub fn new(pid: u32) -> Result<Self> {
        Self::once_released(pid, ())
    }

    /// Likewise, for a process that waits in the kernel until `hold` is dropped.
    pub fn once_released(pid: u32, hold: impl Sized) -> Result<Self> {
        Self::stop_all(pid, hold, false)
    }

    /// Likewise, but a thread may stay frozen or in an uninterruptible sleep.
    pub fn for_detach(pid: u32) -> Result<Self> {
        let mut stopped = Self::stop_all(pid, (), true)?;
        stopped.can_run_syscalls &=
            stopped.blocked.is_empty() && frozen_cgroup(stopped.tid()).is_none();
        Ok(stopped)
    }

    /// For a thread that has stopped at the end of its exec, and so is the only one.
    pub(super) fn at_exec(thread: StoppedThread) -> Result<Self> {
        let mut stopped = Self::empty(thread.tracee.0, thread.tracee.0)?;
        stopped.add(thread);
        Ok(stopped)
    }

    fn empty(pid: u32, tid: u32) -> Result<Self> {
        let (memory, (threads, waiting_since, blocked)) = (open_memory(tid)?, Default::default());
        Ok(Self {
            pid,
            memory,
            side_effect: None,
            maps_before_stop: read_maps(pid)?,
            threads,
            waiting_since,
            blocked,
            can_run_syscalls: true,
            remote_syscall: None,
        })
    }

    fn add(&mut self, thread: StoppedThread) {
        self.threads.push(thread);
        self.waiting_since.push(Instant::now());
    }

    fn stop_all(pid: u32, hold: impl Sized, may_stay_blocked: bool) -> Result<Self> {
        let mut hold = Some(hold);
        let mut stopped = Self::empty(pid, live_thread(pid)?)?;
        let (mut seen, mut sleeps, mut start) = (FxHashSet::default(), None, None);
        loop {
            // Listing `/proc/PID/task` can miss threads while others exit. The count is exact. It
            // is read first, so that a thread that exits meanwhile cannot hide a missed one.
            let stat = proc::try_stat(pid).map_err(|error| read_error(pid, "stat", error))?;
            let mut new = proc::try_tasks(pid).map_err(|error| read_error(pid, "task", error))?;
            let is_complete = stat.is_none_or(|it| it.threads as usize <= new.len());
            new.retain(|&it| seen.insert(it));
            if new.is_empty() {
                if is_complete {
                    break;
                }
                let is_late = start.is_some_and(|it: Instant| it.elapsed() > TIMEOUT);
                ensure!(!is_late, "not all of its threads can be listed; try again later");
            }
            let new = without_kernel_workers(pid, new)?;
            sleeps.get_or_insert_with(|| Sleep::of_all(&new));
            let start = *start.get_or_insert_with(Instant::now);
            let (pending, failure) = interrupt_all(pid, &new);
            drop(hold.take());
            let waited = stopped.wait_for(pending, start, may_stay_blocked);
            stopped.set_wait_starts(sleeps.as_mut().map(std::mem::take).unwrap_or_default());
            failure.map_or(waited, Err)?;
        }
        ensure!(stopped.threads.len() + stopped.blocked.len() > 0, "it has exited");
        // It may have run an exec meanwhile.
        stopped.memory = open_memory(stopped.tid())?;
        Ok(stopped)
    }

    /// Handles threads in the order in which they stop: an interrupted system call fails if we die
    /// before arranging its restart.
    fn wait_for(
        &mut self,
        mut pending: Vec<Tracee>,
        start: Instant,
        may_stay_blocked: bool,
    ) -> Result<()> {
        let (pid, mut failure, mut maps) = (self.pid, None, None);
        stop::poll_until(|| {
            pending.retain(|&tracee| {
                match stop::poll(tracee, OnSignal::DeliverNow) {
                    Ok(Progress::Running | Progress::Exec) => return true,
                    Ok(Progress::Stopped(mut thread)) => {
                        if thread.may_have_partial_result() {
                            let maps = maps
                                .get_or_insert_with(|| current_maps(pid, &self.maps_before_stop));
                            let continued = thread.continue_partial_call(&self.memory, maps);
                            self.side_effect = self.side_effect.or(continued.err());
                        }
                        self.add(*thread);
                    }
                    _ if proc::has_thread_exited(pid, tracee.0) => {}
                    Ok(Progress::Gone) => failure = Some(anyhow!("it has exited")),
                    Err(error) => failure = Some(error.into()),
                }
                false
            });
            if may_stay_blocked && start.elapsed() > DETACH_TIMEOUT {
                self.blocked
                    .extend(pending.extract_if(.., |it| is_blocked(pid, it.0, &self.memory)));
            }
            pending
                .first()
                .map_or(Ok(Some(())), |&it| stop::check_deadline(it, start.elapsed() > TIMEOUT))
        })?;
        failure.map_or(Ok(()), Err)
    }

    fn set_wait_starts(&mut self, sleeps: FxHashMap<u32, Sleep>) {
        for (thread, since) in self.threads.iter().zip(&mut self.waiting_since) {
            let start = sleeps.get(&thread.tracee.0).and_then(Sleep::start_if_interrupted);
            *since = start.unwrap_or(*since);
        }
    }

    /// The tid of one of its threads, for reading `/proc`.
    pub fn tid(&self) -> u32 {
        self.threads.first().map_or_else(|| self.blocked[0].0, |it| it.tracee.0)
    }

    /// Whether it has run none of its program yet.
    pub fn is_at_exec(&self) -> bool {
        let [StoppedThread { registers, .. }] = &self.threads[..] else { return false };
        matches!(arch::syscall_exit(registers), Some((libc::SYS_execve | libc::SYS_execveat, 0)))
    }

    /// Whether remote system calls can be made.
    pub fn can_run_syscalls(&self) -> bool {
        self.can_run_syscalls
    }
}

impl Drop for StoppedProcess {
    fn drop(&mut self) {
        let mut maps = None;
        // A thread that did not return from a remote system call no longer has the saved registers.
        let is_lost = |index| index == 0 && !self.can_run_syscalls && self.remote_syscall.is_some();
        for (index, (thread, since)) in self.threads.iter_mut().zip(&self.waiting_since).enumerate()
        {
            if !is_lost(index) && thread.will_restart_syscall() {
                let maps =
                    maps.get_or_insert_with(|| current_maps(self.pid, &self.maps_before_stop));
                thread.shorten_timeout(&self.memory, maps, since.elapsed());
            }
            // It fails unless the thread is still in its stop. The kernel then detaches it when the
            // tracer thread exits.
            thread.detach().ok();
        }
        // Any of these that has stopped meanwhile may have a system call to restart.
        for &tracee in &self.blocked {
            stop::poll(tracee, OnSignal::DeliverNow).and_then(|_| tracee.detach(0)).ok();
        }
    }
}

fn current_maps(pid: u32, fallback: &[MapsEntry]) -> Vec<MapsEntry> {
    proc::maps(pid).unwrap_or_else(|_| fallback.to_vec())
}

/// A kernel worker runs none of the program's code, and a stop would cut its I/O short.
fn without_kernel_workers(pid: u32, tids: Vec<u32>) -> Result<Vec<u32>> {
    let mut kept = Vec::new();
    for tid in tids {
        let stat = proc::try_thread_stat(pid, tid).map_err(|it| read_error(tid, "stat", it))?;
        kept.extend(stat.filter(|it| !it.is_kernel_worker).map(|_| tid));
    }
    Ok(kept)
}

fn interrupt_all(pid: u32, tids: &[u32]) -> (Vec<Tracee>, Option<anyhow::Error>) {
    let mut interrupted = Vec::new();
    for &tid in tids {
        match stop::interrupt(tid) {
            Ok(tracee) => interrupted.push(tracee),
            Err(_) if proc::has_thread_exited(pid, tid) => {}
            Err(error) => return (interrupted, Some(seize_error(tid, error))),
        }
    }
    (interrupted, None)
}

/// Whether an interrupted thread is frozen or in uninterruptible sleep. A wait in `vfork` does not
/// count, since the child is running the same code meanwhile.
fn is_blocked(pid: u32, tid: u32, memory: &Memory) -> bool {
    let clone_flags = |call| match call {
        Some((libc::SYS_vfork, _)) => Some(libc::CLONE_VFORK as u64),
        Some((libc::SYS_clone, flags)) => Some(flags),
        Some((libc::SYS_clone3, arguments)) => memory.word(arguments),
        _ => None,
    };
    proc::thread_stat(pid, tid).is_some_and(|it| it.state == b'D')
        && proc::sched::blocking_syscall(tid)
            .is_ok_and(|call| clone_flags(call).is_none_or(|it| it & libc::CLONE_VFORK as u64 == 0))
}

fn open_memory(tid: u32) -> Result<Memory> {
    Memory::open(tid).context(PTRACE_DENIED)
}
