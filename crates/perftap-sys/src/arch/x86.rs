//! What is specific to an x86-64 host.

use super::Arch;
use crate::ptrace::Registers;

pub(super) const NATIVE: Arch = Arch::X86_64;
pub(super) const COMPAT: Arch = Arch::X86;

/// The processor's time stamp counter.
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Begins to fetch a value's cache line.
#[inline]
pub fn prefetch<T>(value: &T) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast()) }
}

/// Whether a program may read its thread pointer with `rdfsbase`, as it may since Linux 5.9.
pub fn has_fsgsbase() -> bool {
    const HWCAP2_FSGSBASE: usize = 2;
    rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE != 0
}

/// The processor mode in which a stopped thread runs.
pub fn of_thread(registers: &Registers) -> Arch {
    const USER_CODE_SEGMENT: u64 = 0x33;
    if registers.cs == USER_CODE_SEGMENT { NATIVE } else { COMPAT }
}
