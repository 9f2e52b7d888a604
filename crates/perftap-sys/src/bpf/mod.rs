//! The `bpf` system call: maps, programs and their links. Nothing is pinned, so closing the
//! descriptors unloads everything.

mod map;
mod program;
mod ring;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

pub use map::{Map, MapKind};
pub use program::{Code, Hook, Program, load_btf};
pub use ring::Ring;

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

/// An object's name as the kernel takes it and `bpftool` shows it.
fn object_name(name: &str) -> [u8; 16] {
    let mut object_name = [0; 16];
    object_name.iter_mut().zip(name.bytes().take(15)).for_each(|(to, byte)| *to = byte);
    object_name
}
