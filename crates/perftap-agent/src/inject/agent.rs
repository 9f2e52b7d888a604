//! The agent's own code and tables in a process.
//!
//! They are never unmapped: a preempted coroutine or a signal frame that we cannot see may return
//! into them. A detach releases their pages, and a later attach reuses them.

use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, ensure};
use perftap_proc as proc;
use perftap_proc::{MapsEntry, is_exit};
use perftap_sys::log::LogError;
use tracing::warn;

use super::denial::{PTRACE_DENIED, is_denial, read_maps};
use super::mappings::{
    self, Backing, CODE_NAME, NO_MEMORY, SHARED_NAME, madvise, mmap, munlock, munmap,
};
use super::{Memory, StoppedProcess, TableSizes};
use crate::arch::{self, PAGE};
use crate::layout::*;
use crate::shared::{MAX_SHARED_SIZE, SharedMemory};

const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.bin"));

/// An agent that is in a process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Agent {
    pub(super) base: u64,
    /// The inode of its shared memory, which identifies it.
    pub inode: u64,
}

/// Where a stopped process's threads are executing.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadLocations {
    /// Whether one is in our code, or in an allocator that we have called.
    pub is_in_agent: bool,
    pub is_in_allocator: bool,
    /// Whether a message of memory mode is being written, perhaps by a coroutine that is switched
    /// out.
    is_writing_message: bool,
}

impl Agent {
    /// The agent of this build among a process's mappings.
    pub fn find(maps: &[MapsEntry], memory: &Memory) -> Option<Self> {
        maps.iter().filter(|it| mappings::is_shared_memory(it) && it.offset == 0).find_map(
            |shared| {
                let base = shared.start.checked_sub(SHARED)?;
                (memory.read(base, CODE.len()).ok()? == CODE)
                    .then_some(Self { base, inode: shared.inode })
            },
        )
    }

    /// The agent that a process has, and its memory. `None` also if it has exited, or if we may not
    /// inspect it.
    pub fn of(pid: u32) -> Result<Option<(Self, Memory)>> {
        Self::inspect(pid).or_else(|error| if is_denial(&error) { Ok(None) } else { Err(error) })
    }

