//! Stops and controls the threads of other processes with ptrace.
//!
//! The kernel ties a tracee to the thread that seized it, and detaches it when that thread exits.

use std::io;
use std::mem::MaybeUninit;

/// A thread's general registers.
pub type Registers = libc::user_regs_struct;

/// One instruction of a classic BPF program.
pub type FilterInstruction = libc::sock_filter;

const PTRACE_SECCOMP_GET_FILTER: i64 = 0x420c;
const PTRACE_GET_RSEQ_CONFIGURATION: i64 = 0x420f;
const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;
pub(crate) const OWN_STOPS: i32 = libc::WSTOPPED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;

/// Why a tracee has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It was interrupted.
    Interrupted,
    /// Its process is stopped, by `SIGSTOP` or job control.
    Group,
    /// It is entering or leaving a system call.
    Syscall,
    /// Its exec has succeeded. It now has its process's pid, whichever thread it was.
    Exec,
    /// Signal-delivery-stop: the signal is suppressed unless it is passed on.
    Signal(i32),
}

/// A thread that the calling thread traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee(pub u32);

impl Tracee {
    /// Attaches to a thread without stopping it (`PTRACE_SEIZE`).
    pub fn seize(tid: u32) -> io::Result<Self> {
        let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC;
        Self(tid).command(libc::PTRACE_SEIZE.into(), options).map(|()| Self(tid))
    }

    /// Makes it stop before it next runs its own code. No signal is involved.
    pub fn interrupt(self) -> io::Result<()> {
        self.command(libc::PTRACE_INTERRUPT.into(), 0)
    }

    /// Resumes it, and delivers `signal` unless that is 0.
    pub fn resume(self, signal: i32) -> io::Result<()> {
        self.command(libc::PTRACE_CONT.into(), signal)
    }

    /// Resumes it until the next syscall entry or exit.
    pub fn resume_to_syscall(self, signal: i32) -> io::Result<()> {
        self.command(libc::PTRACE_SYSCALL.into(), signal)
    }

    /// Stops tracing it, and delivers `signal` unless that is 0. It must be stopped.
    pub fn detach(self, signal: i32) -> io::Result<()> {
        self.command(libc::PTRACE_DETACH.into(), signal)
    }

    /// The stop that it is in, if any. An error if it has ended or is no tracee.
    ///
    /// Nothing is consumed: its exit status is left for its parent, and a signal is still delivered
    /// if we die before passing it on. Only an exec is reported just once.
    pub fn poll(self) -> io::Result<Option<Stop>> {
        let flags = OWN_STOPS | libc::WNOHANG;
        // SAFETY: a zeroed `siginfo_t` is valid, and `waitid` fills the fields that are read.
        let (pid, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            if libc::waitid(libc::P_PID, self.0, &mut info, flags) != 0 {
                return Err(io::Error::last_os_error());
            }
            let found = (info.si_pid(), info.si_status());
            // A thread whose tid the exec has changed accepts no ptrace request until the stop is
            // consumed.
            if found.1 >> 8 == libc::PTRACE_EVENT_EXEC {
                libc::waitid(libc::P_PID, self.0, &mut info, flags & !libc::WNOWAIT);
            }
            found
        };
        Ok((pid != 0).then_some(match (status >> 8, status & 0xff) {
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
            (_, SYSCALL_TRAP) => Stop::Syscall,
            (_, signal) => Stop::Signal(signal),
        }))
    }

    /// Reaps a thread that has exited. Any thread of the tracer's process may do this.
    pub fn reap(self) {
        // SAFETY: no status is asked for.
        unsafe { libc::waitpid(self.0 as i32, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
    }

    /// Its registers, in the 64-bit layout whatever it runs.
    pub fn registers(self) -> io::Result<Registers> {
        let mut registers = MaybeUninit::<Registers>::uninit();
        // SAFETY: this request writes a whole `Registers` if it succeeds.
        unsafe {
            request(libc::PTRACE_GETREGS.into(), self.0, 0, registers.as_mut_ptr() as usize)?;
            Ok(registers.assume_init())
        }
    }

    /// Replaces its registers, all at once.
    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        let address = std::ptr::from_ref(registers) as usize;
        // SAFETY: this request reads one `Registers`.
        unsafe { request(libc::PTRACE_SETREGS.into(), self.0, 0, address) }.map(drop)
    }

    /// One of its seccomp filters; `None` past the last. It needs `CAP_SYS_ADMIN`.
    pub fn seccomp_filter(self, index: usize) -> io::Result<Option<Vec<FilterInstruction>>> {
        let blank = FilterInstruction { code: 0, jt: 0, jf: 0, k: 0 };
        let mut filter = vec![blank; libc::BPF_MAXINSNS as usize];
        // SAFETY: the kernel accepts no filter that is longer than the buffer.
        match unsafe {
            request(PTRACE_SECCOMP_GET_FILTER, self.0, index, filter.as_mut_ptr() as usize)
        } {
            Ok(length) => Ok(Some(filter[..length].to_vec())),
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The address of its `struct rseq`; `None` if it has none, and before Linux 5.13.
    pub fn rseq_address(self) -> Option<u64> {
        // A `struct ptrace_rseq_configuration`, whose first field is the address.
        let mut configuration = [0u64; 3];
        let (size, data) = (size_of_val(&configuration), configuration.as_mut_ptr() as usize);
        // SAFETY: the kernel writes no more than the size that it is told.
        unsafe { request(PTRACE_GET_RSEQ_CONFIGURATION, self.0, size, data) }.ok()?;
        Some(configuration[0]).filter(|&address| address != 0)
    }

    fn command(self, command: i64, data: i32) -> io::Result<()> {
        // SAFETY: the commands that come here take a number, not an address.
        unsafe { request(command, self.0, 0, data as usize) }.map(drop)
    }
}

/// # Safety
///
/// `data` must be valid for whatever the request reads or writes there.
unsafe fn request(request: i64, tid: u32, address: usize, data: usize) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, i64::from(tid), address, data) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
