//! The agent's memory in a process.
//!
//! Its code and trampolines are never unmapped: a signal frame that we cannot see might lead back
//! into them. A later attach uses them again, so that they do not pile up.

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use perftap_collect::proc::{self, MapsEntry};

use super::errand::TEXT;
use super::{Memory, Stopped};
use crate::arch::{Linked, PAGE, REACH, Trampolines};
use crate::arena::Arena;
use crate::layout::*;

const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.bin"));
const ARENA_NAME: &str = "perftap-agent";
const ARENA_PATH: &str = "/memfd:perftap-agent (deleted)";
const MOST_REGIONS: u64 = (TABLE - STATE - STATE_REGIONS) / 16 - 1;
/// Above the limit of `vm.mmap_min_addr` on any usual system.
const LOWEST_ADDRESS: u64 = 0x10000;

const PRIVATE: i32 = MAP_PRIVATE | MAP_ANONYMOUS;
const RESERVED: (i32, i32) = (PROT_NONE, PRIVATE | MAP_NORESERVE);
/// Code is never writable for the process, so a write-xor-execute policy stays whole.
const EXECUTABLE: (i32, i32) = (PROT_READ | PROT_EXEC, PRIVATE | MAP_FIXED);
const REGION: (i32, i32) = (PROT_READ | PROT_EXEC, PRIVATE | MAP_FIXED_NOREPLACE);
const WRITABLE: (i32, i32) = (PROT_READ | PROT_WRITE, PRIVATE | MAP_FIXED);
const SHARED: (i32, i32) = (PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED);

/// The system calls that are made here, for the check against seccomp filters.
pub(super) fn calls() -> Vec<(&'static str, i64, [u64; 6])> {
    let advice = |advice: i32| ("madvise", libc::SYS_madvise, [PAGE, PAGE, advice as u64, 0, 0, 0]);
    let maps = [RESERVED, EXECUTABLE, REGION, WRITABLE, SHARED];
    let maps =
        maps.map(|kind| ("mmap", libc::SYS_mmap, mmap_arguments(PAGE..2 * PAGE, kind, None)));
    let others = [
        ("memfd_create", libc::SYS_memfd_create, [1, libc::MFD_CLOEXEC.into(), 0, 0, 0, 0]),
        ("close", libc::SYS_close, [3, 0, 0, 0, 0, 0]),
        ("munmap", libc::SYS_munmap, [PAGE, PAGE, 0, 0, 0, 0]),
        advice(libc::MADV_WIPEONFORK),
        advice(libc::MADV_DONTDUMP),
    ];
    maps.into_iter().chain(others).collect()
}

/// An agent that is in a process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resident {
    base: u64,
    /// Tells its arena from all others.
    pub inode: u64,
}

impl Resident {
    /// The agent of this build among a process's mappings.
    pub fn find(maps: &[MapsEntry], memory: &Memory) -> Option<Self> {
        maps.iter().filter(|it| it.path.as_os_str() == ARENA_PATH && it.offset == 0).find_map(
            |arena| {
                let base = arena.start.checked_sub(ARENA)?;
                (memory.read(base, CODE.len()).ok()? == CODE)
                    .then_some(Self { base, inode: arena.inode })
            },
        )
    }

    /// The agent that a process has, and its memory.
    pub fn of(pid: u32) -> Option<(Self, Memory)> {
        let memory = Memory::open(proc::live_thread(pid)?).ok()?;
        Some((Self::find(&proc::maps(pid), &memory)?, memory))
    }

    /// Whether what is written into a process's private memory shows in its parent's.
    pub fn is_shared_with_parent(&self, pid: u32, memory: &Memory) -> bool {
        let (place, token) = (self.base + STATE + STATE_SCRATCH, perftap_sys::arch::ticks());
        let parent =
            proc::stat(pid).filter(|it| it.is_bare_fork).and_then(|it| Self::of(it.parent));
        parent.is_some_and(|(_, theirs)| {
            memory.write(place, &token.to_le_bytes()).is_ok() && theirs.word(place) == Some(token)
        })
    }

    /// The pid of another perftap that reads its arena.
    pub fn owner(&self, memory: &Memory) -> Option<u32> {
        let pid = memory.word(self.base + ARENA + ARENA_OWNER)? as u32;
        let is_alive = pid != std::process::id() && !proc::stat(pid)?.has_exited();
        // The pid of one that was killed may be any program's by now.
        let maps = proc::maps(pid);
        (is_alive && (maps.is_empty() || maps.iter().any(|it| it.inode == self.inode)))
            .then_some(pid)
    }

    /// Puts an agent into the process, or gives the one that it has a new arena.
    pub fn install(stopped: &mut Stopped, old: Option<Self>) -> Result<(Self, Arena)> {
        let base = match old {
            Some(old) => old.base,
            None => stopped.map(0..ARENA + ARENA_SIZE, RESERVED, None)?,
        };
        let mut fill = || {
            if old.is_none() {
                stopped.map(base..base + STATE, EXECUTABLE, None).context(
                    "a security policy forbids it new executable memory; use `--mode sample`",
                )?;
                stopped.map(base + STATE..base + ARENA, WRITABLE, None)?;
                stopped.advise(base + TABLE..base + ARENA, libc::MADV_WIPEONFORK)?;
                stopped.memory.write(base, CODE)?;
            }
            // Its filters have just been found harmless.
            stopped.memory.write(base + STATE + STATE_CONFINED, &[0; 8])?;
            stopped.share_arena(base + ARENA)
        };
        let arena = fill().inspect_err(|_| {
            if old.is_none() {
                stopped.call(libc::SYS_munmap, [base, ARENA + ARENA_SIZE, 0, 0, 0, 0], "").ok();
            }
        })?;
        Ok((Self { base, inode: arena.inode() }, arena))
    }

