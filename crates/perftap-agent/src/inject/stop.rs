//! Stops every thread of a process, without its noticing.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use perftap_collect::ptrace::restart::{self, StoppedThread};
use perftap_collect::{proc, ptrace};
use perftap_sys::ptrace::{Registers, Stop, Tracee};
use rustc_hash::FxHashSet;

use super::Memory;

pub(crate) const NO_RIGHTS: &str = "this account may not debug it, which tracing needs; use `sudo`, \
                                    or start the program with `perftap record --mode trace -- CMD`";

/// The other threads wait this long for one that is stuck in the kernel.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Does some work on a process from a thread of its own. When that ends, the kernel releases
/// whatever it still traces: also threads that never stopped, and those that have died.
pub(crate) fn as_tracer<T: Send>(pid: u32, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn_scoped(scope, move || sender.send(work()).ok())?;
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Disconnected) => bail!("the tracing thread has failed"),
                Err(RecvTimeoutError::Timeout) => ptrace::untangle(pid),
            }
        }
    })
}

pub(super) struct Thread {
    pub tracee: Tracee,
    /// Its own registers, which it has whenever it is not on an errand.
    pub registers: Registers,
}

/// A process none of whose threads runs. Dropping this lets them go on.
pub(crate) struct Stopped {
    pub pid: u32,
    pub memory: Memory,
    pub(super) threads: Vec<Thread>,
    /// Where the code for errands lies, once that is known.
    pub(super) errand: Option<u64>,
}

impl Stopped {
    /// Call it within [`as_tracer`].
    pub fn new(pid: u32) -> Result<Self> {
        Self::once_released(pid, ())
    }

    /// Likewise, for a process that waits in the kernel until `hold` is dropped.
    pub fn once_released(pid: u32, hold: impl Sized) -> Result<Self> {
        let mut hold = Some(hold);
        let live = proc::live_thread(pid).context("it has exited")?;
        let mut stopped =
            Self { pid, memory: open_memory(live)?, threads: Vec::new(), errand: None };
        let (mut seen, deadline) = (FxHashSet::default(), Instant::now() + LONGEST_WAIT);
        loop {
            let (mut pending, mut failure) = (Vec::new(), None);
            let new: Vec<u32> =
                proc::tasks(pid).into_iter().filter(|&it| seen.insert(it)).collect();
            // A listing can miss threads while others end, but the kernel's count does not.
            let listed =
                || proc::stat(pid).is_none_or(|it| it.threads as usize <= proc::tasks(pid).len());
            if new.is_empty() && (listed() || Instant::now() > deadline) {
                break;
            }
            for tid in new {
                match Tracee::seize(tid).and_then(|it| it.interrupt().map(|()| it)) {
                    Ok(tracee) => pending.push(tracee),
                    Err(_) if has_ended(pid, tid) => {}
                    Err(error) => {
                        failure = Some(refusal(tid, error));
                        break;
                    }
                }
            }
            drop(hold.take());
            // In the order in which they stop: if we die before a broken wait is mended, it fails.
            let settled = patiently(|| {
                pending.retain(|&tracee| {
                    match try_to_settle(tracee) {
                        Ok(None) => return true,
                        Ok(Some(thread)) => stopped.threads.push(thread),
                        Err(_) if has_ended(pid, tracee.0) => {}
                        Err(error) => failure = Some(error),
                    }
                    false
                });
                pending.first().map_or(Ok(Some(())), |&it| in_time(it, Instant::now() > deadline))
            });
            settled?;
            failure.map_or(Ok(()), Err)?;
        }
        ensure!(!stopped.threads.is_empty(), "it has exited");
        // It may have run an exec meanwhile.
        stopped.memory = open_memory(stopped.tid())?;
        stopped.finish_transfers();
        Ok(stopped)
    }

    /// Has the threads whose reads and writes were cut short by the stop move the rest afterwards.
    fn finish_transfers(&mut self) {
        let maps = proc::maps(self.tid());
        for Thread { tracee, registers } in &mut self.threads {
            let thread = StoppedThread { tid: tracee.0, memory: &self.memory, maps: &maps };
            let own = *registers;
            let set_registers = |new: &Registers| {
                if tracee.set_registers(new).is_ok() {
                    *registers = *new;
                }
            };
            thread.continue_partial_call(&own, set_registers).ok();
        }
    }

    /// One of its threads, under which `/proc` describes it.
    pub fn tid(&self) -> u32 {
        self.threads[0].tracee.0
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.threads.iter().for_each(|thread| drop(thread.tracee.detach()));
    }
}

/// Waits for an interrupted thread to stop.
pub(super) fn settle(tracee: Tracee, deadline: Instant) -> Result<Thread> {
    patiently(|| match try_to_settle(tracee)? {
        None => in_time(tracee, Instant::now() > deadline),
        thread => Ok(thread),
    })
}

/// A signal that comes before the stop is delivered as far as the first instruction of its handler.
fn try_to_settle(tracee: Tracee) -> Result<Option<Thread>> {
    let Some(stop) = tracee.poll().context("it has exited")? else { return Ok(None) };
    let mut registers = tracee.registers()?;
    // After a stop of its own, the program would have seen the interruption without us.
    if stop != Stop::Group && restart::restart_after_eintr(&mut registers) {
        tracee.set_registers(&registers)?;
    }
    let signal = match stop {
        Stop::Interrupted | Stop::Group => return Ok(Some(Thread { tracee, registers })),
        Stop::Signal(signal) => signal,
        Stop::Syscall | Stop::Exec => 0,
    };
    tracee.interrupt()?;
    tracee.resume(signal)?;
    Ok(None)
}

pub(super) fn next_stop(tracee: Tracee, is_hopeless: impl Fn() -> bool) -> Result<Stop> {
    patiently(|| match tracee.poll().context("it has exited")? {
        None => in_time(tracee, is_hopeless()),
        stop => Ok(stop),
    })
}

/// Tries until there is a result.
fn patiently<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut pause = Duration::from_micros(1);
    loop {
        if let Some(result) = attempt()? {
            return Ok(result);
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(1));
    }
}

/// No result yet, unless it is too late for one.
fn in_time<T>(tracee: Tracee, is_late: bool) -> Result<Option<T>> {
    ensure!(!is_late, "its thread {} is stuck in the kernel; try again later", tracee.0);
    Ok(None)
}

pub(super) fn open_memory(tid: u32) -> Result<Memory> {
    Memory::open(tid).context(NO_RIGHTS)
}

pub(super) fn refusal(tid: u32, error: io::Error) -> anyhow::Error {
    match proc::status_field(tid, "TracerPid").filter(|tracer| tracer != "0") {
        Some(tracer) => anyhow!("pid {tracer} is debugging it; detach that first"),
        None => anyhow!(error).context(NO_RIGHTS),
    }
}

fn has_ended(pid: u32, tid: u32) -> bool {
    proc::thread_stat(pid, tid).is_none_or(|stat| matches!(stat.state, b'Z' | b'X'))
}
