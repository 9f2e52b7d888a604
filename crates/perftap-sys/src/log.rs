//! Support for the log: errors that are logged instead of returned, and writes that never block.
//!
//! Log no memory, arguments or environment of a target, and nothing between a fork and an exec or
//! in a signal handler.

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

/// Writes up to `PIPE_BUF` bytes, or fails with `WouldBlock` if a pipe, socket or terminal has no
/// room. A target may be stopped meanwhile, and must not wait for whoever reads the log.
pub fn write_without_blocking(file: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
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
