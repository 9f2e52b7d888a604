//! The ring, and the thread that empties it while the session is busy.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use perftap_sys::bpf::{Map, Ring};
use perftap_sys::clock;
use perftap_sys::threads::{Watcher, lock};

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
    _drainer: Watcher,
}

impl Inbox {
    /// Once `most_waiting` bytes wait for the session, records are left to the kernel, which drops them.
    pub(super) fn new(map: &Map, size: usize, most_waiting: usize) -> io::Result<Self> {
        let backlog =
            Arc::new(Mutex::new(Backlog { ring: Ring::new(map, size)?, bytes: Vec::new() }));
        let shared = backlog.clone();
        let _drainer = Watcher::spawn("drain", [map.as_fd()], move || {
            let mut backlog = lock(&shared);
            if backlog.bytes.len() < most_waiting {
                backlog.fill();
            }
        })?;
        Ok(Self { backlog, _drainer })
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
