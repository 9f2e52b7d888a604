//! Finds the two stacks of a thread that runs Go: its goroutine's, and the system stack (`g0`), on
//! which C code runs. The eBPF programs do the same in `go.h`.
//!
//! The structures are those of `runtime/runtime2.go`. A false match is harmless: it only decides
//! which memory is copied, and the unwinder reads that by address.

use std::ops::Range;

use super::memory::{Memory, decode_words};
use crate::arch::Arch;

/// Offsets in a `g`, which begins with the bounds of its stack.
const G_M: u64 = 0x30;
const G_SCHED_SP: u64 = 0x38;
/// The offset of `curg` in an `m`, which begins with `g0`: since Go 1.25, and before.
const M_CURG: [u64; 2] = [0xb8, 0xc0];
/// The current `g` is a thread-local variable. It is the last one unless C code has some too.
const TLS_SIZE: u64 = 1024;
/// A call to the vDSO moves to the system stack without setting `sched.sp`.
const MAX_VDSO_FRAMES: usize = 4;

/// The goroutine that a thread runs, or on whose behalf it is on the system stack.
pub(super) struct CurrentGoroutine {
    pub g: u64,
    pub stack: Range<u64>,
    sched_sp: u64,
    g0: u64,
}

impl CurrentGoroutine {
    /// Whether [`Self::find`] knows where this processor keeps the current `g`.
    pub fn is_supported(arch: Arch) -> bool {
        match arch {
            Arch::X86_64 => true,
            Arch::X86 => false,
        }
    }

    pub fn find(memory: &Memory, thread_pointer: u64) -> Option<Self> {
        let read_tls = |size| memory.read(thread_pointer.checked_sub(size)?, size as usize).ok();
        let tls = decode_words(&read_tls(TLS_SIZE).or_else(|| read_tls(8))?, 8);
        let (m, g0) = tls.into_iter().rev().find_map(|g| {
            let m = field(memory, g, G_M)?;
            let g0 = field(memory, m, 0).filter(|g0| *g0 != m)?;
            (field(memory, g0, G_M)? == m).then_some((m, g0))
        })?;
        M_CURG.into_iter().find_map(|offset| {
            let g = field(memory, m, offset)?;
            let words = memory.words(g, G_SCHED_SP / 8 + 1, 8)?;
            let (stack, sched_sp) = (words[0]..words[1], words[G_SCHED_SP as usize / 8]);
            (words[G_M as usize / 8] == m).then_some(Self { g, stack, sched_sp, g0 })
        })
    }

    /// The stack pointer of the stack that is not in use.
    pub fn other_sp(&self, memory: &Memory, sp: u64, fp: u64) -> Option<u64> {
        if self.stack.contains(&sp) {
            return field(memory, self.g0, G_SCHED_SP);
        }
        let links = std::iter::successors(Some(fp), |&fp| field(memory, fp, 0));
        let fp = links.take(MAX_VDSO_FRAMES + 1).find(|it| self.stack.contains(it));
        fp.into_iter().chain([self.sched_sp]).filter(|it| self.stack.contains(it)).min()
    }
}

/// `None` also if `base` cannot be a pointer, which saves a system call.
fn field(memory: &Memory, base: u64, offset: u64) -> Option<u64> {
    let is_pointer = base.is_multiple_of(8) && (1 << 16..1 << 47).contains(&base);
    is_pointer.then(|| memory.word(base + offset))?
}
