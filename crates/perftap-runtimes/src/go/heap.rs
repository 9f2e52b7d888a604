//! Records a Go program's allocations, from the changes in its heap profile.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perftap_format::{Block, Found};
use perftap_proc as proc;
use perftap_proc::files::without_deleted_suffix;
use perftap_stacks::{ManagedObjectTable, Mapping, RawSample};
use perftap_sys::clock;
use perftap_sys::watchdog::MemoryRestorer;
use rustc_hash::FxHashMap;

use super::IDLE_FACTOR;
use super::buckets::HeapProfile;
use super::goroutines::words;
use crate::frames::LoadedImage;
use crate::jit::ProcessFs;
use crate::runtime::{DEFAULT_HEAP_INTERVAL, SessionContext};

/// Once sampling is on, the first allocation on each of the runtime's processors is sampled whatever its
/// size. Those of busy processors are left out.
const SETTLING_TIME: Duration = Duration::from_millis(5);

/// The most sampled objects that may be alive at once.
const MAX_ALIVE: u64 = 1 << 22;

pub(crate) struct GoHeap {
    profile: HeapProfile,
    memory: File,
    /// The sampling interval to set, if sampling is off.
    wanted_interval: u32,
    /// Switches sampling off again.
    restorer: Option<MemoryRestorer>,
    /// The numbers of each bucket's recorded objects that have not been freed.
    alive: FxHashMap<usize, Vec<u64>>,
    alive_count: u64,
    last_number: u64,
    due: u64,
}

impl GoHeap {
    pub(crate) fn new(
        mapping: &Mapping,
        process_fs: &ProcessFs,
        interval: Option<u32>,
    ) -> Result<Self> {
        let profile = HeapProfile::new(LoadedImage::of(mapping).map_err(|why| anyhow!(why))?);
        let profile =
            profile.context("perftap knows the heap profile only of Go 1.19 and later")?;
        let thread = proc::non_exiting_thread(process_fs.pid).context("it exited too soon")?;
        let memory = proc::open_memory_for_writing(thread).ok().or_else(|| process_fs.memory());
        let memory =
            memory.context("this user may not read its memory; run perftap with `sudo`")?;
        // After an exec, the file is another program's memory, which must not be written to.
        let path = mapping.file.as_ref().map(|it| &*it.location.path);
        let is_same = |it: &proc::MapsEntry| {
            (it.start, it.offset) == (mapping.start, mapping.offset)
                && path.is_some_and(|path| {
                    without_deleted_suffix(path) == without_deleted_suffix(&it.path)
                })
        };
        ensure!(process_fs.maps().iter().any(is_same), "it ended too soon");
        let (restorer, alive, alive_count, last_number, due) = Default::default();
        let wanted_interval = interval.unwrap_or(DEFAULT_HEAP_INTERVAL);
        Ok(Self {
            profile,
            memory,
            wanted_interval,
            restorer,
            alive,
            alive_count,
            last_number,
            due,
        })
    }

    /// Leaves out what a running program has allocated so far.
    pub(crate) fn skip_earlier(&mut self) -> Result<()> {
        self.switch_on()?;
        std::thread::sleep(SETTLING_TIME);
        self.profile.read(&|address, bytes| self.memory.read_exact_at(bytes, address).is_ok());
        Ok(())
    }

    /// Returns the sampling interval; `None` after an exit. A program that is starting may still set
    /// it to 0.
    fn switch_on(&mut self) -> Result<Option<u32>> {
        let read = |address, bytes: &mut [u8]| self.memory.read_exact_at(bytes, address).is_ok();
        match words(self.profile.rate, &read) {
            Some([0]) => {}
            rate => return Ok(rate.map(|[it]| it.try_into().unwrap_or(u32::MAX))),
        }
        let (address, wanted) = (self.profile.rate, u64::from(self.wanted_interval));
        if self.restorer.is_none() {
            let restorer = MemoryRestorer::new(&self.memory, address, wanted, 0);
            self.restorer = Some(restorer.context("cannot start a process; check `ulimit -u`")?);
        }
        if self.memory.write_all_at(&wanted.to_le_bytes(), address).is_err() {
            bail!(
                "it does not sample its allocations, and this user may not switch that on; run perftap with `sudo`"
            );
        }
        Ok(Some(self.wanted_interval))
    }

    /// Records the changes, if a reading is due or `is_last`.
    pub(crate) fn tick(
        &mut self,
        (pid, is_last): (u32, bool),
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) -> Result<()> {
        let now = session.now();
        let Some(interval) = self.switch_on()?.filter(|_| is_last || now >= self.due) else {
            return Ok(());
        };
        let (began, is_on) = (clock::thread_cpu_time(), session.was_enabled(now, pid, None));
        let changes =
            self.profile.read(&|address, bytes| self.memory.read_exact_at(bytes, address).is_ok());
        self.due = now + (clock::thread_cpu_time() - began) * IDLE_FACTOR;
        ensure!(
            !self.profile.is_full(),
            "it allocates from too many stacks; try a longer --interval"
        );
        for (index, [allocated, freed]) in changes {
            self.alive_count = self.alive_count.saturating_add(allocated);
            ensure!(
                self.alive_count <= MAX_ALIVE,
                "it has too many samples; try a longer --interval"
            );
            let (bucket, alive) =
                (&self.profile.buckets[index], self.alive.entry(index).or_default());
            let recorder = session.recorder();
            let (time, first) = (recorder.relative(now), self.last_number + 1);
            self.last_number += allocated;
            // Those of a pause are kept too, since their frees will come.
            alive.extend(first..=self.last_number);
            if let Some(thread) = recorder.thread(pid, 0, now).filter(|_| is_on && allocated > 0) {
                let frames = bucket.stack.0.iter().map(|&it| (it, Found::ByTable)).collect();
                let stack = recorder.stack(pid, pid, &RawSample::unwound(frames, bucket.stack.1));
                for number in first..=self.last_number {
                    let block = Block { thread, stack, size: bucket.size, interval };
                    objects.allocate(time, (pid, number), None, block, session.recorder().writer());
                    session.count_allocation();
                }
            }
            // The runtime only counts frees. With the newest taken, what stays alive is the growth.
            let freed = alive.split_off(alive.len().saturating_sub(freed as usize));
            self.alive_count -= freed.len() as u64;
            objects.reclaim(time, (pid, &freed), None, session.recorder().writer());
        }
        Ok(())
    }
}
