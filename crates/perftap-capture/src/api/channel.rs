//! The shared memory through which a target sends API calls. Its contents are untrusted.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use perftap_sys::handle::path_of;
use perftap_sys::log::LogError;
use perftap_sys::shared::SharedWords;
use rustix::fs::{FileType, SealFlags};
use tracing::debug;

use super::{Action, Call, Scope};

// The layout of `struct perftap_channel_`, in words.
const CREDIT: usize = 0;
const STATE: usize = 1;
const APPLIED: usize = 2;
const STALLED: usize = 3;
const LAST_TOGGLE: usize = 4;
const HEAD: usize = 5;
const OFF: usize = 256;
const SCOPES: usize = 1024;
const CALLS: usize = SCOPES + 4096 * 4;
const SLOTS: u32 = 8192;
const SLOT_WORDS: usize = 80;
const TEXT: usize = 16;
const WORDS: usize = CALLS + SLOTS as usize * SLOT_WORDS;

// The values of `STATE`.
const NO_READER: u32 = 0;
const OPENED: u32 = 2;
const PUBLISHED: u32 = 3;

/// How many more calls a target writes if perftap dies now.
const FULL_CREDIT: u32 = 1 << 20;

pub struct Channel {
    /// Every reader holds a shared lock on this file, so the last reader can tell that it is last.
    file: File,
    words: SharedWords,
    inode: u64,
    /// The sequence number of the next call to read.
    cursor: u32,
    /// Calls that were still being written when they were first read.
    unfinished: Vec<u32>,
    /// The sequence number up to which calls have been delivered.
    delivered: u32,
}

impl Channel {
    /// Opens the file behind a descriptor, if it is a channel.
    pub fn open(handle: impl AsFd) -> Option<Self> {
        let stat = rustix::fs::fstat(&handle).ok()?;
        let is_file = FileType::from_raw_mode(stat.st_mode).is_file();
        (is_file && stat.st_size == (WORDS * size_of::<u32>()) as i64).then_some(())?;
        // `flock` needs an open file description of our own.
        let file = File::options().read(true).write(true).open(path_of(&handle)).ok()?;
        // Only a memfd can have this seal, so we never write to a file on disk.
        rustix::fs::fcntl_get_seals(&file)
            .ok()
            .filter(|seals| seals.contains(SealFlags::SHRINK))?;
        let words = SharedWords::new(&file, WORDS).ok()?;
        let cursor = words[HEAD].load(Acquire).saturating_sub(SLOTS);
        let inode = stat.st_ino;
        let channel =
            Self { file, words, inode, cursor, unfinished: Vec::new(), delivered: cursor };
        if channel.file.try_lock().is_ok() && channel.words[STATE].load(Acquire) >= OPENED {
            // The previous reader was killed.
            channel.reset();
        }
        channel
            .file
            .try_lock_shared()
            .ok_or_log(|error| debug!("cannot lock an API channel: {error}"));
        channel.words[STATE].fetch_max(OPENED, Release);
        channel.words[CREDIT].store(FULL_CREDIT, Release);
        Some(channel)
    }

    /// Makes the first `read` count the calls that were overwritten before we attached.
    pub fn rewind(&mut self) {
        self.cursor = 0;
    }

    /// Appends the new calls, with the target's own ids and times. Returns how many were lost.
    pub fn read(&mut self, calls: &mut Vec<Call>) -> u64 {
        self.words[CREDIT].store(FULL_CREDIT, Release);
        let head = self.words[HEAD].load(Acquire);
        let waiting = head.wrapping_sub(self.cursor);
        let first = head.wrapping_sub(waiting.min(SLOTS));
        let mut lost = u64::from(waiting.saturating_sub(SLOTS));
        (self.cursor, self.delivered) = (head, head);
        let again = std::mem::take(&mut self.unfinished).into_iter().map(|number| (number, false));
        let new = (0..waiting.min(SLOTS)).map(|step| (first.wrapping_add(step), true));
        for (number, is_new) in again.chain(new) {
            if let Some(slot) = self.copy(number) {
                calls.extend(self.decode(number, &slot));
            } else if head.wrapping_sub(number) > SLOTS || self.unfinished.len() >= SLOTS as usize {
                lost += 1;
            } else {
                self.unfinished.push(number);
                // The writer may be about to wait for our acknowledgement. Hold that back only
                // once, so that a dead writer does not block the others.
                if is_new && self.delivered == head {
                    self.delivered = number;
                }
            }
        }
        lost
    }

    /// How many calls were begun but never finished.
    pub fn unfinished(&self) -> u64 {
        self.unfinished.len() as u64
    }

    /// Publishes the pids for which collection is paused, and acknowledges the delivered calls.
    pub fn publish(&self, off: impl Iterator<Item = u32>) {
        for (word, pid) in self.words[OFF..SCOPES].iter().zip(off.chain([0])) {
            word.store(pid, Release);
        }
        self.words[STATE].store(PUBLISHED, Release);
        self.words[APPLIED].store(self.delivered, Release);
        self.words[STALLED].store(0, Release);
    }

    fn copy(&self, number: u32) -> Option<[u32; SLOT_WORDS]> {
        let slot = &self.words[CALLS + (number % SLOTS) as usize * SLOT_WORDS..][..SLOT_WORDS];
        let stamp = number.wrapping_add(1).wrapping_mul(2);
        (slot[0].load(Acquire) == stamp).then_some(())?;
        let copy = std::array::from_fn(|word| slot[word].load(Relaxed));
        fence(Acquire);
        (slot[0].load(Relaxed) == stamp).then_some(copy)
    }

    fn decode(&self, number: u32, slot: &[u32; SLOT_WORDS]) -> Option<Call> {
        let [_, kind, pid, tid, level, id, ..] = *slot;
        let [time, value, at] =
            [6, 8, 10].map(|i| u64::from(slot[i + 1]) << 32 | u64::from(slot[i]));
        let bytes = slot[TEXT..].iter().flat_map(|word| word.to_ne_bytes());
        let text = String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|&b| b != 0))).into();
        let scope = match level {
            1 => Some(Scope::Global),
            2 => Some(Scope::Process(id)),
            3 => Some(Scope::Thread(id)),
            _ => None,
        };
        let span = |number: u32| self.inode << 32 | u64::from(number);
        let action = match kind {
            1 => Action::Start(scope?),
            2 => Action::Stop(scope?),
            3 => Action::Suspend(scope?),
            4 => Action::Resume(scope?),
            5 => {
                let id = Some(value as i64).filter(|&id| id != 0);
                Action::Mark { id, text, at: Some(at).filter(|&at| at != 0) }
            }
            6 => Action::SpanBegin { span: span(number), text },
            7 => Action::SpanEnd { span: span(value as u32) },
            8 => Action::Name(scope.filter(|&scope| scope != Scope::Global)?, text),
            _ => return None,
        };
        Some(Call { time, pid, tid, action })
    }

    /// Clears the per-session state.
    fn reset(&self) {
        let used = self.words[OFF..CALLS].iter().filter(|word| word.load(Relaxed) != 0);
        used.for_each(|word| word.store(0, Relaxed));
        let head = self.words[HEAD].load(Acquire);
        for (word, value) in
            [(APPLIED, head), (LAST_TOGGLE, head), (STALLED, 0), (STATE, NO_READER)]
        {
            self.words[word].store(value, Release);
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self.file.try_lock().is_ok() {
            self.words[CREDIT].store(0, Release);
            self.reset();
        }
        // A child that we are starting may hold a copy of the descriptor.
        self.file.unlock().ok();
    }
}
