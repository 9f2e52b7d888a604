//! The code and the registers with which a stopped thread makes a system call for us.

use perftap_capture::arch::SYSCALL_LENGTH;
use perftap_sys::arch::{ERESTART_RESTARTBLOCK, ERESTARTNOHAND, ERESTARTSYS};
use perftap_sys::ptrace::Registers;

use super::RED_ZONE;

/// `AUDIT_ARCH_X86_64`, as in `seccomp_data.arch`.
pub(crate) const AUDIT_ARCH: u32 = 0xc000_003e;

/// Makes a system call, then restores the thread without the tracer's help: `syscall`, a `pop` for
/// each of rax, rdi, rsi, rdx, r10, r8, r9, rcx and r11, and a `ret` that skips the string and the
/// red zone. None of these changes the flags.
#[rustfmt::skip]
pub(crate) const REMOTE_SYSCALL: [u8; 18] = [
    0x0f, 0x05,
    0x58, 0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58, 0x41, 0x59, 0x59, 0x41, 0x5b,
    0xc2, (REMOTE_STRING_SIZE as u64 + RED_ZONE) as u8, 0,
];

/// The room on the stack for a string that a remote system call takes.
pub(crate) const REMOTE_STRING_SIZE: usize = 16;

/// The address of a remote system call's string argument.
pub(crate) fn remote_string(own: &Registers) -> u64 {
    own.rsp.wrapping_sub(RED_ZONE + REMOTE_STRING_SIZE as u64)
}

/// The registers and stack contents with which a thread runs [`REMOTE_SYSCALL`] at `code`.
pub(crate) fn remote_syscall(
    own: &Registers,
    code: u64,
    number: i64,
    [rdi, rsi, rdx, r10, r8, r9]: [u64; 6],
) -> (Registers, Vec<u8>) {
    // If the thread restores itself, the kernel will not restart its interrupted call, so do it
    // here.
    let (rax, rip) = match (own.rax as i64).wrapping_neg() {
        _ if (own.orig_rax as i64) < 0 => (own.rax, own.rip),
        ERESTARTSYS..=ERESTARTNOHAND => (own.orig_rax, own.rip - SYSCALL_LENGTH),
        ERESTART_RESTARTBLOCK => (libc::SYS_restart_syscall as u64, own.rip - SYSCALL_LENGTH),
        _ => (own.rax, own.rip),
    };
    let saved = [rax, own.rdi, own.rsi, own.rdx, own.r10, own.r8, own.r9, own.rcx, own.r11, rip];
    let stack: Vec<u8> = saved.into_iter().flat_map(u64::to_le_bytes).collect();
    let rsp = remote_string(own).wrapping_sub(stack.len() as u64);
    let (rax, orig_rax) = (number as u64, u64::MAX);
    (Registers { rip: code, rsp, rax, orig_rax, rdi, rsi, rdx, r10, r8, r9, ..*own }, stack)
}