    /// Like [`Self::of`], but a denial is an error. Such a process may still have an agent.
    pub fn inspect(pid: u32) -> Result<Option<(Self, Memory)>> {
        let memory = Memory::open(proc::live_thread(pid).unwrap_or(pid));
        match memory.and_then(|memory| Ok((proc::maps(pid)?, memory))) {
            Ok((maps, memory)) => Ok(Self::find(&maps, &memory).map(|agent| (agent, memory))),
            Err(error) if is_exit(&error) => Ok(None),
            // The files of an exiting process belong to root.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                proc::non_exiting_thread(pid).map_or(Ok(None), |_| Err(anyhow!(PTRACE_DENIED)))
            }
            Err(error) => Err(error).with_context(|| format!("cannot read /proc/{pid}")),
        }
    }

    /// Whether a process shares its address space with its parent, as after `vfork`.
    pub fn is_shared_with_parent(&self, pid: u32, memory: &Memory) -> Result<bool> {
        let Some(stat) = proc::stat(pid).filter(|it| it.is_fork_no_exec) else { return Ok(false) };
        let (address, token) = (self.base + STATE_SCRATCH, perftap_sys::arch::ticks());
        Ok(Self::of(stat.parent)?.is_some_and(|(_, theirs)| {
            memory.write(address, &token.to_le_bytes()).is_ok()
                && theirs.word(address) == Some(token)
        }))
    }

    /// The address of its code.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// Whether this perftap reads its shared memory.
    pub fn is_ours(&self, memory: &Memory) -> bool {
        memory.word(self.base + SHARED + SHARED_OWNER) == Some(std::process::id().into())
    }

    /// The pid of another perftap that reads its shared memory.
    pub fn owner(&self, memory: &Memory) -> Option<u32> {
        let pid = memory.word(self.base + SHARED + SHARED_OWNER)? as u32;
        let is_owner = || match proc::maps(pid) {
            // If that perftap was killed, its pid may have been reused.
            Ok(maps) => maps.iter().any(|it| it.inode == self.inode),
            Err(error) => !is_exit(&error),
        };
        (pid != std::process::id() && is_owner()).then_some(pid)
    }

    /// Injects an agent, or gives the existing one new tables and shared memory. It records nothing
    /// until `SharedMemory::open` is called.
    pub fn install(
        stopped: &mut StoppedProcess,
        old: Option<Self>,
        sizes: TableSizes,
        is_heap: bool,
    ) -> Result<(Self, SharedMemory)> {
        let maps = read_maps(stopped.tid())?;
        let mapped: Vec<_> = maps.iter().map(|it| it.start..it.end).collect();
        let base = match old {
            Some(old) => old.base,
            None => free_base(&mapped).context("its address space has no room for the agent")?,
        };
        let mut agent = Self { base, inode: 0 };
        let mut install = || {
            if old.is_none() {
                agent.map_code(stopped)?;
            }
            agent.map_tables(stopped, &maps, sizes, is_heap)
        };
        let shared = install().inspect_err(|_| {
            if old.is_none() {
                let unmapped = stopped.syscall(munmap(&(base..base + SHARED + MAX_SHARED_SIZE)));
                unmapped
                    .and_then(|it| Ok(it?))
                    .ok_or_log(|error| warn!("cannot unmap a partly installed agent: {error}"));
            }
        })?;
        agent.inode = shared.inode();
        Ok((agent, shared))
    }

    fn map_code(&self, stopped: &mut StoppedProcess) -> Result<()> {
        stopped.with_memfd(CODE_NAME, |stopped, descriptor, file| {
            file.write_all_at(CODE, 0)
                .context("cannot write the agent's code; check `ulimit -f`")?;
            match stopped.syscall(mmap(&self.code(), Backing::Code(descriptor, 0), false))? {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(error).context(
                    "a security policy forbids it new executable memory; use `--mode sample`",
                ),
                mapped => mapped.context(NO_MEMORY),
            }
        })?;
        stopped.syscall(mmap(&self.state(), Backing::Private, false))?.map(drop).context(NO_MEMORY)
    }

    fn map_tables(
        &self,
        stopped: &mut StoppedProcess,
        maps: &[MapsEntry],
        sizes: TableSizes,
        is_heap: bool,
    ) -> Result<SharedMemory> {
        let word = |offset| stopped.memory.word(self.base + offset);
        let old = TableSizes::read(word).zip(word(STATE_SHARED_SIZE)).context("it has exited")?;
        let sizes = sizes.max(old.0);
        let shared_size = SharedMemory::slots_end(sizes.slots).max(old.1.min(MAX_SHARED_SIZE));
        let shared = self.base + SHARED..self.base + SHARED + shared_size;
        let ranges: Vec<_> = sizes.ranges(self.base).chain([shared.clone()]).collect();
        let is_in_the_way = |it: &MapsEntry| {
            ranges.iter().any(|range| (range.start + 1..range.end).contains(&it.start))
        };
        ensure!(
            !maps.iter().any(is_in_the_way),
            "it has mapped memory where the agent's tables go"
        );

        let locks = mappings::locks_memory(stopped.tid());
        let memory = stopped.with_memfd(SHARED_NAME, |stopped, descriptor, file| {
            let memory = SharedMemory::new(file, sizes.slots)?;
            let mut calls =
                Vec::from_iter([self.code(), self.state()].iter().filter(|_| locks).map(munlock));
            for range in &ranges {
                let is_shared = *range == shared;
                calls.push(mmap(
                    range,
                    if is_shared { Backing::Shared(descriptor) } else { Backing::Private },
                    true,
                ));
                // With `MCL_FUTURE` the kernel has just populated it.
                calls.extend(
                    [munlock(range), madvise(range, libc::MADV_DONTNEED)].iter().filter(|_| locks),
                );
                calls.push(madvise(
                    range,
                    if is_shared { libc::MADV_DONTDUMP } else { libc::MADV_WIPEONFORK },
                ));
            }
            stopped
                .syscall_batch(self.base, &calls)?
                .into_iter()
                .try_for_each(|it| it.map(drop))
                .context(NO_MEMORY)?;
            Ok(memory)
        })?;

        let stack = maps.iter().find(|it| it.path.as_os_str() == "[stack]");
        let state = [
            (STATE_SHARED_SIZE, shared_size),
            (STATE_SHARED_KEPT, shared_size),
            (STATE_STACK_TOP, stack.map_or(0, |it| it.end)),
            (STATE_IS_HEAP, is_heap.into()),
        ];
        // Its seccomp filters have just been checked.
        let state = state.into_iter().chain(sizes.state()).chain([(STATE_DISABLED, 0)]);
        { state }.try_for_each(|(offset, value)| self.set(&stopped.memory, offset, value))?;
        Ok(memory)
    }

    /// Stops the process from recording, without affecting its forks. It need not be stopped.
    pub fn disable(&self, memory: &Memory) -> Result<()> {
        self.set(memory, STATE_DISABLED, 1)
    }

    pub fn is_restored(&self, memory: &Memory) -> bool {
        memory.word(self.base + STATE_DISABLED) == Some(RESTORED)
    }

    pub fn set_restored(&self, memory: &Memory) -> Result<()> {
        self.set(memory, STATE_DISABLED, RESTORED)
    }

    /// Whether the detours for unwinders have to stay.
    pub fn needs_unwinder(&self, memory: &Memory) -> bool {
        memory.word(self.base + STATE_NEEDS_UNWINDER) == Some(1)
    }

    pub fn is_disabled(&self, memory: &Memory) -> bool {
        memory.word(self.base + STATE_DISABLED) != Some(0)
    }

    /// The caller must have checked its seccomp filters.
    pub fn enable(&self, memory: &Memory) -> Result<()> {
        self.set(memory, STATE_DISABLED, 0)
    }

    pub fn thread_locations(
        &self,
        stopped: &StoppedProcess,
        maps: &[MapsEntry],
    ) -> ThreadLocations {
        let sizes = TableSizes::read(|offset| stopped.memory.word(self.base + offset));
        let is_heap = stopped.memory.word(self.base + STATE_IS_HEAP) != Some(0);
        let table = sizes.filter(|_| is_heap).and_then(|it| it.ranges(self.base).next());
        let table = table
            .map(|it| stopped.memory.read_some(it.start, (it.end - it.start) as usize))
            .unwrap_or_default();
        let field = |entry: &[u8], offset: u64| {
            entry[offset as usize..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it))
        };
        let in_allocator = table
            .chunks_exact(1 << THREAD_SIZE_BITS)
            .filter(|it| field(it, THREAD_ALLOCATOR_FRAME) != 0);
        let keys: Vec<u64> = in_allocator.map(|it| field(it, THREAD_HEAP_KEY)).collect();
        let registers = || stopped.threads.iter().map(|it| &it.registers);
        let is_in_allocator = registers().any(|it| keys.contains(&arch::thread_pointer(it)));
        let is_ours = |pc: u64| {
            let entry = maps.get(maps.partition_point(|it| it.end <= pc));
            entry.is_some_and(|it| it.start <= pc && mappings::is_agent_code(it))
        };
        let is_in_agent = is_in_allocator || registers().any(|it| is_ours(arch::pc_and_sp(it).0));
        let mut entries = table.chunks_exact(1 << THREAD_SIZE_BITS);
        let is_writing_message = entries.any(|it| field(it, THREAD_MESSAGES_IN_FLIGHT) as u16 != 0);
        ThreadLocations { is_in_agent, is_in_allocator, is_writing_message }
    }

    /// Call this before the thread table is cleared, which is the only record of the calls in
    /// progress.
    pub fn pin_resources_in_use(
        &self,
        memory: &Memory,
        thread_locations: ThreadLocations,
        may_throw: impl FnOnce() -> bool,
    ) -> Result<()> {
        let needs = [
            (STATE_NEEDS_UNWINDER, thread_locations.is_in_allocator && may_throw()),
            (STATE_NEEDS_POOL, thread_locations.is_writing_message),
        ];
        needs.into_iter().filter(|it| it.1).try_for_each(|(offset, _)| self.set(memory, offset, 1))
    }

    /// Releases the pages of a disabled agent, and unlocks the rest. If `is_pool_unused`, which
    /// must be certain, it also unmaps the rings.
    pub fn release_memory(
        &self,
        stopped: &mut StoppedProcess,
        maps: &[MapsEntry],
        is_pool_unused: bool,
    ) -> Result<()> {
        let word = |offset| stopped.memory.word(self.base + offset).context("it has exited");
        let sizes = TableSizes::read(|offset| word(offset).ok()).context("it has exited")?;
        let (size, kept) =
            (word(STATE_SHARED_SIZE)?.min(MAX_SHARED_SIZE), word(STATE_SHARED_KEPT)?);
        let is_pool_unused = is_pool_unused && word(STATE_NEEDS_POOL)? == 0;
        let shared = self.base + SHARED..self.base + SHARED + size;
        let code = maps.iter().filter(|it| mappings::is_agent_code(it)).map(|it| it.start..it.end);
        let droppable: Vec<_> =
            sizes.ranges(self.base).chain([shared.clone()]).chain(code).collect();
        let locks = mappings::locks_memory(stopped.tid());
        let mut calls: Vec<_> =
            droppable.iter().chain([&self.state()]).filter(|_| locks).map(munlock).collect();
        calls.extend(droppable.iter().map(|it| madvise(it, libc::MADV_DONTNEED)));
        let results = stopped.syscall_batch(self.base, &calls)?;
        // Unmap only if the thread table was cleared, since its entries point to rings.
        if is_pool_unused && kept < size && results.iter().all(Result::is_ok) {
            self.set(&stopped.memory, STATE_SHARED_SIZE, kept)?;
            stopped.syscall(munmap(&(shared.start + kept..shared.end)))??;
        }
        Ok(())
    }

    pub(super) fn set(&self, memory: &Memory, offset: u64, value: u64) -> Result<()> {
        Ok(memory.write(self.base + offset, &value.to_le_bytes())?)
    }

    fn code(&self) -> Range<u64> {
        self.base..self.base + (CODE.len() as u64).next_multiple_of(PAGE)
    }

    fn state(&self) -> Range<u64> {
        self.base + STATE..self.base + STATE_END
    }
}

