//! Links a file's trampolines into a region: a header, the code, a table of the patches, and the
//! CFI.
//!
//! The table lets any later perftap process remove the patches and find the existing stubs.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::cfi::{CfiRow, EhFrameWriter};
use super::emit::{Patch, add_at};
use super::jumps::Jump;
use super::{JUMP_LENGTH, Trampolines};
use crate::layout::*;

/// Trampolines relocated for a region address and a file's load bias.
#[derive(Clone, Copy)]
pub(crate) struct LinkedRegion<'a> {
    pub trampolines: &'a Trampolines,
    pub region: u64,
    /// The file's load bias.
    pub bias: u64,
}

/// An entry of a region's patch table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PatchRecord {
    pub address: u64,
    /// Where its jump leads: into the region, or to a stub.
    pub target: u64,
    pub is_punned: bool,
    /// Whether unwinders need it to unwind through our code.
    pub is_for_unwinder: bool,
    length: u8,
    prefixes: u8,
    original: [u8; JUMP_LENGTH as usize],
}

impl PatchRecord {
    pub const SIZE: usize = 16;
    /// The maximum length of a jump, with prefixes.
    pub const MAX_JUMP: usize = 8;

    pub fn parse(region: u64, bytes: &[u8; Self::SIZE]) -> Self {
        let [a, b, c, d, e, f, g, h, flags, prefixes, length, original @ ..] = *bytes;
        let address = |distance| region.wrapping_add_signed(i32::from_le_bytes(distance).into());
        Self {
            address: address([a, b, c, d]),
            target: address([e, f, g, h]),
            is_punned: flags & 1 != 0,
            is_for_unwinder: flags & 2 != 0,
            prefixes: prefixes.min(3),
            length: length.min(JUMP_LENGTH as u8),
            original,
        }
    }

    /// The bytes that the patch has replaced.
    pub fn original(&self) -> &[u8] {
        &self.original[..self.length.into()]
    }

    /// Whether `code` contains this patch. The instructions after it may have breakpoints by now.
    pub fn is_in(&self, code: &[u8]) -> bool {
        const INT3: u8 = 0xcc;
        let Self { address, length, prefixes, .. } = *self;
        let jump = Jump { address, length, prefixes, stub: None }.encode(self.target);
        let is_same = |(index, (wanted, found)): (u8, (&u8, &u8))| {
            wanted == found || index >= length && *found == INT3
        };
        code.len() >= jump.len() && (0..).zip(jump.iter().zip(code)).all(is_same)
    }

    fn write(&self, region: u64, bytes: &mut Vec<u8>) {
        let distances =
            [self.address, self.target].map(|it| (it.wrapping_sub(region) as u32).to_le_bytes());
        bytes.extend(distances.as_flattened());
        bytes.extend([
            u8::from(self.is_punned) | u8::from(self.is_for_unwinder) << 1,
            self.prefixes,
            self.length,
        ]);
        bytes.extend(self.original);
    }
}

impl Trampolines {
    /// The size of their region, and a hash of its contents. Both are slow to compute.
    pub fn measure(&self) -> (u64, u64) {
        let size = LinkedRegion { trampolines: self, region: 0, bias: 0 }.contents(0, 0).len();
        (size as u64, FxBuildHasher.hash_one(self))
    }

    /// The file addresses of the patches.
    pub fn sites(&self) -> impl Iterator<Item = u64> {
        self.patches.iter().map(|it| it.jump.address)
    }
}

impl<'a> LinkedRegion<'a> {
    /// The bytes of the region, for an agent at an address.
    pub fn contents(&self, agent: u64, hash: u64) -> Vec<u8> {
        let Trampolines { code, rel32_fixups, abs64_fixups, patches, .. } = self.trampolines;
        let mut bytes = code.clone();
        for &at in rel32_fixups {
            add_at(&mut bytes, at, self.bias.wrapping_sub(self.region) as u32);
        }
        for &at in abs64_fixups {
            if let Some(word) = bytes[at as usize..].first_chunk_mut() {
                *word = u64::from_le_bytes(*word).wrapping_add(self.bias).to_le_bytes();
            }
        }
        let table = bytes.len().next_multiple_of(16);
        bytes.resize(table, 0);
        patches.iter().for_each(|patch| self.record(patch).write(self.region, &mut bytes));
        let frames = bytes.len() as u64;
        bytes.extend(self.eh_frame(self.region.wrapping_add(frames)));

        let entries = [PROBE_ENTRY, HOOK_ENTRY, DETOUR_ENTRY, MALLOC_ENTRY, FREE_ENTRY];
        let fields = [
            (REGION_EH_FRAME_HDR, frames),
            (REGION_PATCHES, table as u64),
            (REGION_PATCH_COUNT, patches.len() as u64),
            (REGION_SIZE, bytes.len() as u64),
            (REGION_HASH, hash),
        ];
        for (offset, value) in entries.map(|it| (it, agent + it)).into_iter().chain(fields) {
            bytes[offset as usize..][..8].copy_from_slice(&value.to_le_bytes());
        }
        bytes
    }

    /// For each function: the file addresses that must be unmodified, and the writes that patch it.
    pub fn functions(
        &self,
    ) -> impl Iterator<Item = (Range<u64>, impl Iterator<Item = (u64, Vec<u8>)>)> {
        self.trampolines.functions.iter().map(|function| {
            let patches = self.trampolines.patches[function.patches.clone()].iter().map(|patch| {
                let PatchRecord { address, target, .. } = self.record(patch);
                let mut bytes = Jump { address, ..patch.jump }.encode(target);
                bytes.truncate(patch.jump.length.into());
                (address, bytes)
            });
            (function.extent.clone(), patches)
        })
    }

    pub fn records(self) -> impl Iterator<Item = PatchRecord> + 'a {
        self.trampolines.patches.iter().map(move |patch| self.record(patch))
    }

    /// The address and the code of each stub.
    pub fn stubs(self) -> impl Iterator<Item = (u64, Vec<u8>)> + 'a {
        self.trampolines.patches.iter().filter_map(move |patch| {
            let address = patch.jump.stub?.wrapping_add(self.bias);
            let jump = Jump { address, length: JUMP_LENGTH as u8, prefixes: 0, stub: None };
            Some((address, jump.encode(self.region + u64::from(patch.target))))
        })
    }

    fn record(&self, &Patch { jump, target, original, is_for_unwinder }: &Patch) -> PatchRecord {
        let direct = self.region.wrapping_add(target.into());
        PatchRecord {
            address: jump.address.wrapping_add(self.bias),
            target: jump.stub.map_or(direct, |stub| stub.wrapping_add(self.bias)),
            is_punned: jump.stub.is_some(),
            is_for_unwinder,
            length: jump.length,
            prefixes: jump.prefixes,
            original,
        }
    }

    fn eh_frame(&self, address: u64) -> Vec<u8> {
        let Trampolines { functions, patches, rows, .. } = self.trampolines;
        let stubs = patches.iter().filter_map(|it| Some((it.jump.stub?, it.jump.address)));
        let mut table = EhFrameWriter::new(address, functions.len() + stubs.clone().count());
        for function in functions {
            let start = self.region.wrapping_add(function.code.start.into());
            table.add(start, function.code.len() as u32, &rows[function.rows.clone()], self.bias);
        }
        for (stub, address) in stubs {
            let row = CfiRow { offset: 0, depth: 0, address };
            table.add(stub.wrapping_add(self.bias), JUMP_LENGTH as u32, &[row], self.bias);
        }
        table.finish()
    }
}
