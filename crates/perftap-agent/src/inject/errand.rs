//! Borrows a stopped thread for one system call at a time. It runs none of the program's code, so
//! it needs none of its locks.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use perftap_collect::proc;
use perftap_sys::ptrace::Stop;

use super::Stopped;
use super::stop::{next_stop, settle};
use crate::arch::{self, ERRAND, ERRAND_TEXT};

/// Each try that a signal cuts short leaves that signal blocked, as a rule.
const MOST_TRIES: usize = 200;
const LONGEST_CALL: Duration = Duration::from_secs(10);

/// As an argument: the address of the text.
pub(super) const TEXT: u64 = 0x7e87_7e87_7e87_7e87;

impl Stopped {
    /// The outer result tells whether the thread could be borrowed, the inner one how the call went.
    pub(super) fn call(
        &mut self,
        number: i64,
        arguments: [u64; 6],
        text: &str,
    ) -> Result<io::Result<u64>> {
        let code = self.errand_place()?;
        self.memory.write(code, &ERRAND).context(
            "the kernel lets no debugger change its code (see the boot option proc_mem.force_override)",
        )?;
        for _ in 0..MOST_TRIES {
            match self.try_call(code, number, arguments, text)? {
                Some(error @ -4095..0) => {
                    return Ok(Err(io::Error::from_raw_os_error(-error as i32)));
                }
                Some(result) => return Ok(Ok(result as u64)),
                None => {}
            }
        }
        bail!("it receives signals faster than it can be patched")
    }

    fn errand_place(&mut self) -> Result<u64> {
        let find = || self.memory.remote_syscall_place(&proc::maps(self.tid()));
        let place = self.errand.or_else(find).context("it has no vDSO to start the agent from")?;
        Ok(*self.errand.insert(place))
    }

    /// `None` if a signal came first.
    fn try_call(
        &mut self,
        code: u64,
        number: i64,
        arguments: [u64; 6],
        text: &str,
    ) -> Result<Option<i64>> {
        let (tracee, own) = (self.threads[0].tracee, self.threads[0].registers);
        let arguments = arguments.map(|it| if it == TEXT { arch::errand_text(&own) } else { it });
        let (borrowed, mut stack) = arch::errand(&own, code, number, arguments);
        stack.extend(text.bytes().chain(std::iter::repeat(0)).take(ERRAND_TEXT));
        self.memory.write(arch::stack_pointer(&borrowed), &stack).context("its stack is full")?;
        tracee.set_registers(&borrowed)?;

        let deadline = Instant::now() + LONGEST_CALL;
        let mut has_entered = false;
        let (result, signal) = loop {
            tracee.resume_to_syscall(0)?;
            match next_stop(tracee, || Instant::now() > deadline)? {
                Stop::Syscall if has_entered => {
                    let finished = arch::finished_call(&tracee.registers()?);
                    break (Some(finished.map_or(-i64::from(libc::ENOSYS), |it| it.1)), 0);
                }
                Stop::Syscall => has_entered = true,
                Stop::Signal(signal) => break (None, signal),
                Stop::Interrupted | Stop::Group | Stop::Exec => {}
            }
        };
        // Back to the kind of stop after which the kernel restarts the thread's own system call.
        tracee.interrupt()?;
        tracee.set_registers(&own)?;
        tracee.resume(signal)?;
        self.threads[0] = settle(tracee, deadline)?;
        Ok(result)
    }
}
