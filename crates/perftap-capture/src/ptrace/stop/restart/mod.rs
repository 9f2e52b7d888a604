//! Hides a ptrace stop from the system call that it interrupted.
//!
//! The kernel restarts most calls by itself. Some fail with `EINTR` instead, some return a partial
//! result, and some restart with their full timeout. A program without signal handlers may not
//! expect any of that.

mod io_uring;
mod sleep;
mod stub;
mod timeouts;
mod transfers;

use std::time::Duration;

pub use io_uring::has_io_uring_and_random_device;
use perftap_proc::MapsEntry;
use perftap_sys::arch::ERESTARTNOHAND;
use perftap_sys::ptrace::Registers;
pub use sleep::Sleep;

use self::stub::{Continuation, Step};
use crate::arch::{self, Arch, SYSCALL_LENGTH};
use crate::ptrace::memory::Memory;

const RETURNED_EARLY: &str = "had a system call return early for a stop, as it would for a signal";

/// What the repair of a stopped thread's system call reads and writes.
pub(super) struct ThreadContext<'a> {
    pub tid: u32,
    pub memory: &'a Memory,
    pub maps: &'a [MapsEntry],
}

/// The system call that a thread is leaving.
#[derive(Clone, Copy)]
struct Syscall {
    name: &'static str,
    number: i64,
    arguments: [u64; 6],
    result: i64,
    arch: Arch,
}

impl Syscall {
    fn of(registers: &Registers) -> Option<Self> {
        let (number, arguments, result) = arch::finished_syscall(registers)?;
        let arch = arch::of_thread(registers);
        let name = arch.syscall_name(number).unwrap_or_default();
        Some(Self { name, number, arguments, result, arch })
    }

    /// The size of a pointer, in bytes.
    fn word(&self) -> u64 {
        self.arch.word_size()
    }

    /// The same call with other arguments, as the last step of a continuation.
    fn step(&self, arguments: [u64; 6]) -> Step {
        Step { number: self.number, arguments, expected: None, counter: None }
    }
}

/// Makes a call that failed with `EINTR` restart, unless a signal handler runs first. Returns
/// whether the registers changed. It must be quick, since perftap may be killed at any moment.
pub(super) fn restart_after_eintr(registers: &mut Registers) -> bool {
    // `close` releases the descriptor even if it fails, so it must not be restarted.
    let is_interrupted = Syscall::of(registers)
        .is_some_and(|call| call.result == -i64::from(libc::EINTR) && call.name != "close");
    if is_interrupted {
        arch::set_result(registers, -ERESTARTNOHAND);
    }
    is_interrupted
}

impl ThreadContext<'_> {
    /// If the thread's call returned a partial result, makes it do the rest and return the sum.
    /// `set_registers` applies each new register state. An error describes the effect on the
    /// process.
    pub fn continue_partial_call(
        &self,
        registers: &Registers,
        mut set_registers: impl FnMut(&Registers),
    ) -> Result<(), &'static str> {
        let Some(mut call) = Syscall::of(registers).filter(|it| it.result >= 0) else {
            return Ok(());
        };
        // At a signal handler's first instruction, the registers still name the call that was
        // interrupted.
        let before =
            self.memory.read_some(arch::pc_and_sp(registers).0.wrapping_sub(SYSCALL_LENGTH), 2);
        if !arch::has_returned_from_syscall(registers, &before) {
            return Ok(());
        }
        let mut own = *registers;
        if call.name == "io_uring_enter" && call.result == 0 {
            if io_uring::is_wait_unfinished(self.tid, &call) {
                arch::set_result(&mut own, -ERESTARTNOHAND);
                set_registers(&own);
            }
            return Ok(());
        }
        if call.result == 0 {
            return Ok(());
        }
        // The new continuation replaces the one that was interrupted.
        if let Some(returned) = stub::abandon(self, registers) {
            set_registers(&returned);
            (own, call) = (returned, Syscall::of(&returned).ok_or(RETURNED_EARLY)?);
        }
        let mut rest = Continuation::new(&own, call.result);
        match call.name {
            "io_uring_enter" => io_uring::plan(self.tid, &call, &mut rest),
            _ => transfers::plan(self, &call, &mut rest).ok_or(RETURNED_EARLY)?,
        }
        if !rest.steps.is_empty() {
            set_registers(&rest.install(self).ok_or(RETURNED_EARLY)?);
        }
        Ok(())
    }

    /// The registers with which a call that is to be restarted waits only for the rest of its
    /// timeout.
    pub fn shorten_timeout(&self, registers: &Registers, waited: Duration) -> Option<Registers> {
        let call = Syscall::of(registers).filter(|it| it.result == -ERESTARTNOHAND)?;
        timeouts::shorten(self, registers, &call, waited)
    }

    /// The registers that make the thread run a system call after the detach, and then continue.
    pub fn inject_syscall(
        &self,
        own: &Registers,
        name: &str,
        arguments: [u64; 6],
    ) -> Option<Registers> {
        let (mut call, number) =
            (Continuation::new(own, 0), arch::of_thread(own).syscall_number(name)?);
        call.steps.push(Step { number, arguments, expected: None, counter: None });
        call.install(self)
    }

    /// The registers from which to unwind the thread's own frames; `None` if it is between two
    /// steps of a continuation.
    pub fn own_registers(&self, registers: &Registers) -> Option<Registers> {
        match stub::contains(self, arch::pc_and_sp(registers).0, registers) {
            true => stub::saved_registers(self, registers),
            false => Some(*registers),
        }
    }
}
