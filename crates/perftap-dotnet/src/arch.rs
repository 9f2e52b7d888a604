//! Mends the chain of frame pointers where the runtime has replaced a running method, on x86-64.
//!
//! A long loop moves from a method's first tier into an optimized body, whose frame lies beneath the old
//! one. The new frame's record has the caller's frame pointer, but returns into the old body. The old
//! record, higher up, has the same frame pointer and the true return address, which we copy down.
//!
//! Stale records on a stack can look like either. The old body's frame size tells where its record is,
//! and the names tell whether it was replaced. They come late: until then a made-up address stands in,
//! which is given the name of the right frame afterwards.

mod prologue;

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Method;
use crate::stream::NO_ASSEMBLY;

/// The made-up addresses, which no process can have.
pub const STAND_INS: Range<u64> = 0x7d << 56..(0x7d << 56) + 2 * MOST_DOUBTS as u64;
const MOST_DOUBTS: usize = 1 << 16;
/// A replacement is announced sooner than this.
const LONGEST_DOUBT: u64 = 5_000_000_000;
const LARGEST_FRAME: u64 = 1 << 20;
/// How many of the code addresses beneath a record may be that of the frame's own method.
const WITNESSES: usize = 6;
/// How many of them are kept for all the stacks that share a stand-in.
const MAX_SHARED_WITNESSES: usize = 64;
/// Takes the place of a return address that was not found. It is no code, so the stack is truncated.
const UNKNOWN_CALLER: u64 = 0;

/// What is known of one process's code.
#[derive(Default)]
pub struct Mender {
    /// The end of each mapping by its start, and whether its code is managed.
    regions: BTreeMap<u64, (u64, bool)>,
    methods: BTreeMap<u64, Method>,
    /// The return addresses that were found to be false.
    false_returns: FxHashSet<u64>,
    /// By return address; `None` where the code could not be read.
    frame_pointer_offsets: BTreeMap<u64, Option<u32>>,
    stand_in_count: usize,
    /// By the return addresses of the lower and the upper record.
    doubts: FxHashMap<(u64, u64), Doubt>,
}

struct Doubt {
    stand_in: u64,
    witnesses: Vec<u64>,
    time: u64,
}

impl Mender {
    /// Takes note of executable memory.
    pub fn map(&mut self, range: Range<u64>, is_managed: bool) {
        self.regions.extract_if(range.clone(), |_, it| it.0 <= range.end).for_each(drop);
        self.regions.insert(range.start, (range.end, is_managed));
    }

    /// Takes note of a method.
    pub fn add(&mut self, method: Method) {
        let code = method.start..method.start.saturating_add(method.size);
        self.frame_pointer_offsets.extract_if(code, |_, _| true).for_each(drop);
        self.methods.insert(method.start, method);
    }

    /// Mends a copy of a stack from `start` on, which was taken at `pc`. `read` fills a buffer from
    /// an address of the process, and returns how far.
    pub fn mend(
        &mut self,
        pc: u64,
        start: u64,
        bytes: &mut [u8],
        time: u64,
        read: impl Fn(u64, &mut [u8]) -> usize,
    ) {
        let end = start.saturating_add(bytes.len() as u64);
        let words = bytes.as_chunks_mut().0;
        let word = |words: &[[u8; 8]], index: usize| u64::from_le_bytes(words[index]);
        // Each record's frame pointer and place.
        let mut records = Vec::new();
        for index in 0..words.len().saturating_sub(1) {
            let (slot, pointer) = (start.wrapping_add(8 * index as u64), word(words, index));
            let is_pointer =
                slot % 16 == 0 && (16..LARGEST_FRAME).contains(&pointer.wrapping_sub(slot));
            if is_pointer && self.is_managed(word(words, index + 1)).is_some() {
                records.push((pointer, index));
            }
        }
        records.sort_unstable();
        for twins in records.chunk_by(|one, other| one.0 == other.0) {
            for (place, &(pointer, index)) in twins[..twins.len() - 1].iter().enumerate() {
                let (lower, above) = (word(words, index + 1), &twins[place + 1..]);
                if self.is_managed(lower) != Some(true) {
                    continue;
                }
                let offset = self.frame_pointer_offsets.entry(lower);
                let upper = match (
                    *offset.or_insert_with(|| prologue::frame_pointer_offset(lower, &read)),
                    above,
                ) {
                    (Some(offset), _) => {
                        // The old body's stack pointer is just above the lower record.
                        let expected = index + 2 + offset as usize / 8;
                        if above.binary_search(&(pointer, expected)).is_err() {
                            continue;
                        }
                        word(words, expected + 1)
                    }
                    (None, [(_, only)]) if pointer <= end => word(words, only + 1),
                    (None, _) => UNKNOWN_CALLER,
                };
                let beneath = (0..index).rev().map(|it| word(words, it));
                let witnesses =
                    beneath.filter(|&it| self.is_managed(it) == Some(true)).take(WITNESSES);
                let witnesses = witnesses.chain([pc]).collect();
                words[index + 1] = self.choose(lower, upper, witnesses, time).to_le_bytes();
            }
        }
    }

