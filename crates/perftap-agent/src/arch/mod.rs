//! What is specific to x86-64.

mod decode;
mod emit;
mod registers;
mod windows;

pub(crate) use decode::{Flow, Instruction, Reference, decode, is_padding};
pub(crate) use emit::{Detour, Linked, Trampolines, follow_jump};
pub(crate) use registers::*;
pub(crate) use windows::{Body, Need, Probes, choose_windows};

/// The unit in which code is patched.
pub(crate) const PAGE: u64 = 4096;

/// How far a jump or an operand reaches, less a margin.
pub(crate) const REACH: u64 = (1 << 31) - (1 << 20);
