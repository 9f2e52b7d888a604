//! The processors that perftap knows, and what is specific to the one that it runs on.

#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "x86_64")]
pub use x86::*;

/// The kernel's value (negated in the result register) for a system call that is restarted unless a
/// signal handler runs first.
pub const ERESTARTNOHAND: i64 = 514;

/// Likewise, for a call that is also restarted after a handler that has `SA_RESTART`.
pub const ERESTARTSYS: i64 = 512;

/// Likewise, for a call that continues as `restart_syscall`.
pub const ERESTART_RESTARTBLOCK: i64 = 516;

/// The processor of a thread, an image or a register set.
///
/// This is not the ELF class: an x32 program is a 32-bit file with x86-64 code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// x86 in 64-bit mode.
    X86_64,
    /// 32-bit x86.
    X86,
}

/// Where a call instruction leaves the return address.
///
/// Code that relies on the answer destructures it, so that a new variant does not compile there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    /// It is pushed, and so lies just below the caller's stack pointer.
    OnStack,
}

impl Arch {
    /// That of the running kernel, and of perftap itself.
    pub const NATIVE: Self = NATIVE;
    /// That of the 32-bit programs which the kernel also runs.
    pub const COMPAT: Self = COMPAT;

    /// From an ELF header's `e_machine`; `None` for a processor that perftap does not know.
    pub fn from_elf_machine(machine: u16) -> Option<Self> {
        match machine {
            libc::EM_X86_64 => Some(Self::X86_64),
            libc::EM_386 => Some(Self::X86),
            _ => None,
        }
    }

    /// The size of a general-purpose register and of a stack slot, in bytes.
    #[inline]
    pub const fn word_size(self) -> u64 {
        match self {
            Self::X86_64 => 8,
            Self::X86 => 4,
        }
    }

    /// How many bytes below its stack pointer a function may be using.
    #[inline]
    pub const fn red_zone(self) -> u64 {
        match self {
            Self::X86_64 => 128,
            Self::X86 => 0,
        }
    }

    /// Where a function finds its return address on entry.
    #[inline]
    pub const fn return_address(self) -> ReturnAddress {
        match self {
            Self::X86_64 | Self::X86 => ReturnAddress::OnStack,
        }
    }

    /// The name of a system call.
    pub fn syscall_name(self, number: i64) -> Option<&'static str> {
        let number = usize::try_from(number).ok()?;
        let name = match self {
            Self::X86_64 => syscalls::x86_64::Sysno::new(number)?.name(),
            Self::X86 => syscalls::x86::Sysno::new(number)?.name(),
        };
        Some(name.trim_start_matches("r#"))
    }

    /// The number of a system call.
    pub fn syscall_number(self, name: &str) -> Option<i64> {
        let number = match self {
            Self::X86_64 => name.parse::<syscalls::x86_64::Sysno>().ok()?.id(),
            Self::X86 => name.parse::<syscalls::x86::Sysno>().ok()?.id(),
        };
        Some(number.into())
    }
}

#[cfg(test)]
mod tests {
    use super::Arch::{X86, X86_64};

    #[test]
    fn each_processor_numbers_its_system_calls() {
        let calls = [(X86_64, 1), (X86, 1), (X86, 17), (X86_64, -1), (X86_64, 9999)];
        let names = calls.map(|(arch, number)| arch.syscall_name(number));
        assert_eq!(names, [Some("write"), Some("exit"), Some("break"), None, None]);
        assert_eq!([X86_64, X86].map(|it| it.syscall_number("execve")), [Some(59), Some(11)]);
    }
}
