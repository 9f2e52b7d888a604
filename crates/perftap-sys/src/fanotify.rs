//! Delays the execs of chosen files with fanotify. If we die, the kernel allows them all.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use rustix::path::Arg;

/// A fanotify group that gets a permission event for each exec of its files. It needs
/// `CAP_SYS_ADMIN`.
pub struct ExecWatch(File);

/// A pending exec. Dropping this allows it.
pub struct Exec<'a> {
    /// The process that makes it.
    pub pid: u32,

    file: File,
    watch: &'a ExecWatch,
}

impl ExecWatch {
    /// Watches nothing yet.
    pub fn new() -> io::Result<Self> {
        let flags = libc::FAN_CLASS_CONTENT | libc::FAN_CLOEXEC | libc::FAN_NONBLOCK;
        // SAFETY: it takes no address, and a descriptor that it returns is new and ours.
        match unsafe { libc::fanotify_init(flags, (libc::O_RDONLY | libc::O_CLOEXEC) as u32) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: as above.
            descriptor => Ok(Self(unsafe { File::from_raw_fd(descriptor) })),
        }
    }

    /// Adds a file, under whatever name it is run.
    pub fn add(&self, file: &Path) -> io::Result<()> {
        let (path, watch) = (file.into_c_str()?, self.0.as_raw_fd());
        let (add, mask) = (libc::FAN_MARK_ADD, libc::FAN_OPEN_EXEC_PERM);
        // SAFETY: the path is a C string that outlives the call.
        match unsafe { libc::fanotify_mark(watch, add, mask, libc::AT_FDCWD, path.as_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The next pending exec, if any.
    pub fn waiting(&self) -> Option<Exec<'_>> {
        let mut bytes = [0; size_of::<libc::fanotify_event_metadata>()];
        (&self.0).read_exact(&mut bytes).ok()?;
        // SAFETY: the kernel has written one such record, and any bits are valid for it.
        let event: libc::fanotify_event_metadata = unsafe { std::mem::transmute(bytes) };
        // SAFETY: the kernel has opened the descriptor for us.
        let file = (event.fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(event.fd) })?;
        Some(Exec { pid: event.pid as u32, file: file.into(), watch: self })
    }
}

impl AsFd for ExecWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Exec<'_> {
    fn drop(&mut self) {
        let answer = [self.file.as_raw_fd() as u32, libc::FAN_ALLOW].map(u32::to_ne_bytes);
        // It fails only if the process has been killed, and so no longer waits.
        (&self.watch.0).write_all(answer.as_flattened()).ok();
    }
}
