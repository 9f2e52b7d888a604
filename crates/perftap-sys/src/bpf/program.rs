//! Operations on loaded programs.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
const BPF_LINK_CREATE: u32 = 28;
const BPF_ITER_CREATE: u32 = 33;

const BPF_TRACE_ITER: u64 = 28;
const BPF_PERF_EVENT: u64 = 41;

/// Links a program to a perf event with a BPF cookie, until the returned descriptor is closed.
///
/// aya attaches only to events that it opens itself, enabled and without a cookie.
pub fn attach_with_cookie(
    program: BorrowedFd,
    event: BorrowedFd,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let both = program.as_raw_fd() as u64 | (event.as_raw_fd() as u64) << 32;
    // SAFETY: the fields are the program and the event, the attach type, and the cookie.
    unsafe { sys_bpf_fd(BPF_LINK_CREATE, &mut [both, BPF_PERF_EVENT, cookie]) }
}

/// Runs a task iterator over the threads of one process.
///
/// aya passes no `bpf_iter_link_info`, so its iterators visit every task on the machine.
pub fn run_task_iterator(program: BorrowedFd, pid: u32) -> io::Result<()> {
    // A thread, a process or a pidfd.
    let link_info = [0, pid, 0];
    let (program, size) = (program.as_raw_fd() as u64, size_of_val(&link_info) as u64);
    // SAFETY: the fields are the program, the attach type, `link_info` and its size; then the link.
    let iterator = unsafe {
        let link = sys_bpf_fd(
            BPF_LINK_CREATE,
            &mut [program, BPF_TRACE_ITER, link_info.as_ptr() as u64, size],
        )?;
        sys_bpf_fd(BPF_ITER_CREATE, &mut [link.as_raw_fd() as u64])?
    };
    // The program writes nothing, so one read runs it to the end.
    Ok(rustix::io::read(iterator, &mut [0; 8]).map(drop)?)
}

/// How often the kernel has skipped a program because it was already running on that CPU.
///
/// aya's `ProgramInfo` does not expose this field of `bpf_prog_info`.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    const RECURSION_MISSES: usize = 26;
    let mut info = [0u64; RECURSION_MISSES + 1];
    let head = program.as_raw_fd() as u64 | (size_of_val(&info) as u64) << 32;
    // SAFETY: the fields are the program, the size of `info`, and `info`, whose pointers are null.
    unsafe { sys_bpf(BPF_OBJ_GET_INFO_BY_FD, &mut [head, info.as_mut_ptr() as u64]) }?;
    Ok(info[RECURSION_MISSES])
}

/// # Safety
///
/// `attr` must be laid out as the command expects, and its pointers valid for what it states.
unsafe fn sys_bpf<T>(command: u32, attr: &mut T) -> io::Result<i32> {
    // SAFETY: as the caller guarantees.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attr, size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
///
/// As for [`sys_bpf`], and the command must return a descriptor.
unsafe fn sys_bpf_fd<T>(command: u32, attr: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the kernel has just made this descriptor, so nobody else owns it.
    unsafe { Ok(OwnedFd::from_raw_fd(sys_bpf(command, attr)?)) }
}
