//! Finishes the stacks that the agent could not, and gives it the rules that it lacked.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perftap_binary::Image;
use perftap_binary::arch::Registers;
use perftap_binary::unwind::{
    self, AddressSpace, CallersFp, Code, Compact, Ending, Found, Linkage, Tables, compact_rule_at,
};
use perftap_collect::proc;
use perftap_stacks::Unwound;
use perftap_sys::clock;

use crate::arena::Arena;
use crate::layout::*;

/// The mappings are read again only after so many times as long as that took.
const THRIFT: u64 = 20;

/// A file in a process.
pub(crate) struct Loaded {
    pub image: Arc<Image>,
    pub bias: u64,
    pub span: Range<u64>,
}

/// The code of the processes that share an arena, in order of address.
#[derive(Default)]
pub(super) struct Unwinder {
    files: Vec<(Loaded, Tables)>,
    /// Executable memory with no file.
    generated: Vec<Range<u64>>,
    /// When that may be looked for again.
    next_search: u64,
}

impl AddressSpace for Unwinder {
    type Place = u64;

    fn locate(&mut self, address: u64) -> Option<(u64, Code<'_>)> {
        let index = self.generated.partition_point(|it| it.end <= address);
        if self.generated.get(index).is_some_and(|it| it.contains(&address)) {
            return Some((
                address,
                Code::Generated { linkage: Linkage::FramePointer, offset: None },
            ));
        }
        let (loaded, tables) = self.find(address)?;
        Some((address, Code::Module { tables, address: address.wrapping_sub(loaded.bias) }))
    }
}

impl Unwinder {
    /// Adds a file. If it takes another's place, the agent must forget what it knows of addresses.
    pub fn load(&mut self, new: Loaded, arena: &Arena) {
        let first = self.files.partition_point(|it| it.0.span.end <= new.span.start);
        let after = self.files.partition_point(|it| it.0.span.start < new.span.end).max(first);
        match &self.files[first..after] {
            [(old, _)] if old.bias == new.bias && Arc::ptr_eq(&old.image, &new.image) => return,
            [] => {}
            _ => {
                let addresses = arena.words(RULES, 2 * RULE_COUNT).iter().step_by(2);
                addresses.filter(|it| it.load(Relaxed) != 0).for_each(|it| it.store(0, Release));
                arena.word(HEAP_SEED).store(seed(), Release);
            }
        }
        self.generated.retain(|it| it.end <= new.span.start || it.start >= new.span.end);
        let tables = Tables::new(new.image.clone());
        self.files.splice(first..after, [(new, tables)]);
    }

    /// Reads a parcel and gives it back.
    pub fn open(&mut self, arena: &Arena, number: u64, pid: u32) -> Unwound {
        let words = arena.words(PARCELS + number * PARCEL_SIZE, PARCEL_SIZE / 8);
        let field = |place: u64| words[place as usize / 8].load(Acquire);
        let count = field(PARCEL_FRAME_COUNT).clamp(1, MOST_FRAMES) as usize;
        let (addresses, raw) = words[PARCEL_FRAMES as usize / 8..].split_at(count);
        let mut frames: Vec<_> =
            addresses.iter().map(|it| (it.load(Relaxed).wrapping_sub(1), Found::ByTable)).collect();
        let mut is_whole = field(PARCEL_IS_WHOLE) != 0;
        if !is_whole && let Some((last, found)) = frames.pop() {
            let raw = &raw[..raw.len().min(field(PARCEL_BYTE_COUNT) as usize / 8)];
            let words: Vec<_> = raw.iter().map(|it| it.load(Relaxed).to_le_bytes()).collect();
            let (start, fp) = (field(PARCEL_SP), Some(field(PARCEL_FP)).filter(|&it| it != 0));
            let stack =
                unwind::Stack { start, bytes: words.as_flattened(), frame_pointer_chain: &[] };
            let registers = Registers::partial(true, last.wrapping_add(1), start, fp);
            let resume = |this: &mut Self, frames: &mut Vec<_>| {
                frames.truncate(count - 1);
                unwind::resume(&registers, found, &stack, this, frames) == Ending::Whole
            };
            is_whole = resume(self, &mut frames)
                || self.search_for_generated(arena, pid) && resume(self, &mut frames);
            let callers = frames[count - 1..].iter().filter(|it| it.1 != Found::Interrupted);
            callers.for_each(|it| self.teach(arena, it.0));
            frames.extend((frames.len() < count).then_some((last, found)));
        }
        arena.word(PARCEL_FLAGS + 8 * number).store(0, Release);
        (frames, is_whole)
    }

    /// Nothing announces generated code. Returns whether it has changed.
    fn search_for_generated(&mut self, arena: &Arena, pid: u32) -> bool {
        let start = clock::now();
        if start < self.next_search {
            return false;
        }
        let maps = proc::maps(pid);
        let shared = maps.iter().find(|it| it.inode == arena.inode());
        let Some(agent) = shared.map(|it| it.start.wrapping_sub(ARENA)) else { return false };
        let is_generated = |it: &&proc::MapsEntry| {
            it.executable && it.start != agent && it.path.as_os_str().is_empty()
        };
        let found: Vec<_> = maps.iter().filter(is_generated).map(|it| it.start..it.end).collect();
        self.next_search = start + THRIFT * (clock::now() - start);
        std::mem::replace(&mut self.generated, found) != self.generated
    }

    fn find(&mut self, address: u64) -> Option<&mut (Loaded, Tables)> {
        let index = self.files.partition_point(|it| it.0.span.end <= address);
        self.files.get_mut(index).filter(|it| it.0.span.start <= address)
    }

    /// Adds the rule for the call whose last byte is at an address.
    fn teach(&mut self, arena: &Arena, address: u64) {
        let key = address.wrapping_add(1);
        let place = |probe| RULES + 16 * (key.wrapping_add(probe) % RULE_COUNT);
        let found = (0..RULE_PROBES).map(place).map(|it| (it, arena.word(it).load(Relaxed)));
        let Some((place, 0)) = { found }.find(|it| it.1 == 0 || it.1 == key) else { return };
        let Some((loaded, _)) = self.find(address) else { return };
        let rule = match compact_rule_at(&loaded.image, address.wrapping_sub(loaded.bias)) {
            Compact::TooComplex => RULE_COMPLEX,
            Compact::Root => RULE_ROOT,
            Compact::Frame { is_from_fp, size, fp } => {
                let fp = match fp {
                    CallersFp::Kept => 0,
                    CallersFp::Saved(distance) => RULE_FP_SAVED | u64::from(distance as u16) << 32,
                    CallersFp::Lost => RULE_FP_LOST,
                };
                u64::from(size) | fp | if is_from_fp { RULE_FROM_FP } else { 0 }
            }
        };
        arena.word(place + 8).store(rule, Relaxed);
        arena.word(place).store(key, Release);
    }
}

/// A start for hashes that keeps them apart from those of every other arena and time.
pub(super) fn seed() -> u64 {
    perftap_sys::arch::ticks().wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
}
