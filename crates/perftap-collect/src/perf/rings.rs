//! Each CPU's two ring buffers, and the thread that empties them while the session is busy.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use perftap_sys::clock;
use perftap_sys::perf::{Event, Ring};
use perftap_sys::threads::{Watcher, lock};
use rustix::io::Errno;

use super::attrs;
use super::records::{self, Body, Entry};
use super::ring_size::{LockLimit, SMALLEST, size_per_cpu, tracking_size};
use crate::denial::{self, RAISE_LOCKED_MEMORY, Wanted};
use crate::{Trouble, proc};

/// The most that may wait for the session. Past it we leave samples to the kernel, which drops them.
const BACKLOG_LIMIT: usize = 256 << 20;

/// Forks and mappings have a ring of their own, so that a burst of samples cannot push them out.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Samples,
    Tracking,
}

struct CpuRings {
    cpu: u32,
    samples: Ring,
    tracking: Ring,
}

struct Inbox {
    rings: Vec<CpuRings>,
    sample_type: u64,
    entries: Vec<Entry>,
    backlog: usize,
    trouble: Trouble,
    lost_samples: u64,
}

/// What the rings held.
pub(super) struct Batch {
    /// In order of time, up to `until`.
    pub(super) entries: Vec<Entry>,
    pub(super) until: u64,
    pub(super) trouble: Trouble,
    pub(super) lost_samples: u64,
}

pub(super) struct Rings {
    inbox: Arc<Mutex<Inbox>>,
    /// Of each ring of samples.
    size: usize,
    /// Whether the limit on locked memory has reduced it.
    is_reduced: bool,
    _drainer: Watcher,
}

impl Rings {
    /// The most that rings of `wanted` bytes of samples per CPU take together.
    pub(super) fn pinned_memory(wanted: usize) -> usize {
        let cpus = proc::online_cpus().len();
        let size = size_per_cpu(wanted, cpus);
        cpus * (size + tracking_size(size))
    }

    /// Maps rings of `wanted` bytes of samples per CPU, or as much as this account may lock.
    pub(super) fn new(wanted: usize, sample_type: u64) -> Result<Self> {
        let cpus = proc::online_cpus();
        let full_size = size_per_cpu(wanted, cpus.len());
        let mut size = LockLimit::raise().map_or(full_size, |it| it.fit(full_size, cpus.len()));
        // The kernel does not tell how much of the user's allowance other processes hold.
        let rings = loop {
            match cpus.iter().map(|&cpu| CpuRings::new(cpu, size)).collect::<Result<Vec<_>, _>>() {
                Ok(rings) => break rings,
                Err(Refusal::Memory) if size > SMALLEST => size /= 2,
                Err(refusal) => return Err(refusal.explain()),
            }
        };
        let (entries, backlog, trouble, lost_samples) = Default::default();
        let inbox = Inbox { rings, sample_type, entries, backlog, trouble, lost_samples };
        let inbox = Arc::new(Mutex::new(inbox));
        let _drainer = spawn_drainer(&inbox)?;
        Ok(Self { inbox, size, is_reduced: size < full_size, _drainer })
    }

    /// Maps rings for the CPUs that have come online. Returns whether there are any.
    pub(super) fn add_new_cpus(&mut self) -> Result<bool> {
        let known = self.cpus();
        let new = proc::online_cpus().into_iter().filter(|cpu| !known.contains(cpu));
        // What the limit on locked memory has left may be less than the others have.
        let open = |cpu| CpuRings::new(cpu, self.size).or_else(|_| CpuRings::new(cpu, SMALLEST));
        let new: Vec<_> = new.map(open).collect::<Result<_, _>>().map_err(Refusal::explain)?;
        if new.is_empty() {
            return Ok(false);
        }
        lock(&self.inbox).rings.extend(new);
        self._drainer = spawn_drainer(&self.inbox)?;
        Ok(true)
    }

    /// What to say once records have been lost, if larger rings could have been had.
    pub(super) fn limit_notice(&self) -> Option<String> {
        self.is_reduced.then(|| {
            format!(
                "Records were lost from ring buffers that the limit on locked memory had cut to {} KiB \
                 per CPU; {RAISE_LOCKED_MEMORY}.",
                self.size >> 10
            )
        })
    }

