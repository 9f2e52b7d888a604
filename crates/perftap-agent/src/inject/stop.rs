//! Stops all threads of a process with ptrace, transparently to the program.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use perftap_capture::ptrace;
use perftap_capture::ptrace::restart::{self, Sleep, StoppedThread};
use perftap_proc as proc;
use perftap_proc::targets::frozen_cgroup;
use perftap_sys::ptrace::{Registers, Stop, Tracee};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Memory, PTRACE_DENIED, live_thread};
use crate::arch;

/// The other threads wait this long for one that is stuck in the kernel.
const TIMEOUT: Duration = Duration::from_secs(2);
/// After this long, a detach continues without such a thread.
const DETACH_TIMEOUT: Duration = Duration::from_millis(50);

/// Runs `work` on a dedicated tracer thread. When that thread exits, the kernel detaches all its
/// remaining tracees, including threads that never stopped and those that have died.
pub(crate) fn on_tracer_thread<T: Send>(
    pid: u32,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let _guard = perftap_sys::tracer::SuspensionGuard::acquire();
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let tracer = thread::Builder::new().spawn_scoped(scope, move || {
            perftap_sys::tracer::request_short_time_slice();
            sender.send(work()).ok()
        })?;
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(result) => {
                    return tracer
                        .join()
                        .map_or(Err(anyhow!("the tracing thread has failed")), |_| result);
                }
                Err(RecvTimeoutError::Disconnected) => bail!("the tracing thread has failed"),
                Err(RecvTimeoutError::Timeout) => ptrace::reap_zombie_threads(pid),
            }
        }
    })
}

pub(super) struct Thread {
    pub tracee: Tracee,
    /// Its original registers, which are restored after each remote system call.
    pub registers: Registers,
    /// The latest time at which its interrupted system call can have started to block.
    waiting_since: Instant,
}

/// A process whose threads are all stopped or blocked in the kernel. Dropping this resumes them.
pub(crate) struct StoppedProcess {
    pub pid: u32,
    pub memory: Memory,
    /// Those that are in a ptrace stop.
    pub(super) threads: Vec<Thread>,
    /// Those that are in the kernel, and will stop before they leave it.
    blocked: Vec<Tracee>,
    /// Whether the first of `threads` can run remote system calls.
    pub(super) can_run_syscalls: bool,
    /// Where the code for remote system calls lies, once that is known.
    pub(super) remote_syscall: Option<u64>,
}

impl StoppedProcess {
    /// Call it within [`on_tracer_thread`].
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
    pub(super) fn at_exec(tracee: Tracee, registers: Registers) -> Result<Self> {
        let mut stopped = Self::empty(tracee.0, tracee.0)?;
        stopped.threads.push(Thread { tracee, registers, waiting_since: Instant::now() });
        Ok(stopped)
    }

    fn empty(pid: u32, tid: u32) -> Result<Self> {
        let (memory, (threads, blocked)) = (open_memory(tid)?, Default::default());
        Ok(Self { pid, memory, threads, blocked, can_run_syscalls: true, remote_syscall: None })
    }

