//! The x86-64-specific parts. The agent runs on no other processor.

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
use perftap_binary::{ElfClass, Image};
pub(crate) use perftap_capture::arch::{
    Arch, of_thread, pc_and_sp, set_pc_and_sp, syscall_exit, syscall_result, thread_pointer,
};
pub(crate) use probes::{Detour, Probes};
pub(crate) use region::{LinkedRegion, PatchRecord};
pub(crate) use remote_syscall::*;
pub(crate) use stubs::{StubSpace, overlaps_other_stub};

pub(crate) use crate::layout::PAGE;

const RED_ZONE: u64 = Arch::X86_64.red_zone();

/// The length of `jmp rel32`.
pub(crate) const JUMP_LENGTH: u64 = 5;

/// The range of a rel32 jump or a RIP-relative operand, minus a margin.
pub(crate) const MAX_JUMP_DISTANCE: u64 = (1 << 31) - (1 << 20);

pub(crate) fn page_of(address: u64) -> u64 {
    address - address % PAGE
}

/// Whether the agent can run in an image. An x32 program has x86-64 code, but 32-bit pointers.
pub(crate) fn is_x86_64(image: &Image) -> bool {
    image.arch() == Some(Arch::X86_64) && image.class() == ElfClass::Elf64
}