    /// The addresses of its regions of trampolines.
    pub fn regions(&self, memory: &Memory) -> Result<Vec<Range<u64>>> {
        let list = self.base + STATE + STATE_REGIONS;
        let region = |index: u64| {
            let start = memory.word(list + 8 + 16 * index)?;
            Some(start..start.saturating_add(memory.word(list + 16 + 16 * index)?))
        };
        let read = || (0..memory.word(list)?.min(MOST_REGIONS)).map(region).collect::<Option<_>>();
        read().context("it has exited")
    }

    /// Maps the trampolines of a file that lies at `span`, unless they are there, and tells where.
    pub fn place(
        &self,
        stopped: &mut Stopped,
        trampolines: &Trampolines,
        bias: u64,
        span: &Range<u64>,
    ) -> Result<u64> {
        let code = |region| Linked { trampolines, region, bias }.code(self.base);
        let size = trampolines.size();
        let regions = self.regions(&stopped.memory)?;
        let mut same_size = regions.iter().filter(|it| it.end - it.start == size);
        let is_same = |it: &&Range<u64>| {
            stopped.memory.read(it.start, size as usize).is_ok_and(|found| found == code(it.start))
        };
        if let Some(known) = same_size.find(is_same) {
            return Ok(known.start);
        }
        let count = regions.len() as u64;
        ensure!(count < MOST_REGIONS, "it has been patched in {count} different ways; restart it");
        let length = size.next_multiple_of(PAGE);
        let start = free_place(&proc::maps(stopped.tid()), span, length)
            .context("there is no free memory within 2 GiB of its code")?;
        stopped.map(start..start + length, REGION, None)?;
        stopped.memory.write(start, &code(start))?;
        let list = self.base + STATE + STATE_REGIONS;
        stopped
            .memory
            .write(list + 8 + 16 * count, [start, size].map(u64::to_le_bytes).as_flattened())?;
        stopped.memory.write(list, &(count + 1).to_le_bytes())?;
        Ok(start)
    }
}

impl Stopped {
    fn map(&mut self, range: Range<u64>, kind: (i32, i32), file: Option<u64>) -> Result<u64> {
        let result = self.call(libc::SYS_mmap, mmap_arguments(range, kind, file), "")?;
        result.context("it cannot map the agent's memory; check its `ulimit -v` and `ulimit -l`")
    }

    fn advise(&mut self, range: Range<u64>, advice: i32) -> Result<()> {
        let arguments = [range.start, range.end - range.start, advice as u64, 0, 0, 0];
        self.call(libc::SYS_madvise, arguments, "")?.map(drop).context("madvise failed in it")
    }

    /// The process makes the file, so it needs to see no path of ours.
    fn share_arena(&mut self, start: u64) -> Result<Arena> {
        let arguments = [TEXT, libc::MFD_CLOEXEC.into(), 0, 0, 0, 0];
        let made = self.call(libc::SYS_memfd_create, arguments, ARENA_NAME)?;
        let descriptor = made.context("it cannot open one more file; check its `ulimit -n`")?;
        let mut share = || {
            let path = format!("/proc/{}/fd/{descriptor}", self.tid());
            let arena = Arena::new(File::options().read(true).write(true).open(path)?)?;
            self.map(start..start + ARENA_SIZE, SHARED, Some(descriptor))?;
            self.advise(start..start + ARENA_SIZE, libc::MADV_DONTDUMP).map(|()| arena)
        };
        let arena = share();
        self.call(libc::SYS_close, [descriptor, 0, 0, 0, 0, 0], "")??;
        arena
    }
}

fn mmap_arguments(range: Range<u64>, (access, flags): (i32, i32), file: Option<u64>) -> [u64; 6] {
    let length = range.end - range.start;
    [range.start, length, access as u64, flags as u64, file.unwrap_or(u64::MAX), 0]
}

/// As near below the file as can be. Above it the heap or the stack may want to grow, so there it is
/// as far away as can be, and never under the stack.
fn free_place(maps: &[MapsEntry], span: &Range<u64>, length: u64) -> Option<u64> {
    let lowest = span.end.saturating_sub(REACH).max(LOWEST_ADDRESS);
    let highest = (span.start + REACH) / PAGE * PAGE;
    let starts = std::iter::once(0).chain(maps.iter().map(|it| it.end));
    let gaps = starts.zip(maps).filter(|(_, next)| next.path.as_os_str() != "[stack]");
    let places: Vec<u64> = gaps
        .filter_map(|(start, next)| {
            next.start.min(highest).checked_sub(length).filter(|&place| place >= start.max(lowest))
        })
        .collect();
    places.iter().rfind(|&&place| place < span.start).or(places.last()).copied()
}