    pub(super) fn cpus(&self) -> Vec<u32> {
        lock(&self.inbox).rings.iter().map(|rings| rings.cpu).collect()
    }

    /// Sends an event's records to a ring of the CPU at `index` in [`cpus`](Self::cpus).
    pub(super) fn connect(&self, event: &Event, index: usize, stream: Stream) -> io::Result<()> {
        let rings = &lock(&self.inbox).rings[index];
        event.write_to(match stream {
            Stream::Samples => &rings.samples,
            Stream::Tracking => &rings.tracking,
        })
    }

    /// Everything up to now. A record is written before anything that it causes can happen, so what
    /// precedes `until` on one CPU has all its causes from the others with it.
    pub(super) fn take(&self) -> Batch {
        let until = clock::now();
        let mut inbox = lock(&self.inbox);
        inbox.backlog = 0;
        inbox.drain();
        let later = inbox.entries.extract_if(.., |entry| entry.time > until).collect();
        let mut entries = std::mem::replace(&mut inbox.entries, later);
        let trouble = std::mem::take(&mut inbox.trouble);
        let lost_samples = std::mem::take(&mut inbox.lost_samples);
        drop(inbox);
        entries.sort_by_key(|entry| entry.time);
        Batch { entries, until, trouble, lost_samples }
    }
}

fn spawn_drainer(inbox: &Arc<Mutex<Inbox>>) -> io::Result<Watcher> {
    let (shared, locked) = (inbox.clone(), lock(inbox));
    let wakers = locked.rings.iter().flat_map(|it| [it.samples.as_fd(), it.tracking.as_fd()]);
    Watcher::spawn("drain", wakers, move || {
        let mut inbox = lock(&shared);
        if inbox.backlog < BACKLOG_LIMIT {
            inbox.drain();
        }
    })
}

impl Inbox {
    fn drain(&mut self) {
        for CpuRings { cpu, samples, tracking } in &mut self.rings {
            for (ring, stream) in [(samples, Stream::Samples), (tracking, Stream::Tracking)] {
                // The kernel reports a loss only with the next record, which may never come.
                let (mut lost, room) = (false, ring.free_space());
                let mut largest = 0;
                ring.drain(|record| {
                    largest = largest.max(record.body.remaining());
                    match (records::parse(record, self.sample_type, *cpu), stream) {
                        (Some(Entry { body: Body::Lost(count), .. }), _) => {
                            lost = true;
                            self.lost_samples +=
                                if let Stream::Samples = stream { count } else { 0 };
                        }
                        (Some(Entry { body: Body::Throttled, .. }), _) => {
                            self.trouble.throttled = true
                        }
                        (Some(entry), _) => {
                            self.backlog += entry.size();
                            self.entries.push(entry);
                        }
                        (None, _) => {}
                    }
                });
                match stream {
                    Stream::Samples => self.trouble.overrun |= lost || room <= largest,
                    Stream::Tracking => self.trouble.lost_track |= lost || room <= largest,
                }
            }
        }
    }
}

enum Refusal {
    Memory,
    Event(io::Error),
}

impl Refusal {
    fn explain(self) -> anyhow::Error {
        match self {
            Self::Memory => anyhow!(
                "cannot lock memory for the kernel's sample buffers; end this account's other recordings, \
                 or {RAISE_LOCKED_MEMORY}"
            ),
            Self::Event(error) => {
                anyhow!("cannot record: {}", denial::explain(&error, Wanted::Sampling))
            }
        }
    }
}

impl CpuRings {
    fn new(cpu: u32, size: usize) -> Result<Self, Refusal> {
        let ring = |size: usize| {
            let owner =
                Event::open(&attrs::ring_owner(size / 8), 0, cpu as i32).map_err(Refusal::Event)?;
            Ring::new(owner, size).map_err(|error| match Errno::from_io_error(&error) {
                Some(Errno::PERM | Errno::NOMEM) => Refusal::Memory,
                _ => Refusal::Event(error),
            })
        };
        Ok(Self { cpu, samples: ring(size)?, tracking: ring(tracking_size(size))? })
    }
}
