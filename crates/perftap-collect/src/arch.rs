//! What is specific to the processor.

use perftap_binary::arch::{PERF_REGISTER_MASK, Registers};

/// The length of the kernel's `pt_regs`.
pub(crate) const SAVED_REGISTERS: usize = 21;

/// Reads the kernel's `pt_regs`.
pub(crate) fn registers(saved: &[u64; SAVED_REGISTERS], is_64_bit: bool) -> Option<Registers> {
    // ax, bx, cx, dx, si, di, bp, sp, ip, then r8 to r15.
    const IN_PERFS_ORDER: [usize; 17] = [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0];
    let values = IN_PERFS_ORDER.map(|index| saved[index]);
    Registers::from_perf(if is_64_bit { 2 } else { 1 }, PERF_REGISTER_MASK, &values)
}

/// The name of a system call. 32-bit programs number them differently.
pub fn syscall_name(number: i64, is_64_bit: bool) -> Option<&'static str> {
    let number = usize::try_from(number).ok()?;
    if is_64_bit {
        syscalls::Sysno::new(number).map(|call| call.name())
    } else {
        syscalls::x86::Sysno::new(number).map(|call| call.name().trim_start_matches("r#"))
    }
}
