//! The thread that is the tracer.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use perftap_proc as proc;
use perftap_sys::ptrace::Tracee;
use perftap_sys::{log, tracer};

/// Runs `work` on a dedicated tracer thread. When that thread exits, the kernel detaches all its
/// remaining tracees, including threads that never stopped and those that have died.
pub fn on_tracer_thread<T: Send>(pid: u32, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let _guard = tracer::SuspensionGuard::acquire();
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let tracer = thread::Builder::new().spawn_scoped(scope, move || {
            tracer::request_short_time_slice();
            sender.send(log::defer(work)).ok()
        })?;
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                // The lines are written after the join, when no thread is stopped any more.
                Ok((result, _log_lines)) => {
                    return tracer
                        .join()
                        .map_or(Err(anyhow!("the tracing thread has failed")), |_| result);
                }
                Err(RecvTimeoutError::Disconnected) => bail!("the tracing thread has failed"),
                Err(RecvTimeoutError::Timeout) => reap_zombie_threads(pid),
            }
        }
    })
}

/// Unblocks a `PTRACE_SEIZE` from another thread. The seize waits for an exec, which in turn waits
/// for us to reap the threads that it has killed.
pub fn reap_zombie_threads(pid: u32) {
    let has_ended = |&tid: &u32| {
        tid != pid && proc::thread_stat(pid, tid).is_some_and(|stat| stat.state == b'Z')
    };
    proc::tasks(pid).into_iter().filter(has_ended).for_each(|tid| Tracee(tid).reap());
}
