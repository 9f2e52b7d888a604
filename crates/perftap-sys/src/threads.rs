//! What perftap's helper threads have in common.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

/// Locks a mutex, ignoring poison: a panic in another thread must not keep us from detaching from
/// the targets.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread that runs a callback whenever one of its descriptors becomes readable. Dropping it ends
/// the thread.
pub struct Watcher {
    stop: PipeWriter,
    _stopped: PipeReader,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    /// Edge-triggered: `work` runs once for each wake-up, and not again for data that it left
    /// unread.
    pub fn spawn<'a>(
        name: &str,
        sources: impl IntoIterator<Item = BorrowedFd<'a>>,
        mut work: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        const READABLE: u64 = 0;
        const STOP: u64 = 1;
        let (waits, (stopped, stop)) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, io::pipe()?);
        epoll::add(&waits, &stopped, EventData::new_u64(STOP), EventFlags::IN)?;
        for source in sources {
            epoll::add(
                &waits,
                source,
                EventData::new_u64(READABLE),
                EventFlags::IN | EventFlags::ET,
            )?;
        }
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let mut ready = [MaybeUninit::uninit(); 64];
            loop {
                match epoll::wait(&waits, &mut ready, None) {
                    Ok((ready, _)) if ready.iter().all(|event| event.data.u64() == READABLE) => {
                        work()
                    }
                    Err(Errno::INTR) => {}
                    _ => return,
                }
            }
        })?;
        Ok(Self { stop, _stopped: stopped, thread: Some(thread) })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // A child that is being launched may hold a copy of the pipe, so closing it would not do.
        if self.stop.write_all(&[0]).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_watcher_works_once_for_each_wake_up_and_ends_when_dropped() {
        let ((source, mut feed), (done, runs)) = (io::pipe().unwrap(), channel());
        let watcher = Watcher::spawn("test", [source.as_fd()], move || done.send(()).unwrap());
        for _ in 0..3 {
            feed.write_all(b"unread").unwrap();
            runs.recv().unwrap();
        }
        drop(watcher);
        assert_eq!(runs.iter().count(), 0);
    }
}
