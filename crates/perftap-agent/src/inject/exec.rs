//! Catches a thread's exec before the new program's first instruction.

use std::time::{Duration, Instant};

use anyhow::Result;
use perftap_sys::ptrace::{Stop, Tracee};

use super::Stopped;
use super::stop::{next_stop, refusal, settle};
use crate::arch;

const LONGEST_STOP: Duration = Duration::from_secs(2);

/// A thread that is about to exec.
pub(crate) struct Awaited {
    pub pid: u32,
    pub tid: u32,
    /// Whether a failed exec is followed by another, rather than by the rest of the old program.
    pub is_persistent: bool,
}

/// Follows the thread until its exec has succeeded; `None` if it has not. Call it within `as_tracer`.
///
/// `release` lets the thread go on, and tells whether it was still waiting for that.
pub(crate) fn await_exec(
    Awaited { pid, tid, is_persistent }: Awaited,
    release: impl FnOnce() -> bool,
    is_cancelled: impl Fn() -> bool,
) -> Result<Option<Stopped>> {
    let mut tracee = Tracee::seize(tid).map_err(|error| refusal(tid, error))?;
    tracee.interrupt()?;
    settle(tracee, Instant::now() + LONGEST_STOP)?;
    let mut signal = 0;
    let mut is_on_course = release();
    while is_on_course && !is_cancelled() && tracee.resume_to_syscall(signal).is_ok() {
        // In an exec, a thread takes over its process's pid.
        let stop = next_stop(tracee, &is_cancelled).or_else(|_| {
            tracee = Tracee(pid);
            next_stop(tracee, &is_cancelled)
        });
        signal = 0;
        match stop {
            Ok(Stop::Exec) => {
                tracee.interrupt()?;
                tracee.resume(0)?;
                let registers = settle(tracee, Instant::now() + LONGEST_STOP)?;
                return Stopped::at_exec(tracee, registers).map(Some);
            }
            Ok(Stop::Syscall) => {
                let finished = arch::finished_call(&tracee.registers()?);
                is_on_course = is_persistent || finished.is_none_or(|it| it.0 != libc::SYS_execve);
            }
            Ok(Stop::Signal(number)) => signal = number,
            Ok(Stop::Interrupted) => {}
            Ok(Stop::Group) | Err(_) => is_on_course = false,
        }
    }
    Ok(None)
}
