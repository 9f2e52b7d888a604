//! Small processes that act when perftap cannot: when it has been stopped, as by Ctrl-Z, or killed.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, WaitOptions, getrlimit, waitpid};

/// Shuts a socket down when we stop reading it, so that its writer does not block. It ends when it is
/// dropped, or when we die.
pub struct Watchdog {
    pid: Pid,
    heartbeat: Option<OwnedFd>,
}

/// Undoes a change to another process's memory when it is dropped, or when we die.
pub struct MemoryRestorer {
    _process: Watchdog,
}

impl MemoryRestorer {
    /// The word at `address` of a `mem` file gets back its `original` value, if it still has `ours`.
    pub fn new(memory: impl AsFd, address: u64, ours: u64, original: u64) -> io::Result<Self> {
        let _process = Watchdog::fork(memory.as_fd(), |heartbeat| {
            while rustix::io::read(heartbeat, &mut [0]) != Ok(0) {
                poll(&mut [PollFd::new(&heartbeat, PollFlags::IN)], None).ok();
            }
            let mut word = [0; 8];
            if rustix::io::pread(&memory, &mut word, address).is_ok() && word == ours.to_le_bytes()
            {
                rustix::io::pwrite(&memory, &original.to_le_bytes(), address).ok();
            }
        })?;
        Ok(Self { _process })
    }
}

impl Watchdog {
    /// Shuts `socket` down once it has unread bytes and `feed` was not called for `timeout`.
    pub fn new(socket: impl AsFd, timeout: Duration) -> io::Result<Self> {
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        Self::fork(socket.as_fd(), |heartbeat| watch(socket.as_fd(), heartbeat, timeout))
    }

    /// Runs `work` in a child that has only `kept` and the reading end of the heartbeat. It must make
    /// nothing but system calls.
    fn fork(kept: BorrowedFd, work: impl FnOnce(BorrowedFd)) -> io::Result<Self> {
        let (listener, heartbeat) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // SAFETY: the child makes only system calls, so it needs no lock that another thread held.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            pid if let Some(pid) = Pid::from_raw(pid) => {
                return Ok(Self { pid, heartbeat: Some(heartbeat) });
            }
            _ => {}
        }
        // Leave the process group that the terminal's signals go to.
        rustix::process::setsid().ok();
        let mut kept = [kept, listener.as_fd()].map(|it| it.as_raw_fd() as u32);
        kept.sort_unstable();
        for range in [0..kept[0], kept[0] + 1..kept[1], kept[1] + 1..u32::MAX] {
            close_all(range);
        }
        work(listener.as_fd());
        // SAFETY: it only skips the exit handlers, which belong to the parent.
        unsafe { libc::_exit(0) }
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

fn watch(socket: BorrowedFd, heartbeat: BorrowedFd, timeout: Timespec) {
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
