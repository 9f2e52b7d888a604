//! The registers of the host's processor, as ptrace and `pt_regs` give them, and the code that
//! finishes interrupted system calls.

#[cfg(target_arch = "x86_64")]
mod x86;

pub use perftap_sys::arch::{Arch, of_thread};
#[cfg(target_arch = "x86_64")]
pub use x86::*;
