//! The ring, and the thread that empties it while the session is busy.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use perftap_sys::bpf::{Map, Ring};
use perftap_sys::clock;
use rustix::event::epoll;
use rustix::io::Errno;

/// How long we wait for a program that was preempted while it wrote a record.
const PATIENCE: u64 = 50_000_000;

struct Backlog {
    ring: Ring,
    /// Records, each after its length.
    bytes: Vec<u8>,
}

impl Backlog {
    fn fill(&mut self) -> u64 {
        self.ring.drain(|record| {
            self.bytes.extend_from_slice(&(record.len() as u32).to_ne_bytes());
            self.bytes.extend_from_slice(record);
        })
    }
}

pub(super) struct Inbox {
    backlog: Arc<Mutex<Backlog>>,
    /// Closing the pipe ends the thread.
    drainer: Option<(PipeWriter, JoinHandle<()>)>,
}

impl Inbox {
    /// Once `most_waiting` bytes wait for the session, records are left to the kernel, which drops them.
    pub(super) fn new(map: &Map, size: usize, most_waiting: usize) -> io::Result<Self> {
        let backlog =
            Arc::new(Mutex::new(Backlog { ring: Ring::new(map, size)?, bytes: Vec::new() }));
        let ((stopped, stop), shared) = (io::pipe()?, backlog.clone());
        let waits = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        // A ring that holds anything counts as readable, so only its wake-ups are of use.
        let on_wake_up = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&waits, map.as_fd(), epoll::EventData::new_u64(0), on_wake_up)?;
        epoll::add(&waits, &stopped, epoll::EventData::new_u64(1), epoll::EventFlags::IN)?;
        let thread = std::thread::Builder::new().name("drain".into());
        let thread =
            thread.spawn(move || drain_when_filling(&shared, most_waiting, &waits, stopped))?;
        Ok(Self { backlog, drainer: Some((stop, thread)) })
    }

    /// Exchanges an empty buffer for one with every record up to now, and returns when that was.
    pub(super) fn take(&mut self, records: &mut Vec<u8>) -> u64 {
        let (start, mut backlog) = (clock::now(), lock(&self.backlog));
        let end = backlog.ring.end();
        while backlog.fill() < end && clock::now() - start < PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
        std::mem::swap(&mut backlog.bytes, records);
        start
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.drainer.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn lock(backlog: &Mutex<Backlog>) -> MutexGuard<'_, Backlog> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

fn drain_when_filling(
    backlog: &Mutex<Backlog>,
    most_waiting: usize,
    waits: &OwnedFd,
    _stopped: PipeReader,
) {
    let mut ready = [std::mem::MaybeUninit::uninit(); 2];
    loop {
        match epoll::wait(waits, &mut ready, None) {
            Ok((ready, _)) if ready.iter().all(|event| event.data.u64() == 0) => {}
            Err(Errno::INTR) => {}
            _ => return,
        }
        let mut backlog = lock(backlog);
        if backlog.bytes.len() < most_waiting {
            backlog.fill();
        }
    }
}
