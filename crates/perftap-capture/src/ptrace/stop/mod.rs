//! Stops a thread with ptrace, and hides the stop from it. The ptrace collector and the agent both
//! use this.
//!
//! [`interrupt`] a thread, then [`poll`] or [`wait`] until it is a [`StoppedThread`]. By then a
//! system call that failed with `EINTR` is set to restart. The other repairs need the process's
//! memory and mappings, so they are methods. If perftap dies at any step, the kernel detaches the
//! thread, and still delivers a signal that it had stopped for.

mod restart;
mod thread;
mod tracer_thread;

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use perftap_sys::ptrace::{Stop, Tracee};
pub use restart::{Sleep, has_io_uring_and_random_device};
pub use thread::StoppedThread;
pub use tracer_thread::on_tracer_thread;
pub(super) use tracer_thread::reap_zombie_threads;

/// What to do with a thread that stops for a signal before it stops for our interrupt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnSignal {
    /// Take that stop instead. The signal is delivered at the detach, so the thread must not be
    /// resumed in any other way.
    DeliverAtDetach,
    /// Deliver the signal. The thread then stops at its handler's first instruction.
    DeliverNow,
}

/// The state of a thread that has been interrupted.
pub enum Progress {
    /// It has yet to stop.
    Running,
    /// It has run an exec, and will stop before the new program's first instruction.
    Exec,
    /// It has stopped.
    Stopped(Box<StoppedThread>),
    /// No tracee has this tid: it has exited, or has taken its leader's tid in an exec.
    Gone,
}

/// Seizes a thread and interrupts it.
pub fn interrupt(tid: u32) -> io::Result<Tracee> {
    let tracee = Tracee::seize(tid)?;
    // This fails if it has taken the leader's tid in an exec, but then it stops for the exec.
    tracee.interrupt().ok();
    Ok(tracee)
}

/// Checks on an interrupted thread without blocking. It fails if the thread is killed meanwhile.
pub fn poll(tracee: Tracee, on_signal: OnSignal) -> io::Result<Progress> {
    let stop = match tracee.poll() {
        Ok(Some(stop)) => stop,
        Ok(None) => return Ok(Progress::Running),
        Err(_) => return Ok(Progress::Gone),
    };
    // The exec has yet to return, and would overwrite any change of the registers.
    if stop == Stop::Exec {
        return stop_again(tracee, 0).map(|()| Progress::Exec);
    }
    let thread = StoppedThread::new(tracee, stop)?;
    let signal = match stop {
        Stop::Signal(signal) if on_signal == OnSignal::DeliverNow => signal,
        Stop::Syscall => 0,
        _ => return Ok(Progress::Stopped(Box::new(thread))),
    };
    stop_again(tracee, signal).map(|()| Progress::Running)
}

/// Resumes a stopped thread, so that it stops again before it runs its own code.
pub fn stop_again(tracee: Tracee, signal: i32) -> io::Result<()> {
    tracee.interrupt()?;
    tracee.resume(signal)
}

/// Waits for an interrupted thread to stop. Signals that come first are delivered.
pub fn wait(tracee: Tracee, deadline: Instant) -> Result<StoppedThread> {
    poll_until(|| match poll(tracee, OnSignal::DeliverNow)? {
        Progress::Running | Progress::Exec => check_deadline(tracee, Instant::now() > deadline),
        Progress::Stopped(thread) => Ok(Some(*thread)),
        Progress::Gone => bail!("it has exited"),
    })
}

/// Waits for a stop of any kind, and repairs nothing.
pub fn next_stop(tracee: Tracee, has_timed_out: impl Fn() -> bool) -> Result<Stop> {
    poll_until(|| match tracee.poll().context("it has exited")? {
        None => check_deadline(tracee, has_timed_out()),
        stop => Ok(stop),
    })
}

/// Tries until there is a result.
pub fn poll_until<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut pause = Duration::from_micros(1);
    loop {
        if let Some(result) = attempt()? {
            return Ok(result);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(1));
    }
}

/// Returns `Ok(None)` to keep polling, or an error once the deadline has passed.
pub fn check_deadline<T>(tracee: Tracee, is_late: bool) -> Result<Option<T>> {
    ensure!(!is_late, "its thread {} is stuck in the kernel; try again later", tracee.0);
    Ok(None)
}
