//! Support for the log: errors that are logged instead of returned, and writes that no target waits for.
//!
//! Log no memory, arguments or environment of a target, and nothing between a fork and an exec or
//! in a signal handler.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd};
use std::{fmt, io, mem, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::net::SendFlags;

/// For a failure that the caller can continue after.
pub trait LogError<T> {
    /// Like `ok`, but first passes an error and its causes to `log`. The caller writes the event,
    /// so that its own module is the event's target.
    fn ok_or_log(self, log: impl FnOnce(fmt::Arguments)) -> Option<T>;
}

impl<T, E: fmt::Display> LogError<T> for Result<T, E> {
    fn ok_or_log(self, log: impl FnOnce(fmt::Arguments)) -> Option<T> {
        self.inspect_err(|error| log(format_args!("{error:#}"))).ok()
    }
}

thread_local! {
    /// The lines of a thread that is inside [`defer`].
    static DEFERRED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Lines that are written when this is dropped.
pub struct DeferredLines(Vec<String>);

impl Drop for DeferredLines {
    fn drop(&mut self) {
        // A log that cannot be written cannot say so either.
        self.0.drain(..).for_each(|line| _ = write_line(line));
    }
}

/// Holds back this thread's lines during `work`, which stops a target. Even a write to a regular
/// file can block, and the target may be the server of that file system.
pub fn defer<T>(work: impl FnOnce() -> T) -> (T, DeferredLines) {
    DEFERRED.set(Some(Vec::new()));
    let result = work();
    (result, DeferredLines(DEFERRED.take().unwrap_or_default()))
}

/// Writes a line of up to `PIPE_BUF` bytes to standard error, unless it is deferred.
pub fn write_line(line: String) -> io::Result<()> {
    DEFERRED.with_borrow_mut(|deferred| match deferred {
        Some(lines) => {
            lines.push(line);
            Ok(())
        }
        None => write_without_blocking(io::stderr(), line.as_bytes()).map(drop),
    })
}

/// Fails with `WouldBlock` if a pipe, socket or terminal has no room, so that the session never
/// waits for whoever reads the log.
fn write_without_blocking(file: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    let file = file.as_fd();
    Ok(match FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode) {
        FileType::Socket => {
            rustix::net::send(file, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        }
        FileType::Fifo | FileType::CharacterDevice => without_sigttou(|| write_stream(file, bytes)),
        _ => rustix::io::write(file, bytes),
    }?)
}

fn write_stream(file: BorrowedFd, bytes: &[u8]) -> rustix::io::Result<usize> {
    // Setting `O_NONBLOCK` on the file itself would affect a launched program, which shares it.
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    if let Ok(own) = rustix::fs::open(crate::handle::path_of(&file), flags, Mode::empty()) {
        return rustix::io::write(own, bytes);
    }
    // It may belong to another user. Then the best that we can do is to check for room first.
    match poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(&Timespec::default()))? {
        0 => Err(rustix::io::Errno::WOULDBLOCK),
        _ => rustix::io::write(file, bytes),
    }
}

/// With `stty tostop`, a background job's write to its terminal stops it unless this is blocked.
fn without_sigttou<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: zeroed sets are valid, and the pointers refer to locals.
    let before = unsafe {
        let (mut set, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigaddset(&mut set, libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut before);
        before
    };
    let result = work();
    // SAFETY: the kernel has filled in this set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    result
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn deferred_lines_are_kept_in_order() {
        let ((), mut lines) =
            defer(|| ["a", "b"].into_iter().for_each(|it| write_line(it.into()).unwrap()));
        assert_eq!(mem::take(&mut lines.0), ["a", "b"]);
        assert!(DEFERRED.take().is_none());
    }

    #[test]
    fn a_full_pipe_or_socket_does_not_block() {
        let ((_reader, pipe), (_peer, socket)) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
        for file in [pipe.as_fd(), socket.as_fd()] {
            assert_eq!(write_without_blocking(file, b"line").unwrap(), 4);
            let error = (0..1 << 20).find_map(|_| write_without_blocking(file, &[0; 999]).err());
            assert_eq!(error.unwrap().kind(), io::ErrorKind::WouldBlock);
            assert!(!rustix::fs::fcntl_getfl(file).unwrap().contains(OFlags::NONBLOCK));
        }
    }
}
