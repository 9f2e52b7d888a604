//! Fixes the frame pointer chain after on-stack replacement (OSR), on x86-64.
//!
//! OSR moves a long-running loop from a method's tier-0 code into an optimized body, whose frame
//! lies below the old one. The new frame record has the caller's frame pointer, but its return
//! address points into the old body. The old record, higher up, has the same frame pointer and the
//! true return address, which we copy down.
//!
//! Stale records on a stack can look like either. The old body's frame size locates its record, and
//! the method events say whether it was replaced. Those events arrive late, so until then a
//! placeholder address is used, which later gets the name of the right frame.

mod prologue;

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::dotnet::Method;
use crate::dotnet::stream::NO_ASSEMBLY;

/// The placeholder addresses, which no process can map.
pub const PLACEHOLDER_ADDRESSES: Range<u64> =
    0x7d << 56..(0x7d << 56) + 2 * MAX_PLACEHOLDERS as u64;
const MAX_PLACEHOLDERS: usize = 1 << 16;
/// The runtime reports an OSR method within this time.
const MAX_UNRESOLVED_TIME: u64 = 5_000_000_000;
const MAX_FRAME_SIZE: u64 = 1 << 20;
/// How many code addresses below a record are candidates for the frame's own method.
const MAX_CANDIDATES: usize = 6;
/// How many candidates are kept for all the stacks that share a placeholder.
const MAX_SHARED_CANDIDATES: usize = 64;
/// Takes the place of a return address that was not found. It is no code, so the stack is
/// truncated.
const UNKNOWN_CALLER: u64 = 0;

/// Fixes the OSR frames of one process, from its mappings and methods.
#[derive(Default)]
pub struct OsrFrameFixup {
    /// The end of each mapping by its start, and whether its code is managed.
    regions: BTreeMap<u64, (u64, bool)>,
    methods: BTreeMap<u64, Method>,
    /// The return addresses that are known to point into a replaced body.
    replaced_returns: FxHashSet<u64>,
    /// By return address; `None` where the code could not be read.
    frame_pointer_offsets: BTreeMap<u64, Option<u32>>,
    placeholder_count: usize,
    /// By the return addresses of the lower and the upper record.
    unresolved: FxHashMap<(u64, u64), Unresolved>,
}

struct Unresolved {
    placeholder: u64,
    candidates: Vec<u64>,
    time: u64,
}

impl OsrFrameFixup {
    /// Adds an executable mapping.
    pub fn map(&mut self, range: Range<u64>, is_managed: bool) {
        self.regions.extract_if(range.clone(), |_, it| it.0 <= range.end).for_each(drop);
        self.regions.insert(range.start, (range.end, is_managed));
    }

    /// Adds a method.
    pub fn add(&mut self, method: &Method) {
        let code = method.start..method.start.saturating_add(method.size);
        self.frame_pointer_offsets.extract_if(code, |_, _| true).for_each(drop);
        let (name, assembly) = (method.name.clone(), method.assembly.clone());
        self.methods.insert(method.start, Method { name, assembly, il_map: None, ..*method });
    }

    /// Fixes a stack copy that begins at address `start` and was taken at `pc`. `read` fills a
    /// buffer from an address of the process, and returns the number of bytes read.
    pub fn fix_stack(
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
        // Each frame record's saved frame pointer and word index.
        let mut records = Vec::new();
        for index in 0..words.len().saturating_sub(1) {
            let (slot, pointer) = (start.wrapping_add(8 * index as u64), word(words, index));
            let is_pointer =
                slot % 16 == 0 && (16..MAX_FRAME_SIZE).contains(&pointer.wrapping_sub(slot));
            if is_pointer && self.is_managed(word(words, index + 1)).is_some() {
                records.push((pointer, index));
            }
        }
        records.sort_unstable();
        for same_fp in records.chunk_by(|one, other| one.0 == other.0) {
            for (place, &(pointer, index)) in same_fp[..same_fp.len() - 1].iter().enumerate() {
                let (lower, above) = (word(words, index + 1), &same_fp[place + 1..]);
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
                let candidates =
                    beneath.filter(|&it| self.is_managed(it) == Some(true)).take(MAX_CANDIDATES);
                let candidates = candidates.chain([pc]).collect();
                words[index + 1] =
                    self.choose_return_address(lower, upper, candidates, time).to_le_bytes();
            }
        }
    }

