//! What is specific to the processor.

/// The name of a system call. 32-bit programs number them differently.
pub fn syscall_name(number: i64, is_64_bit: bool) -> Option<&'static str> {
    let number = usize::try_from(number).ok()?;
    if is_64_bit {
        syscalls::Sysno::new(number).map(|call| call.name())
    } else {
        syscalls::x86::Sysno::new(number).map(|call| call.name().trim_start_matches("r#"))
    }
}
