//! A small process that shuts a socket down when we stop reading it, so that its writer does not
//! block.
//!
//! No thread can do that: a stop signal, such as that of Ctrl-Z, stops them all.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, WaitOptions, getrlimit, waitpid};

/// Watches one socket. It ends when it is dropped, or when we die.
pub struct Watchdog {
    pid: Pid,
    heartbeat: Option<OwnedFd>,
}

impl Watchdog {
    /// Shuts `socket` down once it has unread bytes and `feed` was not called for `timeout`.
    pub fn new(socket: impl AsFd, timeout: Duration) -> io::Result<Self> {
        let (listener, heartbeat) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        // SAFETY: the child makes only system calls, so it needs no lock that another thread held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            pid => match Pid::from_raw(pid) {
                Some(pid) => Ok(Self { pid, heartbeat: Some(heartbeat) }),
                None => watch(socket.as_fd(), listener.as_fd(), timeout),
            },
        }
    }

    /// Shows that we are still reading.
    pub fn feed(&self) {
        // If the pipe is full, heartbeats are already pending.
        self.heartbeat.as_ref().map(|heartbeat| rustix::io::write(heartbeat, &[0]));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.heartbeat = None;
        waitpid(Some(self.pid), WaitOptions::empty()).ok();
    }
}

fn watch(socket: BorrowedFd, heartbeat: BorrowedFd, timeout: Timespec) -> ! {
    // Leave the process group that the terminal's signals go to.
    rustix::process::setsid().ok();
    let mut kept = [socket, heartbeat].map(|it| it.as_raw_fd() as u32);
    kept.sort_unstable();
    for range in [0..kept[0], kept[0] + 1..kept[1], kept[1] + 1..u32::MAX] {
        close_all(range);
    }
    loop {
        if poll(&mut [PollFd::new(&heartbeat, PollFlags::IN)], Some(&timeout)) != Ok(0) {
            if rustix::io::read(heartbeat, &mut [0; 4096]) == Ok(0) {
                break;
            }
        } else if rustix::io::ioctl_fionread(socket).is_ok_and(|unread| unread > 0) {
            rustix::net::shutdown(socket, Shutdown::Both).ok();
            break;
        }
    }
    // SAFETY: it only skips the exit handlers, which belong to the parent.
    unsafe { libc::_exit(0) }
}

fn close_all(range: std::ops::Range<u32>) {
    // SAFETY: the owners of these descriptors are in frames and threads that this process lacks.
    unsafe {
        if !range.is_empty()
            && libc::syscall(libc::SYS_close_range, range.start, range.end - 1, 0) != 0
        {
            // Before Linux 5.9.
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(1 << 20);
            for descriptor in range.take_while(|&it| u64::from(it) < limit) {
                libc::close(descriptor as i32);
            }
        }
    }
}