    fn stop_all(pid: u32, hold: impl Sized, may_stay_blocked: bool) -> Result<Self> {
        let mut hold = Some(hold);
        let mut stopped = Self::empty(pid, live_thread(pid)?)?;
        let (mut seen, mut sleeps, mut start) = (FxHashSet::default(), None, None);
        loop {
            let mut new: Vec<u32> =
                proc::tasks(pid).into_iter().filter(|&it| seen.insert(it)).collect();
            // Listing `/proc/PID/task` can miss threads while others exit, but the thread count is
            // exact.
            let listed =
                || proc::stat(pid).is_none_or(|it| it.threads as usize <= proc::tasks(pid).len());
            if new.is_empty()
                && (listed() || start.is_some_and(|it: Instant| it.elapsed() > TIMEOUT))
            {
                break;
            }
            // A kernel worker runs none of the program's code, and a stop would cut its I/O short.
            new.retain(|&tid| proc::thread_stat(pid, tid).is_some_and(|it| !it.is_kernel_worker));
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
        poll_until(|| {
            pending.retain(|&tracee| {
                match poll_stop(tracee) {
                    Ok(None) => return true,
                    Ok(Some((mut registers, is_ours))) => {
                        if is_ours
                            && arch::syscall_exit(&registers)
                                .is_some_and(|(number, result)| number >= 0 && result >= 0)
                        {
                            let maps =
                                maps.get_or_insert_with(|| proc::maps(pid).unwrap_or_default());
                            continue_partial_io(tracee, &mut registers, &self.memory, maps);
                        }
                        self.threads.push(Thread {
                            tracee,
                            registers,
                            waiting_since: Instant::now(),
                        });
                    }
                    Err(_) if has_exited(pid, tracee.0) => {}
                    Err(error) => failure = Some(error),
                }
                false
            });
            if may_stay_blocked && start.elapsed() > DETACH_TIMEOUT {
                self.blocked
                    .extend(pending.extract_if(.., |it| is_blocked(pid, it.0, &self.memory)));
            }
            pending
                .first()
                .map_or(Ok(Some(())), |&it| check_deadline(it, start.elapsed() > TIMEOUT))
        })?;
        failure.map_or(Ok(()), Err)
    }

    fn set_wait_starts(&mut self, sleeps: FxHashMap<u32, Sleep>) {
        for thread in &mut self.threads {
            let start = sleeps.get(&thread.tracee.0).and_then(Sleep::start_if_interrupted);
            thread.waiting_since = start.unwrap_or(thread.waiting_since);
        }
    }

    /// The tid of one of its threads, for reading `/proc`.
    pub fn tid(&self) -> u32 {
        self.threads.first().map_or_else(|| self.blocked[0].0, |it| it.tracee.0)
    }

    /// Whether it has run none of its program yet.
    pub fn is_at_exec(&self) -> bool {
        let [Thread { registers, .. }] = &self.threads[..] else { return false };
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
        for (index, &Thread { tracee, registers, waiting_since }) in self.threads.iter().enumerate()
        {
            if !is_lost(index) && arch::will_restart_syscall(&registers) {
                let maps = maps.get_or_insert_with(|| proc::maps(self.pid).unwrap_or_default());
                let thread = StoppedThread { tid: tracee.0, memory: &self.memory, maps };
                let shortened = thread.shorten_timeout(&registers, waiting_since.elapsed());
                shortened.map(|it| tracee.set_registers(&it));
            }
            tracee.detach().ok();
        }
        // Any of these that has stopped meanwhile may have a system call to restart.
        self.blocked.iter().for_each(|&it| drop(poll_stop(it).and_then(|_| Ok(it.detach()?))));
    }
}

fn interrupt_all(pid: u32, tids: &[u32]) -> (Vec<Tracee>, Option<anyhow::Error>) {
    let mut interrupted = Vec::new();
    for &tid in tids {
        match Tracee::seize(tid).and_then(|it| it.interrupt().map(|()| it)) {
            Ok(tracee) => interrupted.push(tracee),
            Err(_) if has_exited(pid, tid) => {}
            Err(error) => return (interrupted, Some(seize_error(tid, error))),
        }
    }
    (interrupted, None)
}

/// If the stop caused a short read or write, makes the thread transfer the rest when it resumes.
fn continue_partial_io(
    tracee: Tracee,
    registers: &mut Registers,
    memory: &Memory,
    maps: &[proc::MapsEntry],
) {
    let own = *registers;
    let set_registers = |new: &Registers| _ = tracee.set_registers(new).map(|()| *registers = *new);
    StoppedThread { tid: tracee.0, memory, maps }.continue_partial_call(&own, set_registers).ok();
}

/// Whether an interrupted thread is frozen or in uninterruptible sleep. A wait in `vfork` does not
/// count, since the child is running the same code meanwhile.
fn is_blocked(pid: u32, tid: u32, memory: &Memory) -> bool {
    let clone_flags = || {
        let call = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
        let (number, arguments) = call.split_once(" 0x")?;
        let first = u64::from_str_radix(arguments.split(' ').next()?, 16).ok()?;
        match number.parse().ok()? {
            libc::SYS_vfork => Some(libc::CLONE_VFORK as u64),
            libc::SYS_clone => Some(first),
            libc::SYS_clone3 => memory.word(first),
            _ => None,
        }
    };
    proc::thread_stat(pid, tid).is_some_and(|it| it.state == b'D')
        && clone_flags().is_none_or(|it| it & libc::CLONE_VFORK as u64 == 0)
}

/// Waits for an interrupted thread to stop, and returns its registers.
pub(super) fn wait_for_stop(tracee: Tracee, deadline: Instant) -> Result<Registers> {
    poll_until(|| match poll_stop(tracee)? {
        None => check_deadline(tracee, Instant::now() > deadline),
        Some((registers, _)) => Ok(Some(registers)),
    })
}

/// Returns the registers, and whether the stop is ours rather than a group-stop. A signal that
/// arrives first is delivered, and the thread stops at its handler's first instruction.
fn poll_stop(tracee: Tracee) -> Result<Option<(Registers, bool)>> {
    let Some(stop) = tracee.poll().context("it has exited")? else { return Ok(None) };
    let mut registers = tracee.registers()?;
    // After a group-stop, the program would have seen EINTR without us too.
    if stop != Stop::Group && restart::restart_after_eintr(&mut registers) {
        tracee.set_registers(&registers)?;
    }
    let signal = match stop {
        Stop::Interrupted | Stop::Group => return Ok(Some((registers, stop != Stop::Group))),
        Stop::Signal(signal) => signal,
        Stop::Syscall | Stop::Exec => 0,
    };
    tracee.interrupt()?;
    tracee.resume(signal)?;
    Ok(None)
}

pub(super) fn next_stop(tracee: Tracee, has_timed_out: impl Fn() -> bool) -> Result<Stop> {
    poll_until(|| match tracee.poll().context("it has exited")? {
        None => check_deadline(tracee, has_timed_out()),
        stop => Ok(stop),
    })
}

/// Tries until there is a result.
pub(super) fn poll_until<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut pause = Duration::from_micros(1);
    loop {
        if let Some(result) = attempt()? {
            return Ok(result);
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(1));
    }
}

/// Returns `Ok(None)` to keep polling, or an error once the deadline has passed.
pub(super) fn check_deadline<T>(tracee: Tracee, is_late: bool) -> Result<Option<T>> {
    ensure!(!is_late, "its thread {} is stuck in the kernel; try again later", tracee.0);
    Ok(None)
}

fn open_memory(tid: u32) -> Result<Memory> {
    Memory::open(tid).context(PTRACE_DENIED)
}

pub(super) fn seize_error(tid: u32, error: io::Error) -> anyhow::Error {
    match proc::status_field(tid, "TracerPid").filter(|tracer| tracer != "0") {
        Some(tracer) => anyhow!("pid {tracer} is debugging it; detach that first"),
        None => anyhow!(error).context(PTRACE_DENIED),
    }
}

fn has_exited(pid: u32, tid: u32) -> bool {
    proc::thread_stat(pid, tid).is_none_or(|stat| matches!(stat.state, b'Z' | b'X'))
}
