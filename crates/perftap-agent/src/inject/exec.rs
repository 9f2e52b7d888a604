//! Catches a thread's exec before the new program's first instruction.

use std::time::{Duration, Instant};

use anyhow::Result;
use perftap_capture::ptrace::stop::{self, next_stop};
use perftap_sys::ptrace::{Stop, Tracee};

use super::StoppedProcess;
use super::denial::seize_error;
use crate::arch;

const MAX_STOP_WAIT: Duration = Duration::from_secs(2);

/// A thread that is about to exec.
pub(crate) struct PendingExec {
    pub pid: u32,
    pub tid: u32,
    /// Whether a failed exec is followed by another attempt, rather than by the rest of the old
    /// program.
    pub retries_exec: bool,
}

/// Follows the thread until its exec has succeeded; `None` if it has not. Call it within
/// `on_tracer_thread`.
///
/// `release` lets the thread continue, and returns whether it was still waiting.
pub(crate) fn await_exec(
    PendingExec { pid, tid, retries_exec }: PendingExec,
    release: impl FnOnce() -> bool,
    is_cancelled: impl Fn() -> bool,
) -> Result<Option<StoppedProcess>> {
    let mut tracee = stop::interrupt(tid).map_err(|error| seize_error(tid, error))?;
    stop::wait(tracee, Instant::now() + MAX_STOP_WAIT)?;
    let mut signal = 0;
    let mut is_following = release();
    while is_following && !is_cancelled() && tracee.resume_to_syscall(signal).is_ok() {
        // In an exec, a thread takes over its process's pid.
        let stop = next_stop(tracee, &is_cancelled).or_else(|_| {
            tracee = Tracee(pid);
            next_stop(tracee, &is_cancelled)
        });
        signal = 0;
        match stop {
            Ok(Stop::Exec) => {
                stop::stop_again(tracee, 0)?;
                let thread = stop::wait(tracee, Instant::now() + MAX_STOP_WAIT)?;
                return StoppedProcess::at_exec(thread).map(Some);
            }
            Ok(Stop::Syscall) => {
                let finished = arch::syscall_exit(&tracee.registers()?);
                is_following = retries_exec || finished.is_none_or(|it| it.0 != libc::SYS_execve);
            }
            Ok(Stop::Signal(number)) => signal = number,
            Ok(Stop::Interrupted) => {}
            Ok(Stop::Group) | Err(_) => is_following = false,
        }
    }
    Ok(None)
}
