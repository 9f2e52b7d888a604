//! The `bpf` system call: maps, programs and their links. Nothing is pinned, so closing the
//! descriptors unloads everything.

mod map;
mod program;
mod ring;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

pub use map::{Map, MapKind};
pub use program::{Code, Hook, Program, load_types};
pub use ring::Ring;

/// # Safety
///
/// `attr` must be laid out as the command expects, and its pointers valid for what it states.
unsafe fn call<T>(command: u32, attr: &mut T) -> io::Result<i32> {
    // SAFETY: as the caller guarantees.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attr, size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
///
/// As for [`call`], and the command must return a descriptor.
unsafe fn open<T>(command: u32, attr: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the kernel has just made this descriptor, so nobody else owns it.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, attr)?)) }
}

/// An object's name as the kernel takes it and `bpftool` shows it.
fn label(name: &str) -> [u8; 16] {
    let mut label = [0; 16];
    label.iter_mut().zip(name.bytes().take(15)).for_each(|(to, byte)| *to = byte);
    label
}
