//! A thread in a ptrace stop, and the repairs to the system call that the stop interrupted.

use std::io;
use std::time::Duration;

use perftap_proc::MapsEntry;
use perftap_sys::arch::ERESTARTNOHAND;
use perftap_sys::ptrace::{Registers, Stop, Tracee};

use super::restart::{self, ThreadContext};
use crate::arch;
use crate::ptrace::memory::Memory;

/// A thread in a ptrace stop. It stays stopped until [`Self::detach`], or until the tracer thread
/// exits.
pub struct StoppedThread {
    /// The handle for other ptrace requests.
    pub tracee: Tracee,
    /// The registers with which it is to continue.
    pub registers: Registers,
    stop: Stop,
    /// Whether the stop made its system call fail with `EINTR`.
    pub(crate) was_restarted: bool,
}

impl StoppedThread {
    /// Arranges the restart at once: the call fails if perftap dies before that.
    pub(super) fn new(tracee: Tracee, stop: Stop) -> io::Result<Self> {
        let registers = tracee.registers()?;
        let mut thread = Self { tracee, registers, stop, was_restarted: false };
        if thread.is_our_stop() && restart::restart_after_eintr(&mut thread.registers) {
            tracee.set_registers(&thread.registers)?;
            thread.was_restarted = true;
        }
        Ok(thread)
    }

    /// After a group-stop, the program would have seen the interruption without us too.
    fn is_our_stop(&self) -> bool {
        self.stop != Stop::Group
    }

    /// Whether [`Self::continue_partial_call`] may have anything to do.
    pub fn may_have_partial_result(&self) -> bool {
        self.is_our_stop() && arch::finished_syscall(&self.registers).is_some_and(|it| it.2 >= 0)
    }

    /// If the stop cut a read, a write or a wait short, makes the thread do the rest when it
    /// resumes. An error describes the effect on the process.
    pub fn continue_partial_call(
        &mut self,
        memory: &Memory,
        maps: &[MapsEntry],
    ) -> Result<(), &'static str> {
        if !self.may_have_partial_result() {
            return Ok(());
        }
        let (context, registers) = (self.context(memory, maps), self.registers);
        context.continue_partial_call(&registers, |new| self.set_registers(new))
    }

    /// Whether the kernel will restart its system call with the same arguments.
    pub fn will_restart_syscall(&self) -> bool {
        arch::finished_syscall(&self.registers).is_some_and(|it| it.2 == -ERESTARTNOHAND)
    }

    /// Takes `waited` off the timeout of a call that will be restarted.
    pub fn shorten_timeout(&mut self, memory: &Memory, maps: &[MapsEntry], waited: Duration) {
        if let Some(new) = self.context(memory, maps).shorten_timeout(&self.registers, waited) {
            self.set_registers(&new);
        }
    }

    /// Makes it run a system call after the detach, and then continue.
    pub(crate) fn inject_syscall(
        &mut self,
        memory: &Memory,
        maps: &[MapsEntry],
        name: &str,
        arguments: [u64; 6],
    ) -> Option<()> {
        let new = self.context(memory, maps).inject_syscall(&self.registers, name, arguments)?;
        self.set_registers(&new);
        Some(())
    }

    /// The registers from which to unwind. They differ from the real ones while the thread finishes
    /// a call that an earlier stop cut short.
    pub(crate) fn own_registers(&self, memory: &Memory, maps: &[MapsEntry]) -> Option<Registers> {
        self.context(memory, maps).own_registers(&self.registers)
    }

    /// Resumes it, and delivers the signal that it stopped for, if any.
    pub fn detach(&self) -> io::Result<()> {
        self.tracee.detach(if let Stop::Signal(signal) = self.stop { signal } else { 0 })
    }

    fn context<'a>(&self, memory: &'a Memory, maps: &'a [MapsEntry]) -> ThreadContext<'a> {
        ThreadContext { tid: self.tracee.0, memory, maps }
    }

    /// This fails only if it has been killed, and then the detach fails too.
    fn set_registers(&mut self, new: &Registers) {
        if self.tracee.set_registers(new).is_ok() {
            self.registers = *new;
        }
    }
}
