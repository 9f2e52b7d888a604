//! Receives signals through a signalfd, so that they can be polled together with sockets.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// Receives the signals that ask perftap to stop. It also becomes readable when a child ends.
pub struct Signals(OwnedFd);

/// A request to stop.
#[derive(Clone, Copy, Debug)]
pub struct Interrupt {
    /// The signal.
    pub number: i32,
    /// Whether a terminal sent it, in which case a launched program got it too.
    pub from_terminal: bool,
}

impl Signals {
    /// Blocks the signals in this thread, and so in those that it starts from now on.
    pub fn block() -> io::Result<Self> {
        // SAFETY: zeroed sets and actions are valid, and every pointer refers to a local.
        unsafe {
            let (mut set, mut hangup) = (zeroed(), zeroed::<libc::sigaction>());
            libc::sigemptyset(&mut set);
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT, libc::SIGCHLD] {
                libc::sigaddset(&mut set, signal);
            }
            // Under `nohup` it stays ignored.
            libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut hangup);
            if hangup.sa_sigaction != libc::SIG_IGN {
                libc::sigaddset(&mut set, libc::SIGHUP);
            }
            // A write past `RLIMIT_FSIZE` should return an error, not kill us.
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// The next request to stop, if one has come.
    pub fn interrupt(&self) -> Option<Interrupt> {
        loop {
            // SAFETY: a zeroed `signalfd_siginfo` is valid, and the read is limited to its size.
            let (info, length) = unsafe {
                let mut info: libc::signalfd_siginfo = zeroed();
                let length =
                    libc::read(self.0.as_raw_fd(), (&raw mut info).cast(), size_of_val(&info));
                (info, length)
            };
            let (number, from_terminal) = (info.ssi_signo as i32, info.ssi_code == libc::SI_KERNEL);
            match number {
                _ if length <= 0 => return None,
                libc::SIGCHLD => {}
                // Ctrl-\ is meant for the program: a JVM prints a thread dump and keeps running.
                libc::SIGQUIT if from_terminal => {}
                _ => return Some(Interrupt { number, from_terminal }),
            }
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
