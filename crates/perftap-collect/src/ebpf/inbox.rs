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

use super::records::Record;

/// The most that may wait for the session. Past it we leave records to the kernel, which drops them.
const BACKLOG_LIMIT: usize = 256 << 20;

/// What a buffer shrinks to after a burst.
const USUAL_SIZE: usize = 8 << 20;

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
    spare: Vec<u8>,
    /// No later record may claim an earlier time.
    latest: u64,
    /// Closing the pipe ends the thread.
    drainer: Option<(PipeWriter, JoinHandle<()>)>,
}

impl Inbox {
    pub(super) fn new(map: &Map, size: usize) -> io::Result<Self> {
        let backlog =
            Arc::new(Mutex::new(Backlog { ring: Ring::new(map, size)?, bytes: Vec::new() }));
        let ((stopped, stop), shared) = (io::pipe()?, backlog.clone());
        let waits = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        // A ring that holds anything counts as readable, so only its wake-ups are of use.
        let on_wake_up = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&waits, map.as_fd(), epoll::EventData::new_u64(0), on_wake_up)?;
        epoll::add(&waits, &stopped, epoll::EventData::new_u64(1), epoll::EventFlags::IN)?;
        let thread = std::thread::Builder::new().name("drain".into());
        let thread = thread.spawn(move || drain_when_filling(&shared, &waits, stopped))?;
        Ok(Self { backlog, spare: Vec::new(), latest: 0, drainer: Some((stop, thread)) })
    }

    /// Shows every record up to now to `visit`, with the time that it counts at, and returns the time
    /// that they reach to. The ring's order is that of cause and effect, so where a record was stamped
    /// a moment before the one ahead of it, it is the time that gives way.
    pub(super) fn take(&mut self, mut visit: impl FnMut(Record, u64)) -> u64 {
        let (start, mut backlog) = (clock::now(), lock(&self.backlog));
        let end = backlog.ring.end();
        while backlog.fill() < end && clock::now() - start < PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
        std::mem::swap(&mut backlog.bytes, &mut self.spare);
        drop(backlog);
        let mut rest = &self.spare[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let bytes;
            (bytes, rest) = after.split_at(u32::from_ne_bytes(*length) as usize);
            if let Some(record) = Record::parse(bytes) {
                self.latest = self.latest.max(record.time);
                visit(record, self.latest);
            }
        }
        let used = self.spare.len();
        self.spare.clear();
        self.spare.shrink_to(USUAL_SIZE.max(2 * used));
        self.latest = self.latest.max(start);
        self.latest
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

fn drain_when_filling(backlog: &Mutex<Backlog>, waits: &OwnedFd, _stopped: PipeReader) {
    let mut ready = [std::mem::MaybeUninit::uninit(); 2];
    loop {
        match epoll::wait(waits, &mut ready, None) {
            Ok((ready, _)) if ready.iter().all(|event| event.data.u64() == 0) => {}
            Err(Errno::INTR) => {}
            _ => return,
        }
        let mut backlog = lock(backlog);
        if backlog.bytes.len() < BACKLOG_LIMIT {
            backlog.fill();
        }
    }
}
