//! perftap's side of the memory shared with an agent and its forks: a ring for each thread, and
//! mailboxes. The target can write anything there, so nothing read from it is trusted.

mod pool;
mod ring;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use anyhow::{Context, Result};
use perftap_sys::arch::ticks;
use perftap_sys::log::LogError;
use perftap_sys::shared::SharedWords;
pub(crate) use pool::{Allocation, Pool};
pub(crate) use ring::{RawEvent, Ring, Slot};
use rustix::fs::{FallocateFlags, fallocate};
use tracing::warn;

use crate::layout::*;

/// How many bits of the TSC an event keeps.
const TSC_BITS: u32 = 64 - STAMP_BITS as u32;

/// The size of the file. It is sparse, and the target maps only what it uses.
pub(crate) const MAX_SHARED_SIZE: u64 = 160 << 20;

pub(crate) struct SharedMemory {
    file: File,
    inode: u64,
    words: SharedWords,
    slot_count: u64,
}

/// Identifies a slot or a request. It holds the thread's pid and tid in its own pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(u64);

impl Id {
    pub fn pid(self) -> u32 {
        (self.0 >> ID_PID_SHIFT) as u32
    }

    pub fn tid(self) -> u32 {
        ((self.0 % (1 << ID_PID_SHIFT)) >> ID_TID_SHIFT) as u32
    }

    /// The hook of a request; 0 while that is being written.
    pub fn hook(self) -> u64 {
        self.0 % (1 << ID_SEQUENCE_SHIFT)
    }
}

/// A request that a thread is blocked on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    mailbox: u64,
    pub id: Id,
    pub argument: u64,
}

impl SharedMemory {
    pub fn new(file: File, slot_count: u64) -> Result<Self> {
        file.set_len(MAX_SHARED_SIZE)
            .context("cannot size the agent's buffers; check `ulimit -f`")?;
        let words = SharedWords::new(&file, MAX_SHARED_SIZE as usize / 4)?;
        Ok(Self { inode: file.metadata()?.ino(), file, words, slot_count })
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }

    /// Enables recording. A thread then waits for us for at most `timeout` TSC ticks.
    pub fn open(&self, timeout: u64, reports_forks: bool) {
        self.word(SHARED_REPORTS_FORKS).store(reports_forks.into(), Relaxed);
        self.word(SHARED_TIMEOUT).store(timeout, Relaxed);
        self.heartbeat();
        self.word(SHARED_OWNER).store(std::process::id().into(), Release);
    }

    /// Pauses or resumes recording. While paused, threads get no rings.
    pub fn set_paused(&self, is_paused: bool) {
        self.word(SHARED_IS_PAUSED).store(is_paused.into(), Release);
    }

    pub fn heartbeat(&self) {
        self.word(SHARED_HEARTBEAT).store(ticks(), Relaxed);
    }

    /// The requests in all occupied mailboxes.
    pub fn requests(&self) -> impl Iterator<Item = Request> {
        (0..MAILBOX_COUNT).map(|index| MAILBOXES + index * MAILBOX_SIZE).filter_map(|mailbox| {
            let id = Some(self.word(mailbox + MAILBOX_ID).load(Acquire)).filter(|&id| id != 0)?;
            Some(Request {
                mailbox,
                id: Id(id),
                argument: self.word(mailbox + MAILBOX_ARGUMENT).load(Relaxed),
            })
        })
    }

    /// Frees a mailbox, which releases its thread. Returns whether the thread was still waiting.
    pub fn answer(&self, request: &Request) -> bool {
        let word = self.word(request.mailbox + MAILBOX_ID);
        word.compare_exchange(request.id.0, 0, AcqRel, Relaxed).is_ok()
    }

    /// The pid of a process that has entered a sandbox since the last call.
    pub fn take_sandboxed_pid(&self) -> Option<u32> {
        Some(self.take(SHARED_SANDBOXED_PID) as u32).filter(|&pid| pid != 0)
    }

    /// How many events threads without a slot have dropped since the last call.
    pub fn take_dropped(&self) -> u64 {
        self.take(SHARED_DROPPED)
    }

    /// Lets threads look for a slot again.
    pub fn announce_free_slot(&self) {
        self.take(SHARED_IS_FULL);
    }

    /// The slots that have ever been used, and `spare` more.
    pub fn slots(&self, spare: u64) -> impl Iterator<Item = Slot<'_>> {
        let used = self.word(SHARED_SLOTS_USED).load(Acquire);
        (0..used.saturating_add(spare).min(self.slot_count)).map(|index| Slot::new(self, index))
    }

    /// Where the pool starts.
    pub fn slots_end(slot_count: u64) -> u64 {
        (SLOTS + slot_count * SLOT_SIZE).next_multiple_of(crate::arch::PAGE)
    }

    fn take(&self, offset: u64) -> u64 {
        let word = self.word(offset);
        if word.load(Relaxed) == 0 { 0 } else { word.swap(0, AcqRel) }
    }

    /// The 16-byte units of an allocation.
    pub fn units(&self, allocation: Allocation) -> &[[AtomicU64; 2]] {
        &self.words.wide()[allocation.offset as usize / 8..].as_chunks().0
            [..allocation.units() as usize]
    }

    pub fn word(&self, offset: u64) -> &AtomicU64 {
        &self.words.wide()[offset as usize / 8]
    }
}

impl Drop for SharedMemory {
    /// Zeroes the memory by punching a hole, which disables the agent and frees the pages.
    fn drop(&mut self) {
        self.word(SHARED_OWNER).store(0, Release);
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, flags, 0, MAX_SHARED_SIZE)
            .ok_or_log(|error| warn!("cannot free the agent's shared memory: {error}"));
    }
}
