//! Go. Its code is native, but a goroutine waits without blocking a thread, so its waits are sampled.
//! Its allocations are read from the runtime's own heap profile.

mod buckets;
mod goroutines;
mod heap;

use std::fs::File;
use std::os::unix::fs::FileExt;

pub use buckets::HeapProfile;
pub use goroutines::Goroutines;
pub(crate) use heap::GoHeap;
use perftap_format::{Found, GoroutineWaits};
use perftap_stacks::{Mapping, RawSample};
use perftap_sys::clock;

use crate::frames::LoadedImage;
use crate::jit::ProcessFs;
use crate::runtime::SessionContext;

const MIN_INTERVAL: u64 = 10_000_000;
/// The time between readings is at least this many times the CPU time of one.
const IDLE_FACTOR: u64 = 50;

/// Samples the goroutines of one program.
pub(crate) struct GoroutineSampler {
    goroutines: Goroutines,
    memory: File,
    /// The session's time up to which waits have been recorded, and that of the next reading.
    recorded_until: u64,
    due: u64,
}

impl GoroutineSampler {
    /// The error says why not, as a clause.
    pub(crate) fn new(mapping: &Mapping, process_fs: &ProcessFs, now: u64) -> Result<Self, String> {
        let goroutines = Goroutines::new(LoadedImage::of(mapping)?);
        let goroutines = goroutines.ok_or("perftap knows the runtime only of Go 1.18 and later")?;
        let memory = process_fs.memory().ok_or(match process_fs.is_alive() {
            true => {
                "this user may not read its memory. Run perftap as root, or through its service"
            }
            false => "it exited too soon",
        })?;
        Ok(Self { goroutines, memory, recorded_until: now, due: now })
    }

    pub(crate) fn tick(&mut self, pid: u32, session: &mut dyn SessionContext) {
        let now = session.now();
        if now < self.due || now <= self.recorded_until {
            return;
        }
        let since = std::mem::replace(&mut self.recorded_until, now);
        if !session.was_enabled(now, pid, None) {
            return;
        }
        let began = clock::thread_cpu_time();
        let read = |address, bytes: &mut [u8]| self.memory.read_exact_at(bytes, address).is_ok();
        let Some(reading) = self.goroutines.read(&read) else { return };
        let recorder = session.recorder();
        let Some(thread) = recorder.thread(pid, 0, now) else { return };
        let weight = (now - since).saturating_mul(reading.scale);
        let stacks = reading.stacks.into_iter().map(|((frames, is_whole), count)| {
            let frames = frames.into_iter().map(|it| (it, Found::ByTable)).collect();
            let stack = recorder.stack(pid, pid, &RawSample::unwound(frames, is_whole));
            (stack, weight.saturating_mul(count))
        });
        let (stacks, [start, end]) =
            (stacks.collect(), [since, now].map(|it| recorder.relative(it)));
        recorder.writer().add(GoroutineWaits { start, end, thread, stacks });
        self.due = now + ((clock::thread_cpu_time() - began) * IDLE_FACTOR).max(MIN_INTERVAL);
    }
}
