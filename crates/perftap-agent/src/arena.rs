//! Our side of the memory that is shared with an agent and its forks: a ring for each thread, and
//! mailboxes. The target can write anything there, so nothing that is read is trusted.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use anyhow::{Context, Result};
use perftap_sys::arch::ticks;
use perftap_sys::shared::SharedWords;
use rustix::fs::{FallocateFlags, fallocate};

use crate::layout::*;

/// How many bits of its tick an event keeps.
pub(crate) const TICK_BITS: u32 = 64 - STAMP_BITS as u32;

pub(crate) struct Arena {
    file: File,
    inode: u64,
    words: SharedWords,
}

/// What a probe has recorded.
#[derive(Clone, Copy)]
pub(crate) struct RawEvent {
    pub tick: u64,
    pub site: u32,
    /// The stack pointer in words, without its highest bits.
    pub stack: u64,
}

/// A thread that waits for us. The ids are those of its own pid namespace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    mailbox: u64,
    /// Differs from that of every other request in the arena.
    pub ticket: u64,
    pub pid: u32,
    pub tid: u32,
    pub argument: u64,
}

impl Request {
    pub fn hook(&self) -> u64 {
        self.ticket & 0xff
    }
}

impl Arena {
    pub fn new(file: File) -> Result<Self> {
        file.set_len(ARENA_SIZE).context("cannot size the agent's buffers; check `ulimit -f`")?;
        let words = SharedWords::new(&file, ARENA_SIZE as usize / 4)?;
        Ok(Self { inode: file.metadata()?.ino(), file, words })
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }

    /// Has the agent record. A thread then waits for us for `patience` ticks at most.
    pub fn open(&self, patience: u64, announces_forks: bool) {
        self.word(ARENA_ANNOUNCES_FORKS).store(announces_forks.into(), Relaxed);
        // No seat that is left from an earlier arena can hold one of these tickets.
        self.word(ARENA_TICKETS).store(ticks() >> 9, Relaxed);
        self.word(ARENA_PATIENCE).store(patience, Relaxed);
        self.beat();
        self.word(ARENA_OWNER).store(std::process::id().into(), Release);
    }

    /// Keeps threads from getting rings, or lets them.
    pub fn mute(&self, is_mute: bool) {
        self.word(ARENA_IS_MUTE).store(is_mute.into(), Release);
    }

    pub fn beat(&self) {
        self.word(ARENA_HEARTBEAT).store(ticks(), Relaxed);
    }

    /// The requests that are waiting.
    pub fn requests(&self) -> impl Iterator<Item = Request> {
        (0..MAILBOX_COUNT).map(|index| MAILBOXES + index * MAILBOX_SIZE).filter_map(|mailbox| {
            let field = |place| self.word(mailbox + place).load(Acquire);
            let ticket = Some(field(MAILBOX_REQUEST)).filter(|ticket| ticket & 0xff != 0)?;
            let (pid, tid) = (field(MAILBOX_PID) as u32, field(MAILBOX_TID) as u32);
            Some(Request { mailbox, ticket, pid, tid, argument: field(MAILBOX_ARGUMENT) })
        })
    }

    /// Lets a thread go on. Returns whether it was still waiting.
    pub fn answer(&self, request: &Request) -> bool {
        let word = self.word(request.mailbox + MAILBOX_REQUEST);
        word.compare_exchange(request.ticket, 0, AcqRel, Relaxed).is_ok()
    }

    /// The pid of a process that has confined itself since the last call.
    pub fn take_confined(&self) -> Option<u32> {
        Some(self.take(ARENA_CONFINED) as u32).filter(|&pid| pid != 0)
    }

    /// How many events threads without a ring have dropped since the last call.
    pub fn take_unseated(&self) -> u64 {
        self.take(ARENA_UNSEATED)
    }

    /// The rings that threads have.
    pub fn rings(&self) -> impl Iterator<Item = Ring<'_>> {
        (0..self.word(ARENA_REACH).load(Acquire).min(SLOT_COUNT)).filter_map(|index| {
            let ring = Ring { arena: self, index };
            (ring.ticket() != 0 && ring.ticket() == ring.field(SLOT_OWNER).load(Acquire))
                .then_some(ring)
        })
    }

    fn take(&self, place: u64) -> u64 {
        let word = self.word(place);
        if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Relaxed) }
    }

    pub fn words(&self, place: u64, count: u64) -> &[AtomicU64] {
        &self.words.wide()[place as usize / 8..][..count as usize]
    }

    pub fn word(&self, place: u64) -> &AtomicU64 {
        &self.words.wide()[place as usize / 8]
    }
}

