//! Reads the heap profile that Go's runtime keeps, from a program's memory, while it runs.
//!
//! The structures are those of `runtime/mprof.go`, from Go 1.19 on. Every program has that code, but
//! the linker sets the sampling rate to 0 in one that cannot write a profile.

use perftap_binary::GoCaller;
use perftap_binary::arch::{follows_call, static_accesses};

use super::goroutines::{ReadMemory, Stack, words};
use crate::frames::LoadedImage;

/// The words of a `bucket`, which its stack and its `memRecord` follow.
const BUCKET_WORDS: usize = 6;
const MEM_PROFILE: u64 = 1;
/// A record has the counts of the last finished cycle, and of three to come. Each begins with the
/// allocations and the frees.
const CYCLE_WORDS: usize = 4;
const RECORD_WORDS: usize = 4 * CYCLE_WORDS;

const MAX_DEPTH: u64 = 2048;
/// The limit on the words of all buckets with their stacks.
const MAX_WORDS: u64 = 1 << 24;
const MAX_OBJECT_SIZE: u64 = 1 << 40;

/// The sampled objects of one size from one stack.
pub struct Bucket {
    /// Their size, rounded up to a size class.
    pub size: u64,
    /// Where they were allocated.
    pub stack: Stack,
    record: u64,
    /// The allocations and the frees at the last reading.
    counts: [u64; 2],
}

/// The heap profile of one program.
pub struct HeapProfile {
    binary: LoadedImage,
    /// The address of `MemProfileRate`.
    pub(super) rate: u64,
    /// The address of `mbuckets`, and the newest bucket that has been read from that list.
    list: u64,
    newest: u64,
    /// How many words of buckets have been read.
    words_read: u64,
    /// The buckets that have been seen, the oldest first.
    pub buckets: Vec<Bucket>,
}

impl HeapProfile {
    /// `None` unless the code shows for certain where the two variables are. A stripped program does
    /// not name them.
    pub fn new(binary: LoadedImage) -> Option<Self> {
        let used_in = |functions: &[&str]| {
            let code = functions.iter().filter_map(|it| binary.image.go_function(it));
            let mut used = Vec::from_iter(code.flat_map(|it| static_accesses(&binary.image, it)));
            used.sort_unstable();
            used.dedup();
            used
        };
        let mut rate = used_in(&["runtime.profilealloc", "runtime.nextSample"]);
        let settings = used_in(&["runtime.parsedebugvars", "runtime.parsegodebug"]);
        rate.retain(|it| settings.contains(it));
        let (&[rate], &[list]) = (&rate[..], &used_in(&["runtime.mProf_FlushLocked"])[..]) else {
            return None;
        };
        let [rate, list] = [rate, list].map(|it| it.wrapping_add(binary.bias));
        Some(Self { binary, rate, list, newest: 0, words_read: 0, buckets: Vec::new() })
    }

    /// The index of each bucket that has changed since the last reading, with its new allocations and
    /// frees.
    pub fn read(&mut self, memory: ReadMemory) -> Vec<(usize, [u64; 2])> {
        self.add_new_buckets(memory);
        let change = |(index, bucket): (usize, &mut Bucket)| {
            let first = counts(bucket.record, memory).filter(|it| *it != bucket.counts)?;
            // At the end of a cycle the runtime adds its counts to the total before it clears them.
            let second = counts(bucket.record, memory)?;
            let change =
                [0, 1].map(|it| first[it].min(second[it]).saturating_sub(bucket.counts[it]));
            bucket.counts = [0, 1].map(|it| bucket.counts[it] + change[it]);
            Some((index, change))
        };
        self.buckets.iter_mut().enumerate().filter_map(change).collect()
    }

    /// Whether it takes no more buckets.
    pub(super) fn is_full(&self) -> bool {
        self.words_read >= MAX_WORDS
    }

    /// The runtime adds buckets at the head, and never frees one.
    fn add_new_buckets(&mut self, memory: ReadMemory) -> Option<()> {
        let ([head], mut new) = (words(self.list, memory)?, Vec::new());
        let mut address = head;
        while address != self.newest && !self.is_full() {
            let [_, next, kind, _, size, depth] = words::<BUCKET_WORDS>(address, memory)?;
            (kind == MEM_PROFILE && depth <= MAX_DEPTH && size <= MAX_OBJECT_SIZE).then_some(())?;
            self.words_read += (BUCKET_WORDS + RECORD_WORDS) as u64 + depth;
            let (start, mut stack) =
                (address.wrapping_add(8 * BUCKET_WORDS as u64), vec![[0; 8]; depth as usize]);
            memory(start, stack.as_flattened_mut()).then_some(())?;
            let stack = self.physical_frames(stack.into_iter().map(u64::from_le_bytes));
            new.push(Bucket { size, stack, record: start.wrapping_add(8 * depth), counts: [0; 2] });
            address = next;
        }
        self.buckets.extend(new.into_iter().rev());
        self.newest = head;
        Some(())
    }

    /// For the callers of an inlined function, the runtime adds addresses that follow no call.
    fn physical_frames(&self, addresses: impl Iterator<Item = u64>) -> Stack {
        let LoadedImage { image, bias, .. } = &self.binary;
        let (mut frames, mut function) = (Vec::new(), None);
        for address in addresses.map(|it| it.wrapping_sub(*bias)) {
            let own = image.go_function_start(address.wrapping_sub(1));
            if std::mem::replace(&mut function, own) != own || follows_call(image, address) {
                frames.push(address.wrapping_sub(1));
            }
        }
        let is_whole =
            frames.last().is_some_and(|&it| matches!(image.go_caller(it), Some(GoCaller::None)));
        (frames.into_iter().map(|it| it.wrapping_add(*bias)).collect(), is_whole)
    }
}

fn counts(record: u64, memory: ReadMemory) -> Option<[u64; 2]> {
    let record = words::<RECORD_WORDS>(record, memory)?;
    let sum = |field| {
        record.iter().skip(field).step_by(CYCLE_WORDS).fold(0, |sum, it| it.saturating_add(sum))
    };
    Some([0, 1].map(sum))
}
