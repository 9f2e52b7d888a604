//! Holds a program in its exec until we can patch it. No signal is used, so its parent sees nothing.
//!
//! Only known files are watched: watching a whole file system would put every exec on the machine at
//! our mercy.

use std::io::{self, PipeReader, PipeWriter};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use perftap_sys::fanotify::ExecWatch;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// How long an exec waits for the session. Before Linux 6.8 it takes all of this, since a thread
/// cannot be seized while it is held.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

/// Watches some files until it is dropped.
pub struct Gate {
    arrivals: Receiver<Held>,
    _stop: PipeWriter,
}

/// A process that waits in its exec. Dropping this lets it go on.
pub struct Held {
    /// Its pid.
    pub pid: u32,
    _release: Sender<()>,
}

impl Gate {
    /// Fails without root, and if none of the files exists.
    pub fn new(files: &[PathBuf]) -> io::Result<Self> {
        let watch = ExecWatch::new()?;
        if files.iter().filter(|file| file.is_file() && watch.add(file).is_ok()).count() == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let ((stopped, stop), (sender, arrivals)) = (io::pipe()?, mpsc::channel());
        std::thread::Builder::new().spawn(move || guard(&watch, &stopped, &sender))?;
        Ok(Self { arrivals, _stop: stop })
    }

    /// The next process that has come.
    pub fn arrival(&self) -> Option<Held> {
        self.arrivals.try_recv().ok()
    }
}

fn guard(watch: &ExecWatch, stopped: &PipeReader, arrivals: &Sender<Held>) {
    let mut waits = [PollFd::new(stopped, PollFlags::IN), PollFd::new(watch, PollFlags::IN)];
    while matches!(poll(&mut waits, None), Ok(_) | Err(Errno::INTR))
        && waits[0].revents().is_empty()
    {
        if let Some(exec) = watch.waiting() {
            let (release, released) = mpsc::channel();
            arrivals.send(Held { pid: exec.pid, _release: release }).ok();
            released.recv_timeout(LONGEST_HOLD).ok();
        }
    }
}
