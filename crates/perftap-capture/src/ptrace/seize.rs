//! One thread, from `PTRACE_SEIZE` to `PTRACE_DETACH`.

use std::io;
use std::sync::Arc;

use perftap_proc as proc;
use perftap_proc::MapsEntry;
use perftap_stacks::StackCopy;
use perftap_sys::arch::is_64_bit;
use perftap_sys::ptrace::{Stop, Tracee};

use super::memory::Memory;
use super::restart::{self, StoppedThread};
use super::{setuid, stack};
use crate::arch;

pub(super) struct SeizedThread {
    pid: u32,
    pub tracee: Tracee,
    maps: Arc<Vec<MapsEntry>>,
    is_go: bool,
    /// Whether it has run an exec since the seize.
    is_new_program: bool,
}

pub(super) enum Progress {
    Pending,
    Released(Box<Capture>),
    Ended,
}

/// What was captured from a thread while it was stopped.
pub(super) struct Capture {
    pub pid: u32,
    pub tid: u32,
    pub stack: Option<Box<StackCopy>>,
    /// A frame label that replaces the stack of a thread that was not stopped.
    pub label: Option<&'static str>,
    /// The system call that it was leaving.
    pub call: Option<&'static str>,
    /// Whether the stop interrupted that call with `EINTR`.
    pub was_restarted: bool,
    pub notice: Option<String>,
}

impl SeizedThread {
    /// Seizes a thread and interrupts it.
    pub fn new(pid: u32, tid: u32, maps: Arc<Vec<MapsEntry>>, is_go: bool) -> io::Result<Self> {
        let tracee = Tracee::seize(tid)?;
        // This fails if it has taken the leader's tid in an exec, but then it stops for the exec.
        tracee.interrupt().ok();
        Ok(Self { pid, tracee, maps, is_go, is_new_program: false })
    }

    /// If it has stopped, captures its stack and detaches.
    pub fn advance(&mut self) -> Progress {
        match self.tracee.poll() {
            Ok(None) => Progress::Pending,
            // The exec has yet to return, and would overwrite any change of the registers.
            Ok(Some(Stop::Exec)) => {
                self.is_new_program = true;
                self.tracee.interrupt().and_then(|()| self.tracee.resume(0)).ok();
                Progress::Pending
            }
            Ok(Some(stop)) => self.release(stop).map_or(Progress::Pending, Progress::Released),
            // In an exec, a thread takes over the leader's tid. A thread that has exited keeps its
            // own.
            Err(_)
                if self.tracee.0 != self.pid
                    && proc::thread_stat(self.pid, self.tracee.0).is_none() =>
            {
                self.tracee = Tracee(self.pid);
                self.advance()
            }
            Err(_) => {
                // Leave our own child's exit status for `record` to reap.
                let is_ours = self.tracee.0 == self.pid
                    && proc::stat(self.pid).is_none_or(|it| it.parent == std::process::id());
                if !is_ours {
                    self.tracee.reap();
                }
                Progress::Ended
            }
        }
    }

    /// `None` if it has been killed meanwhile.
    fn release(&self, stop: Stop) -> Option<Box<Capture>> {
        let (pid, Tracee(tid)) = (self.pid, self.tracee);
        let mut registers = self.tracee.registers().ok()?;
        // After a group-stop, the program would have seen the interruption without us too.
        let is_ours = stop != Stop::Group;
        let was_restarted = is_ours && restart::restart_after_eintr(&mut registers);
        if was_restarted {
            self.tracee.set_registers(&registers).ok()?;
        }
        let call = arch::finished_syscall(&registers).map(|(number, ..)| {
            arch::syscall_name(number, is_64_bit(&registers)).unwrap_or_default()
        });
        let mut capture =
            Capture { pid, tid, stack: None, label: None, call, was_restarted, notice: None };
        let memory = Memory::open(tid).ok();
        let fresh = self.is_new_program.then(|| proc::maps(pid).unwrap_or_default());
        let maps = fresh.as_ref().unwrap_or(&self.maps);
        let thread = memory.as_ref().map(|memory| StoppedThread { tid, memory, maps });
        let own = thread.as_ref().and_then(|it| it.own_registers(&registers)).unwrap_or(registers);
        // If it has been killed meanwhile, the detach fails too.
        let set_registers = |new: &_| _ = self.tracee.set_registers(new);
        let repaired = match thread {
            _ if self.is_new_program => setuid::restore(pid, &registers, memory.as_ref(), maps)
                .map(|new| new.iter().for_each(set_registers)),
            Some(thread) if is_ours => thread.continue_partial_call(&registers, set_registers),
            _ => Ok(()),
        };
        capture.notice = repaired.err().map(|consequence| format!("Pid {pid} {consequence}."));
        capture.stack = stack::copy(&own, memory.as_ref(), maps, self.is_go);
        self.tracee.detach_with(if let Stop::Signal(signal) = stop { signal } else { 0 }).ok()?;
        Some(Box::new(capture))
    }
}

/// Unblocks a `PTRACE_SEIZE` from another thread. The seize waits for an exec, which in turn waits
/// for us to reap the threads that it has killed.
pub fn reap_zombie_threads(pid: u32) {
    let has_ended = |&tid: &u32| {
        tid != pid && proc::thread_stat(pid, tid).is_some_and(|stat| stat.state == b'Z')
    };
    proc::tasks(pid).into_iter().filter(has_ended).for_each(|tid| Tracee(tid).reap());
}
