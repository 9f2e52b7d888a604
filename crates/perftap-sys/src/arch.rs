//! What is specific to x86-64.

use crate::ptrace::Registers;

/// The processor's time stamp counter.
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Whether a program may read its thread pointer with `rdfsbase`, as it may since Linux 5.9.
pub fn has_fsgsbase() -> bool {
    const HWCAP2_FSGSBASE: usize = 2;
    rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE != 0
}

/// Whether a stopped thread runs 64-bit code.
pub fn is_64_bit(registers: &Registers) -> bool {
    const USER_CODE_SEGMENT: u64 = 0x33;
    registers.cs == USER_CODE_SEGMENT
}

/// The kernel's value (negated in `rax`) for a system call that is restarted unless a signal
/// handler runs first.
pub const ERESTARTNOHAND: i64 = 514;

/// Likewise, for a call that is also restarted after a handler that has `SA_RESTART`.
pub const ERESTARTSYS: i64 = 512;

/// Likewise, for a call that continues as `restart_syscall`.
pub const ERESTART_RESTARTBLOCK: i64 = 516;