    /// The stand-ins that can be named by now. With `u64::MAX`, that is all that ever can.
    pub fn settle(&mut self, now: u64) -> Vec<Method> {
        let mut named = Vec::new();
        for ((lower, upper), doubt) in std::mem::take(&mut self.doubts) {
            let is_old = now.saturating_sub(doubt.time) > LONGEST_DOUBT;
            let verdict = self.is_false(lower, &doubt.witnesses).or(is_old.then_some(false));
            let address = verdict.map(|is_false| if is_false { upper } else { lower });
            let (name, assembly) =
                match address.map(|it| (self.method(it.wrapping_sub(1)), self.is_managed(it))) {
                    _ if address == Some(UNKNOWN_CALLER) => {
                        ("[unknown caller]".into(), NO_ASSEMBLY.into())
                    }
                    Some((Some(it), _)) => (it.name.clone(), it.assembly.clone()),
                    Some((None, Some(false))) => ("[native caller]".into(), NO_ASSEMBLY.into()),
                    _ => {
                        self.doubts.insert((lower, upper), doubt);
                        continue;
                    }
                };
            let start = doubt.stand_in - 1;
            named.push(Method {
                since: None,
                start,
                size: 2,
                name,
                assembly,
                is_replacement: false,
            });
        }
        named
    }

    fn choose(&mut self, lower: u64, upper: u64, witnesses: Vec<u64>, time: u64) -> u64 {
        match self.is_false(lower, &witnesses) {
            Some(true) => {
                self.false_returns.insert(lower);
                upper
            }
            // The first stack with this pair may have had it only as stale records.
            None if let Some(doubt) = self.doubts.get_mut(&(lower, upper)) => {
                for witness in witnesses {
                    if doubt.witnesses.len() < MAX_SHARED_WITNESSES
                        && !doubt.witnesses.contains(&witness)
                    {
                        doubt.witnesses.push(witness);
                    }
                }
                doubt.stand_in
            }
            None if self.stand_in_count < MOST_DOUBTS => {
                let stand_in = STAND_INS.start + 2 * self.stand_in_count as u64 + 1;
                self.stand_in_count += 1;
                self.doubts.insert((lower, upper), Doubt { stand_in, witnesses, time });
                stand_in
            }
            _ => lower,
        }
    }

    /// Whether a return address leads into a body that was replaced; `None` while names are lacking.
    fn is_false(&self, address: u64, witnesses: &[u64]) -> Option<bool> {
        if self.is_managed(address) != Some(true) || self.false_returns.contains(&address) {
            return Some(self.false_returns.contains(&address));
        }
        let old = self.method(address - 1)?;
        let managed = witnesses.iter().filter(|&&it| self.is_managed(it) == Some(true));
        let mut bodies = managed.map(|&it| self.method(it));
        match () {
            () if old.is_replacement => Some(false),
            () if bodies.clone().flatten().any(|it| it.is_replacement && it.name == old.name) => {
                Some(true)
            }
            () => bodies.all(|it| it.is_some()).then_some(false),
        }
    }

    /// `None` outside all code.
    fn is_managed(&self, address: u64) -> Option<bool> {
        let (_, &(end, is_managed)) = self.regions.range(..address).next_back()?;
        (address < end).then_some(is_managed)
    }

    fn method(&self, address: u64) -> Option<&Method> {
        let (start, method) = self.methods.range(..=address).next_back()?;
        (address - start < method.size).then_some(method)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: u64 = 0x1010;
    const OLD: u64 = 0x2010;
    const PC: u64 = 0x3010;

    fn learn(mender: &mut Mender, leaf: &str, is_replacement: bool) {
        for (start, name, is_replacement) in
            [(0x1000, "Caller", false), (0x2000, "Loop", false), (0x3000, leaf, is_replacement)]
        {
            let (name, assembly) = (name.into(), "A.dll".into());
            mender.add(Method { since: None, start, size: 0x100, name, assembly, is_replacement });
        }
    }

    /// The return address of the lower twin, after mending.
    fn mended(mender: &mut Mender) -> u64 {
        let mut stack = [0x9040, OLD, 0, 0, 0x9040, CALLER, 0, 0].map(u64::to_le_bytes);
        mender.mend(PC, 0x9000, stack.as_flattened_mut(), 0, |_, _| 0);
        u64::from_le_bytes(stack[1])
    }

    #[test]
    fn the_old_frames_size_tells_its_record_from_stale_ones() {
        const STALE: u64 = 0x3050;
        // lea rbp, [rsp+0x20]
        let read = |_, code: &mut [u8]| {
            code[..5].copy_from_slice(&[0x48, 0x8d, 0x6c, 0x24, 0x20]);
            code.len()
        };
        for (is_readable, expected) in [(true, CALLER), (false, UNKNOWN_CALLER)] {
            let mut mender = Mender::default();
            mender.map(0x1000..0x4000, true);
            learn(&mut mender, "Loop", true);
            let records = [OLD, STALE, STALE, CALLER, STALE].map(|it| [0x9060, it]);
            let mut stack: Vec<u8> =
                records.as_flattened().iter().flat_map(|it| it.to_le_bytes()).collect();
            mender.mend(
                PC,
                0x9000,
                &mut stack,
                0,
                |at, code| if is_readable { read(at, code) } else { 0 },
            );
            assert_eq!(stack[8..16], expected.to_le_bytes());
        }
    }

    #[test]
    fn only_a_replacement_gets_its_twins_caller_however_late_the_names_are() {
        for (leaf, is_replacement, name, address) in [
            ("Loop", true, "Caller", CALLER),
            ("Loop", false, "Loop", OLD),
            ("Other", true, "Loop", OLD),
        ] {
            let mut mender = Mender::default();
            mender.map(0x1000..0x4000, true);
            let stand_in = mended(&mut mender);
            assert!(STAND_INS.contains(&stand_in) && mender.settle(0).is_empty());
            learn(&mut mender, leaf, is_replacement);
            let [named] = &mender.settle(0)[..] else { panic!() };
            assert_eq!((named.start + 1, &*named.name), (stand_in, name));
            assert_eq!(mended(&mut mender), address);
        }
    }
}
