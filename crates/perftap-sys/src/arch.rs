//! What is specific to x86-64.

use crate::ptrace::Registers;

/// The processor's time stamp counter.
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Whether a program may read its thread pointer with `rdfsbase`, as it may since Linux 5.9.
pub fn has_thread_pointer_instruction() -> bool {
    const HWCAP2_FSGSBASE: usize = 2;
    rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE != 0
}

/// Whether a stopped thread runs 64-bit code.
pub fn is_64_bit(registers: &Registers) -> bool {
    const USER_CODE_SEGMENT: u64 = 0x33;
    registers.cs == USER_CODE_SEGMENT
}

/// What the kernel leaves in `rax` for a system call that is made again unless a handler runs first.
pub const ERESTARTNOHAND: i64 = 514;

/// These fail with `EINTR` after any stop, having done nothing, where others are restarted. Each
/// has its numbers in 32-bit programs beside it.
const INTERRUPTED_BY_STOPS: &[(i64, &[i64])] = &[
    (libc::SYS_epoll_wait, &[256]),
    (libc::SYS_epoll_pwait, &[319]),
    (libc::SYS_epoll_pwait2, &[441]),
    (libc::SYS_rt_sigtimedwait, &[177, 421]),
    (libc::SYS_semop, &[117]),
    (libc::SYS_semtimedop, &[420]),
    (libc::SYS_io_getevents, &[247]),
    (libc::SYS_io_uring_enter, &[426]),
    (libc::SYS_accept, &[102]),
    (libc::SYS_accept4, &[364]),
    (libc::SYS_connect, &[362]),
    (libc::SYS_read, &[3]),
    (libc::SYS_readv, &[145]),
    (libc::SYS_preadv2, &[378]),
    (libc::SYS_recvfrom, &[371]),
    (libc::SYS_recvmsg, &[372]),
    (libc::SYS_recvmmsg, &[337, 417]),
    (libc::SYS_write, &[4]),
    (libc::SYS_writev, &[146]),
    (libc::SYS_pwritev2, &[379]),
    (libc::SYS_sendto, &[369]),
    (libc::SYS_sendmsg, &[370]),
    (libc::SYS_sendmmsg, &[345]),
    (libc::SYS_sendfile, &[187, 239]),
    (libc::SYS_splice, &[313]),
];

/// Has a system call that our stop broke off made again, unless a signal's handler runs first.
/// Returns whether there was one.
pub fn hide_interruption(registers: &mut Registers) -> bool {
    let number = registers.orig_rax as i64;
    let is_meant = |(wide, narrow): &(i64, &[i64])| match is_64_bit(registers) {
        true => *wide == number,
        false => narrow.contains(&number),
    };
    let is_broken_off = registers.rax as i64 == -i64::from(libc::EINTR)
        && INTERRUPTED_BY_STOPS.iter().any(is_meant);
    if is_broken_off {
        registers.rax = -ERESTARTNOHAND as u64;
    }
    is_broken_off
}