/// Picks an address far from all other mappings, so that the shared memory can grow in place, but
/// near the stack, in the range that sanitizers leave to the program.
fn free_base(mapped: &[Range<u64>]) -> Option<u64> {
    const DISTANCE: u64 = 64 << 30;
    const USER_END: u64 = 1 << 47;
    // After the exec of a static PIE or of the loader itself, the only large gap may be the one
    // below the first mapping.
    let previous_ends = std::iter::once(0).chain(mapped.iter().map(|it| it.end));
    let gaps = previous_ends.zip(mapped).filter(|(_, next)| next.end <= USER_END);
    let end = gaps.filter(|(start, next)| next.start - start >= 2 * DISTANCE).last()?.1.start;
    // A fixed distance would reveal the neighbouring mapping's address, which weakens ASLR.
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), end);
    Some(arch::page_of(end - DISTANCE - random % (DISTANCE / 4)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_goes_in_the_highest_large_gap_even_if_that_is_below_all_mappings() {
        let stack = 0x7fff_fffd_e000..0x7fff_ffff_f000;
        let vsyscall = 0xffff_ffff_ff60_0000..0xffff_ffff_ff60_1000;
        for (loader, next) in [(0x7fff_f7fc_0000, 0x7fff_f7fc_0000), (0x7f00 << 32, stack.start)] {
            let base = free_base(&[loader..loader + 0x35000, stack.clone(), vsyscall.clone()]);
            assert!((64 << 30..=80 << 30).contains(&(next - base.unwrap())), "{base:x?}");
        }
    }
}