impl Drop for Arena {
    /// Zeros turn the agent off, and take no memory.
    fn drop(&mut self) {
        self.word(ARENA_OWNER).store(0, Release);
        fallocate(
            &self.file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            0,
            ARENA_SIZE,
        )
        .ok();
    }
}

#[inline]
fn is_stamped(first: u64, index: u64) -> bool {
    first != 0 && (first ^ (index >> STAMP_SHIFT)) << TICK_BITS == 0
}

/// One thread's events.
pub(crate) struct Ring<'a> {
    arena: &'a Arena,
    index: u64,
}

impl Ring<'_> {
    /// Tells this thread's use of the ring from every other.
    pub fn ticket(&self) -> u64 {
        self.field(SLOT_READY).load(Acquire)
    }

    /// The thread's pid and tid in its own namespace.
    pub fn ids(&self) -> (u32, u32) {
        (self.field(SLOT_PID).load(Relaxed) as u32, self.field(SLOT_TID).load(Relaxed) as u32)
    }

    /// How many events the thread has dropped in all.
    pub fn dropped(&self) -> u64 {
        self.field(SLOT_DROPPED).load(Relaxed)
    }

    /// How many events wait, and how many the ring holds.
    pub fn backlog(&self) -> (u64, u64) {
        let waiting =
            self.field(SLOT_HEAD).load(Acquire).wrapping_sub(self.field(SLOT_TAIL).load(Relaxed));
        let capacity = self.place().1;
        (waiting.min(capacity), capacity)
    }

    /// Hands over up to `most` events, as far as they are whole, and returns how many.
    #[inline]
    pub fn read(&self, most: u64, mut take: impl FnMut(RawEvent)) -> u64 {
        let (start, capacity) = self.place();
        let words = &self.arena.words.wide()[start as usize / 8..][..2 * capacity as usize];
        let (events, tail) = (words.as_chunks().0, self.field(SLOT_TAIL).load(Relaxed));
        let mut count = 0;
        while count < most {
            let index = tail.wrapping_add(count);
            let [first, second] = &events[(index & (capacity - 1)) as usize];
            let first = first.load(Acquire);
            if !is_stamped(first, index) {
                break;
            }
            let second = second.load(Relaxed);
            let site = (second % (1 << SITE_BITS)) as u32;
            take(RawEvent { tick: first >> STAMP_BITS, site, stack: second >> SITE_BITS });
            count += 1;
        }
        self.skip(count);
        count
    }

    /// The two words of each event that waits, and whether the first has its stamp.
    #[inline]
    pub fn events(&self) -> impl Fn(u64) -> ([u64; 2], bool) {
        let ((start, capacity), tail) = (self.place(), self.field(SLOT_TAIL).load(Relaxed));
        let events = self.arena.words(start, 2 * capacity).as_chunks::<2>().0;
        move |index| {
            let index = tail.wrapping_add(index);
            let words =
                events[(index & (capacity - 1)) as usize].each_ref().map(|it| it.load(Acquire));
            (words, is_stamped(words[0], index))
        }
    }

    pub fn arena(&self) -> &Arena {
        self.arena
    }

    /// Passes over events.
    pub fn skip(&self, count: u64) {
        let tail = self.field(SLOT_TAIL);
        tail.store(tail.load(Relaxed).wrapping_add(count), Release);
    }

    /// Gives the ring of a thread that has ended to the next one.
    pub fn free(self) {
        self.field(SLOT_TAIL).store(self.field(SLOT_HEAD).load(Acquire), Relaxed);
        self.field(SLOT_DROPPED).store(0, Relaxed);
        self.field(SLOT_OWNER).store(0, Release);
        self.arena.word(ARENA_TAKEN).fetch_sub(1, Release);
    }

    /// Where its events start, and how many fit.
    fn place(&self) -> (u64, u64) {
        let (start, first, events) = match self.index {
            index if index < LARGE_RINGS => (RINGS, 0, LARGE_RING_EVENTS),
            index if index < LARGE_RINGS + MEDIUM_RINGS => {
                (MEDIUM_RINGS_START, LARGE_RINGS, MEDIUM_RING_EVENTS)
            }
            _ => (SMALL_RINGS_START, LARGE_RINGS + MEDIUM_RINGS, SMALL_RING_EVENTS),
        };
        (start + (self.index - first) * events * EVENT_SIZE, events)
    }

    fn field(&self, place: u64) -> &AtomicU64 {
        self.arena.word(SLOTS + self.index * SLOT_SIZE + place)
    }
}
