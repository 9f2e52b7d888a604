//! Runs system calls in a stopped thread of the target. The thread runs none of the program's code,
//! so it needs none of its locks.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use perftap_capture::ptrace::stop::{self, check_deadline, next_stop, poll_until};
use perftap_sys::ptrace::{Stop, Tracee};

use super::{StoppedProcess, read_maps};
use crate::arch::{self, REMOTE_STRING_SIZE, REMOTE_SYSCALL};
use crate::layout::*;

/// An attempt interrupted by a signal normally leaves that signal blocked, so retries converge.
const MAX_TRIES: usize = 200;
/// The process's other threads are stopped meanwhile.
const TIMEOUT: Duration = Duration::from_secs(1);

/// A placeholder argument, replaced by the address of the string.
const STRING_ARGUMENT: u64 = 0x7e87_7e87_7e87_7e87;

#[derive(Clone, Copy, Debug)]
pub(super) struct Syscall {
    pub name: &'static str,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Syscall {
    pub fn new(name: &'static str, number: i64, given: &[u64]) -> Self {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        Self { name, number, arguments }
    }

    pub fn memfd_create() -> Self {
        Self::new(
            "memfd_create",
            libc::SYS_memfd_create,
            &[STRING_ARGUMENT, libc::MFD_CLOEXEC.into()],
        )
    }

    pub fn close(descriptor: u64) -> Self {
        Self::new("close", libc::SYS_close, &[descriptor])
    }
}

fn syscall_result(result: i64) -> io::Result<u64> {
    match result {
        -4095..0 => Err(io::Error::from_raw_os_error(-result as i32)),
        _ => Ok(result as u64),
    }
}

impl StoppedProcess {
    /// The outer result says whether the call could be injected; the inner one is the call's
    /// result.
    pub(super) fn syscall(&mut self, call: Syscall) -> Result<io::Result<u64>> {
        self.syscall_with_string(call, "")
    }