    /// Returns a method for each placeholder that can be named by `now`. With `u64::MAX`, no more
    /// will follow.
    pub fn resolve_placeholders(&mut self, now: u64) -> Vec<Method> {
        let mut named = Vec::new();
        for ((lower, upper), pending) in std::mem::take(&mut self.unresolved) {
            let is_old = now.saturating_sub(pending.time) > MAX_UNRESOLVED_TIME;
            let verdict = self.is_replaced(lower, &pending.candidates).or(is_old.then_some(false));
            let address = verdict.map(|is_replaced| if is_replaced { upper } else { lower });
            let (name, assembly) =
                match address.map(|it| (self.method(it.wrapping_sub(1)), self.is_managed(it))) {
                    _ if address == Some(UNKNOWN_CALLER) => {
                        ("[unknown caller]".into(), NO_ASSEMBLY.into())
                    }
                    Some((Some(it), _)) => (it.name.clone(), it.assembly.clone()),
                    Some((None, Some(false))) => ("[native caller]".into(), NO_ASSEMBLY.into()),
                    _ => {
                        self.unresolved.insert((lower, upper), pending);
                        continue;
                    }
                };
            let start = pending.placeholder - 1;
            named.push(Method {
                since: None,
                start,
                size: 2,
                name,
                assembly,
                is_osr: false,
                il_map: None,
            });
        }
        named
    }

    fn choose_return_address(
        &mut self,
        lower: u64,
        upper: u64,
        candidates: Vec<u64>,
        time: u64,
    ) -> u64 {
        match self.is_replaced(lower, &candidates) {
            Some(true) => {
                self.replaced_returns.insert(lower);
                upper
            }
            // The first stack with this pair may have had it only as stale records.
            None if let Some(pending) = self.unresolved.get_mut(&(lower, upper)) => {
                for candidate in candidates {
                    if pending.candidates.len() < MAX_SHARED_CANDIDATES
                        && !pending.candidates.contains(&candidate)
                    {
                        pending.candidates.push(candidate);
                    }
                }
                pending.placeholder
            }
            None if self.placeholder_count < MAX_PLACEHOLDERS => {
                let placeholder =
                    PLACEHOLDER_ADDRESSES.start + 2 * self.placeholder_count as u64 + 1;
                self.placeholder_count += 1;
                self.unresolved
                    .insert((lower, upper), Unresolved { placeholder, candidates, time });
                placeholder
            }
            _ => lower,
        }
    }

    /// Whether a return address points into a replaced body; `None` until the methods are known.
    fn is_replaced(&self, address: u64, candidates: &[u64]) -> Option<bool> {
        if self.is_managed(address) != Some(true) || self.replaced_returns.contains(&address) {
            return Some(self.replaced_returns.contains(&address));
        }
        let old = self.method(address - 1)?;
        let managed = candidates.iter().filter(|&&it| self.is_managed(it) == Some(true));
        let mut bodies = managed.map(|&it| self.method(it));
        match () {
            () if old.is_osr => Some(false),
            () if bodies.clone().flatten().any(|it| it.is_osr && it.name == old.name) => Some(true),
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

    fn add_methods(osr_fixup: &mut OsrFrameFixup, leaf: &str, is_osr: bool) {
        for (start, name, is_osr) in
            [(0x1000, "Caller", false), (0x2000, "Loop", false), (0x3000, leaf, is_osr)]
        {
            let (name, assembly) = (name.into(), "A.dll".into());
            osr_fixup.add(&Method {
                since: None,
                start,
                size: 0x100,
                name,
                assembly,
                is_osr,
                il_map: None,
            });
        }
    }

    /// The return address of the lower record, after the fixup.
    fn fixed_return_address(osr_fixup: &mut OsrFrameFixup) -> u64 {
        let mut stack = [0x9040, OLD, 0, 0, 0x9040, CALLER, 0, 0].map(u64::to_le_bytes);
        osr_fixup.fix_stack(PC, 0x9000, stack.as_flattened_mut(), 0, |_, _| 0);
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
            let mut osr_fixup = OsrFrameFixup::default();
            osr_fixup.map(0x1000..0x4000, true);
            add_methods(&mut osr_fixup, "Loop", true);
            let records = [OLD, STALE, STALE, CALLER, STALE].map(|it| [0x9060, it]);
            let mut stack: Vec<u8> =
                records.as_flattened().iter().flat_map(|it| it.to_le_bytes()).collect();
            osr_fixup.fix_stack(PC, 0x9000, &mut stack, 0, |at, code| {
                if is_readable { read(at, code) } else { 0 }
            });
            assert_eq!(stack[8..16], expected.to_le_bytes());
        }
    }

    #[test]
    fn only_an_osr_frame_gets_the_upper_return_address_even_if_names_are_late() {
        for (leaf, is_osr, name, address) in [
            ("Loop", true, "Caller", CALLER),
            ("Loop", false, "Loop", OLD),
            ("Other", true, "Loop", OLD),
        ] {
            let mut osr_fixup = OsrFrameFixup::default();
            osr_fixup.map(0x1000..0x4000, true);
            let placeholder = fixed_return_address(&mut osr_fixup);
            assert!(
                PLACEHOLDER_ADDRESSES.contains(&placeholder)
                    && osr_fixup.resolve_placeholders(0).is_empty()
            );
            add_methods(&mut osr_fixup, leaf, is_osr);
            let [named] = &osr_fixup.resolve_placeholders(0)[..] else { panic!() };
            assert_eq!((named.start + 1, &*named.name), (placeholder, name));
            assert_eq!(fixed_return_address(&mut osr_fixup), address);
        }
    }
}
