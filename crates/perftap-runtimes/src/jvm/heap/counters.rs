//! HotSpot's performance counters, which `jstat` reads. They tell what a pause has collected, and why.

use perftap_format::{Collection, Generation};
use perftap_stacks::RemoteMemory;

use crate::jvm::vm_structs::VmStructs;

/// Offsets in `PerfDataPrologue` and `PerfDataEntry`.
const FIRST_ENTRY: u64 = 24;
const ENTRY_COUNT: u64 = 28;
const ENTRY_NAME: u64 = 4;
const ENTRY_DATA: u64 = 16;

const MAX_ENTRIES: u32 = 4096;
/// The most words that the agent reads.
const MAX_WORDS: usize = 32;
/// A cause is a text, of which this many words are read.
const CAUSE_WORDS: u64 = 4;

/// What a word of the counters holds.
#[derive(Clone, Copy, PartialEq)]
enum GcCounter {
    /// The number of young collections, of full ones, and of the pauses of concurrent ones.
    Young,
    Full,
    Concurrent,
    YoungBytes,
    OldBytes,
    /// That of the present collection, or else of the last.
    Cause,
    LastCause,
}

/// The words that the agent reads at each pause, with their addresses. A JVM that runs with
/// `-XX:-UsePerfData` has none.
#[derive(Default)]
pub struct GcCounters(Vec<(GcCounter, u64)>);

impl GcCounters {
    pub(super) fn find(structs: &VmStructs, memory: &RemoteMemory) -> Option<Self> {
        let start = memory.word(structs.get("PerfMemory::_start")?, 0)?;
        let after = |base: u64, field| Some(base.wrapping_add(memory.u32(base, field)?.into()));
        let entries = std::iter::successors(after(start, FIRST_ENTRY), |&it| after(it, 0));
        let mut words = Vec::new();
        for entry in entries.take(memory.u32(start, ENTRY_COUNT)?.min(MAX_ENTRIES) as usize) {
            let name = memory.c_string(after(entry, ENTRY_NAME)?)?;
            let (counter, count) = match Vec::from_iter(name.split('.'))[..] {
                ["sun", "gc", "collector", "0", "invocations"] => (GcCounter::Young, 1),
                ["sun", "gc", "collector", "1", "invocations"] => (GcCounter::Full, 1),
                ["sun", "gc", "collector", "2", "invocations"] => (GcCounter::Concurrent, 1),
                ["sun", "gc", "generation", "0", "space", _, "used"] => (GcCounter::YoungBytes, 1),
                ["sun", "gc", "generation", "1", "space", _, "used"] => (GcCounter::OldBytes, 1),
                ["sun", "gc", "cause"] => (GcCounter::Cause, CAUSE_WORDS),
                ["sun", "gc", "lastCause"] => (GcCounter::LastCause, CAUSE_WORDS),
                _ => continue,
            };
            let data = after(entry, ENTRY_DATA)?;
            // The agent would crash the JVM on an address that it cannot read.
            memory.bytes(data, 8 * count)?;
            words.extend((0..count).map(|index| (counter, data + 8 * index)));
        }
        (words.len() <= MAX_WORDS).then_some(Self(words))
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|it| it.1)
    }

    /// A pause, with the words as they were at its start and at its end.
    pub(super) fn collection(&self, (start, end): (u64, u64), words: &[u64]) -> Collection {
        let (before, after) = words.split_at(words.len() / 2);
        let of = |counter, words: &[u64]| {
            Vec::from_iter(self.0.iter().zip(words).filter(|it| it.0.0 == counter).map(|it| *it.1))
        };
        let sum = |counter, words| of(counter, words).into_iter().fold(0, u64::saturating_add);
        let text = |counter| {
            let bytes = of(counter, after).into_iter().flat_map(u64::to_le_bytes);
            String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|&it| it != 0))).into_owned()
        };
        let kinds = [GcCounter::Young, GcCounter::Full, GcCounter::Concurrent];
        let [_, is_full, is_concurrent] = kinds.map(|it| sum(it, after) != sum(it, before));
        let is_young = !is_full && !is_concurrent;
        let heap_bytes =
            sum(GcCounter::YoungBytes, after).saturating_add(sum(GcCounter::OldBytes, after));
        let untouched = if is_young { sum(GcCounter::OldBytes, before) } else { 0 };
        let cause = Some(text(GcCounter::Cause)).filter(|it| it != "No GC");
        Collection {
            number: kinds.map(|it| sum(it, after) as u32).into_iter().fold(0, u32::wrapping_add),
            generation: if is_young { Generation::Zero } else { Generation::Two },
            is_background: is_concurrent && !is_full,
            reason: match cause {
                _ if is_concurrent && !is_full => "concurrent cycle".into(),
                cause => cause.unwrap_or_else(|| text(GcCounter::LastCause)),
            },
            start,
            end,
            pauses: vec![(start, end)],
            heap_bytes,
            survived_bytes: heap_bytes.saturating_sub(untouched),
        }
    }
}