    /// Creates a memfd in the process, which both it and we can use until `work` returns. This way
    /// it needs no access to our file system.
    pub(super) fn with_memfd<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut Self, u64, File) -> Result<T>,
    ) -> Result<T> {
        let made = self.syscall_with_string(Syscall::memfd_create(), name)?;
        let descriptor = made.context("it cannot open one more file; check its `ulimit -n`")?;
        let path = perftap_proc::paths::descriptor(self.tid(), descriptor as u32);
        let file = File::options().read(true).write(true).open(path).map_err(anyhow::Error::from);
        let result = file.and_then(|file| work(self, descriptor, file));
        let closed = self.syscall(Syscall::close(descriptor));
        result.and_then(|it| closed.map(|_| it))
    }

    /// Has the agent at `base` run a batch of calls. A failed call does not stop the rest.
    pub(super) fn syscall_batch(
        &mut self,
        base: u64,
        calls: &[Syscall],
    ) -> Result<Vec<io::Result<u64>>> {
        let mut results = Vec::new();
        for batch in calls.chunks(MAX_BATCH as usize) {
            let words =
                batch.iter().flat_map(|it| [it.number as u64].into_iter().chain(it.arguments));
            self.memory
                .write(base + BATCH, &words.flat_map(u64::to_le_bytes).collect::<Vec<_>>())?;
            self.memory.write(
                base + BATCH_COUNT,
                [batch.len() as u64, 0].map(u64::to_le_bytes).as_flattened(),
            )?;
            let idle = Syscall::new("", 0, &[]);
            self.run_remote(base + BATCH_ENTRY, idle, "", |this, tracee, deadline| {
                this.run_batch(base, tracee, deadline)
            })?;
            let words = self
                .memory
                .words(base + BATCH, 7 * batch.len() as u64, 8)
                .context("it has exited")?;
            // Clear the count, in case an earlier perftap left a thread in the middle of a batch.
            self.memory.write(base + BATCH_COUNT, &[0; 8])?;
            results.extend(words.iter().step_by(7).map(|&it| syscall_result(it as i64)));
        }
        Ok(results)
    }

    fn syscall_with_string(&mut self, call: Syscall, text: &str) -> Result<io::Result<u64>> {
        let code = match self.remote_syscall {
            Some(code) => code,
            None => self
                .memory
                .remote_syscall_place(&read_maps(self.tid())?)
                .context("it has no vDSO to start the agent from")?,
        };
        self.remote_syscall = Some(code);
        self.memory.write_into_blank(code, &REMOTE_SYSCALL).context(
            "the kernel lets no debugger change its code (see the boot option \
             proc_mem.force_override)",
        )?;
        self.run_remote(code, call, text, |_, tracee, deadline| run_syscall(tracee, deadline))
            .map(syscall_result)
    }

    /// Runs our code at `code` in the thread. `run` returns a result, unless a signal came first,
    /// and the signal that the thread stopped for.
    fn run_remote<T>(
        &mut self,
        code: u64,
        call: Syscall,
        text: &str,
        run: impl Fn(&Self, Tracee, Instant) -> Result<(Option<T>, i32)>,
    ) -> Result<T> {
        for _ in 0..MAX_TRIES {
            ensure!(
                self.can_run_syscalls,
                "its thread {} does not run; try again later",
                self.tid()
            );
            self.abort_restartable_sequence();
            let (tracee, own) = (self.threads[0].tracee, self.threads[0].registers);
            let arguments = call
                .arguments
                .map(|it| if it == STRING_ARGUMENT { arch::remote_string(&own) } else { it });
            let (remote_registers, mut stack) =
                arch::remote_syscall(&own, code, call.number, arguments);
            stack.extend(text.bytes().chain(std::iter::repeat(0)).take(REMOTE_STRING_SIZE));
            self.memory
                .write(arch::pc_and_sp(&remote_registers).1, &stack)
                .context("its stack is full")?;
            tracee.set_registers(&remote_registers)?;

            // If this fails, the thread finishes and restores itself whenever it gets to run.
            self.can_run_syscalls = false;
            let (result, signal) = run(self, tracee, Instant::now() + TIMEOUT)?;
            // Return to a `PTRACE_INTERRUPT` stop, after which the kernel restarts the thread's own
            // call.
            tracee.interrupt()?;
            tracee.set_registers(&own)?;
            tracee.resume(signal)?;
            self.threads[0] = stop::wait(tracee, Instant::now() + TIMEOUT)?;
            self.can_run_syscalls = true;
            if let Some(result) = result {
                return Ok(result);
            }
        }
        bail!("it receives signals faster than it can be patched")
    }

    fn run_batch(&self, base: u64, tracee: Tracee, deadline: Instant) -> Result<(Option<()>, i32)> {
        let progress = || self.memory.word(base + BATCH_PROGRESS).unwrap_or(0);
        tracee.resume(0)?;
        poll_until(|| {
            match tracee.poll().context("it has exited")? {
                Some(_) if progress() == BATCH_TIMED_OUT => {
                    stop::wait(tracee, Instant::now() + TIMEOUT)?;
                    bail!("perftap was delayed for too long while patching it; try again")
                }
                // All other signals are blocked while the calls are made.
                Some(Stop::Signal(libc::SIGSTOP)) => tracee.resume(libc::SIGSTOP)?,
                Some(Stop::Signal(signal)) => {
                    return Ok(Some(((progress() >= BATCH_CALLS_DONE).then_some(()), signal)));
                }
                Some(_) if progress() == BATCH_FINISHED => return Ok(Some((Some(()), 0))),
                Some(_) => tracee.resume(0)?,
                None if progress() >= BATCH_FINISHED => tracee.interrupt()?,
                None => {}
            }
            check_deadline(tracee, Instant::now() > deadline)
        })
    }

    /// The kernel aborts an rseq critical section when a preempted thread returns to user mode.
    /// Here it would find rip in our code, and the section would later resume as if it had not been
    /// interrupted.
    fn abort_restartable_sequence(&mut self) -> Option<()> {
        let thread = &mut self.threads[0];
        let descriptor =
            self.memory.word(thread.tracee.rseq_address()? + 8).filter(|&it| it != 0)?;
        let [_, start, length, abort] = self.memory.words(descriptor, 4, 8)?[..] else {
            return None;
        };
        let (pc, sp) = arch::pc_and_sp(&thread.registers);
        if pc.wrapping_sub(start) < length {
            arch::set_pc_and_sp(&mut thread.registers, (abort, sp));
        }
        Some(())
    }
}

fn run_syscall(tracee: Tracee, deadline: Instant) -> Result<(Option<i64>, i32)> {
    let mut has_entered = false;
    loop {
        tracee.resume_to_syscall(0)?;
        match next_stop(tracee, || Instant::now() > deadline)? {
            Stop::Syscall if has_entered => {
                return Ok((Some(arch::syscall_result(&tracee.registers()?)), 0));
            }
            Stop::Syscall => has_entered = true,
            Stop::Signal(signal) => return Ok((None, signal)),
            Stop::Interrupted | Stop::Group | Stop::Exec => {}
        }
    }
}
