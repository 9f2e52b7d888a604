//! The x86-64-specific parts.

mod body;
mod cfi;
mod dataflow;
mod decode;
mod effect;
mod emit;
mod jumps;
mod patch_sites;
mod probes;
mod region;
mod remote_syscall;
mod stubs;

pub(crate) use body::Body;
pub(crate) use dataflow::{
    ARGUMENTS, CallUse, LOADED, Origins, arguments_read, call_use, forwarding, fragment_at,
};
pub(crate) use decode::{Flow, Instruction, Reference, decode, is_padding};
pub(crate) use emit::Trampolines;
pub(crate) use jumps::Jumps;
pub(crate) use patch_sites::choose_patch_sites;
pub(crate) use perftap_capture::arch::{
    pc_and_sp, set_pc_and_sp, syscall_exit, syscall_result, thread_pointer,
};
pub(crate) use perftap_sys::arch::is_64_bit;
pub(crate) use probes::{Detour, Probes};
pub(crate) use region::{LinkedRegion, PatchRecord};
pub(crate) use remote_syscall::*;
pub(crate) use stubs::{StubSpace, overlaps_other_stub};

/// The unit in which code is patched.
pub(crate) const PAGE: u64 = 4096;

/// The length of `jmp rel32`.
pub(crate) const JUMP_LENGTH: u64 = 5;

/// The range of a rel32 jump or a RIP-relative operand, minus a margin.
pub(crate) const MAX_JUMP_DISTANCE: u64 = (1 << 31) - (1 << 20);

pub(crate) fn page_of(address: u64) -> u64 {
    address - address % PAGE
}
