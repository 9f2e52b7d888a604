//! The x86-64-specific parts.

mod cfi;
mod dataflow;
mod decode;
mod effect;
mod emit;
mod jumps;
mod patch_sites;
mod region;
mod registers;
mod stubs;

pub(crate) use dataflow::{
    ARGUMENTS, CallUse, LOADED, Origins, arguments_read, call_use, forwarding, fragment_at,
};
pub(crate) use decode::{Flow, Instruction, Reference, decode, is_padding};
pub(crate) use emit::{Detour, Trampolines};
pub(crate) use jumps::{JUMP_LENGTH, Jumps};
pub(crate) use patch_sites::{Body, Probes, choose_patch_sites};
pub(crate) use region::{LinkedRegion, PatchRecord};
pub(crate) use registers::*;
pub(crate) use stubs::{StubSpace, overlaps_other_stub};

/// The unit in which code is patched.
pub(crate) const PAGE: u64 = 4096;

/// The range of a rel32 jump or a RIP-relative operand, minus a margin.
pub(crate) const MAX_JUMP_DISTANCE: u64 = (1 << 31) - (1 << 20);

pub(crate) fn page_of(address: u64) -> u64 {
    address - address % PAGE
}
