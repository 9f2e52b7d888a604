//! Each CPU's two ring buffers, and the thread that empties them while the session is busy.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use perftap_proc as proc;
use perftap_sys::clock;
use perftap_sys::perf::{Event, Ring};
use perftap_sys::threads::{Watcher, lock};
use rustix::io::Errno;

use super::attrs;
use super::records::{self, Body, Entry};
use super::ring_size::{LockLimit, MIN_SIZE, size_per_cpu, tracking_size};
use crate::LossFlags;
use crate::denial::{self, EventScope, RAISE_LOCKED_MEMORY};

/// The most bytes that may be pending. Beyond it the rings are not drained, and the kernel drops
/// samples.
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

struct RingReader {
    rings: Vec<CpuRings>,
    sample_type: u64,
    entries: Vec<Entry>,
    backlog: usize,
    loss_flags: LossFlags,
    lost_samples: u64,
}

/// The records drained from the rings.
pub(super) struct RingBatch {
    /// In order of time, up to `until`.
    pub(super) entries: Vec<Entry>,
    pub(super) until: u64,
    pub(super) loss_flags: LossFlags,
    pub(super) lost_samples: u64,
}

pub(super) struct Rings {
    reader: Arc<Mutex<RingReader>>,
    /// The size of each sample ring.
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

    /// Maps rings of `wanted` bytes of samples per CPU, or as much as this user may lock.
    pub(super) fn new(wanted: usize, sample_type: u64) -> Result<Self> {
        let cpus = proc::online_cpus();
        let full_size = size_per_cpu(wanted, cpus.len());
        let mut size = LockLimit::raise().map_or(full_size, |it| it.fit(full_size, cpus.len()));
        // The kernel does not report how much of the user's locked memory other processes hold.
        let rings = loop {
            match cpus.iter().map(|&cpu| CpuRings::new(cpu, size)).collect::<Result<Vec<_>, _>>() {
                Ok(rings) => break rings,
                Err(RingError::Memory) if size > MIN_SIZE => size /= 2,
                Err(ring_error) => return Err(ring_error.explain()),
            }
        };
        let (entries, backlog, loss_flags, lost_samples) = Default::default();
        let reader = RingReader { rings, sample_type, entries, backlog, loss_flags, lost_samples };
        let reader = Arc::new(Mutex::new(reader));
        let _drainer = spawn_drainer(&reader)?;
        Ok(Self { reader, size, is_reduced: size < full_size, _drainer })
    }

    /// Maps rings for the CPUs that have come online. Returns whether there are any.
    pub(super) fn add_new_cpus(&mut self) -> Result<bool> {
        let known = self.cpus();
        let new = proc::online_cpus().into_iter().filter(|cpu| !known.contains(cpu));
        // The remaining locked memory may not allow the same size as on the other CPUs.
        let open = |cpu| CpuRings::new(cpu, self.size).or_else(|_| CpuRings::new(cpu, MIN_SIZE));
        let new: Vec<_> = new.map(open).collect::<Result<_, _>>().map_err(RingError::explain)?;
        if new.is_empty() {
            return Ok(false);
        }
        lock(&self.reader).rings.extend(new);
        self._drainer = spawn_drainer(&self.reader)?;
        Ok(true)
    }

    /// The notice for lost records, if the locked memory limit has reduced the rings.
    pub(super) fn limit_notice(&self) -> Option<String> {
        self.is_reduced.then(|| {
            format!(
                "Records were lost from ring buffers that the limit on locked memory had cut to {} \
                 KiB per CPU; {RAISE_LOCKED_MEMORY}.",
                self.size >> 10
            )
        })
    }

    pub(super) fn cpus(&self) -> Vec<u32> {
        lock(&self.reader).rings.iter().map(|rings| rings.cpu).collect()
    }

    /// Sends an event's records to a ring of the CPU at `index` in [`cpus`](Self::cpus).
    pub(super) fn connect(&self, event: &Event, index: usize, stream: Stream) -> io::Result<()> {
        let rings = &lock(&self.reader).rings[index];
        event.set_output(match stream {
            Stream::Samples => &rings.samples,
            Stream::Tracking => &rings.tracking,
        })
    }

    /// Takes all records up to now. A record is written before anything that it causes, so for
    /// every record before `until`, its causes on other CPUs are included too.
    pub(super) fn take(&self) -> RingBatch {
        let until = clock::now();
        let mut reader = lock(&self.reader);
        reader.backlog = 0;
        reader.drain();
        let later = reader.entries.extract_if(.., |entry| entry.time > until).collect();
        let mut entries = std::mem::replace(&mut reader.entries, later);
        let loss_flags = std::mem::take(&mut reader.loss_flags);
        let lost_samples = std::mem::take(&mut reader.lost_samples);
        drop(reader);
        entries.sort_by_key(|entry| entry.time);
        RingBatch { entries, until, loss_flags, lost_samples }
    }
}

fn spawn_drainer(reader: &Arc<Mutex<RingReader>>) -> io::Result<Watcher> {
    let (shared, locked) = (reader.clone(), lock(reader));
    let wakers = locked.rings.iter().flat_map(|it| [it.samples.as_fd(), it.tracking.as_fd()]);
    Watcher::spawn("drain", wakers, move || {
        let mut reader = lock(&shared);
        if reader.backlog < BACKLOG_LIMIT {
            reader.drain();
        }
    })
}

impl RingReader {
    fn drain(&mut self) {
        for CpuRings { cpu, samples, tracking } in &mut self.rings {
            for (ring, stream) in [(samples, Stream::Samples), (tracking, Stream::Tracking)] {
                let mut lost = false;
                let was_full = ring.drain(|record| {
                    match (records::parse(record, self.sample_type, *cpu), stream) {
                        (Some(Entry { body: Body::Lost(count), .. }), _) => {
                            lost = true;
                            self.lost_samples +=
                                if let Stream::Samples = stream { count } else { 0 };
                        }
                        (Some(Entry { body: Body::Throttled, .. }), _) => {
                            self.loss_flags.throttled = true
                        }
                        (Some(entry), _) => {
                            self.backlog += entry.size();
                            self.entries.push(entry);
                        }
                        (None, _) => {}
                    }
                });
                match stream {
                    Stream::Samples => self.loss_flags.overrun |= lost || was_full,
                    Stream::Tracking => self.loss_flags.sideband_lost |= lost || was_full,
                }
            }
        }
    }
}

enum RingError {
    Memory,
    Event(io::Error),
}

impl RingError {
    fn explain(self) -> anyhow::Error {
        match self {
            Self::Memory => anyhow!(
                "cannot lock memory for the kernel's sample buffers; end this user's other \
                 recordings, or {RAISE_LOCKED_MEMORY}"
            ),
            Self::Event(error) => {
                anyhow!("cannot record: {}", denial::explain(&error, EventScope::Sampling))
            }
        }
    }
}

impl CpuRings {
    fn new(cpu: u32, size: usize) -> Result<Self, RingError> {
        let ring = |size: usize| {
            let owner = Event::open(&attrs::ring_owner(size / 8), 0, cpu as i32)
                .map_err(RingError::Event)?;
            Ring::new(owner, size).map_err(|error| match Errno::from_io_error(&error) {
                Some(Errno::PERM | Errno::NOMEM) => RingError::Memory,
                _ => RingError::Event(error),
            })
        };
        Ok(Self { cpu, samples: ring(size)?, tracking: ring(tracking_size(size))? })
    }
}
