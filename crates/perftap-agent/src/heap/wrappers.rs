//! Recognizes a program's allocator wrappers by analysing their code.
//!
//! A wrapper takes the size from its caller and returns the block to it, so the allocation is
//! attributed to the caller. An arena also counts: it returns a piece of the block, of the size
//! that its caller gave.

use super::entry_points::Signature;
use crate::arch::{ARGUMENTS, CallUse, LOADED, Origins};

/// The maximum length of a chain of wrappers.
const MAX_WRAPPERS: usize = 12;

/// Counts the innermost frames that are wrappers around a function with this signature. `use_in`
/// gives the `CallUse` of the frame at an index.
pub(super) fn count(signature: Signature, mut use_in: impl FnMut(usize) -> Option<CallUse>) -> u8 {
    let bit = |index: u8| 1u16.checked_shl(index.into()).unwrap_or(0) & ARGUMENTS;
    let (mut size, mut forwarding): (Origins, _) = (bit(signature[1]) | bit(signature[2]), 0);
    let (mut count, mut is_chain) = (0, true);
    for index in 0..MAX_WRAPPERS {
        let Some(it) = use_in(index) else { break };
        // A void function may leave the block in `rax` by chance, but then no caller reads it.
        if it.reads_result {
            count = forwarding;
        }
        if !it.returns_result {
            break;
        }
        size = size_from_caller(&it, size);
        is_chain &= size != 0;
        forwarding += u8::from(is_chain);
    }
    count
}

/// Which of a function's arguments decide the size, given those of its callee that do.
fn size_from_caller(call: &CallUse, size: Origins) -> Origins {
    let origins = |chosen: Origins| {
        (0..6).filter(|it| chosen & 1 << it != 0).fold(0, |all, it| all | call.arguments[it])
    };
    match origins(size) {
        passed if passed & ARGUMENTS != 0 => passed & ARGUMENTS,
        // A pluggable allocator takes a context as its first argument. It may drop that and make a
        // tail call, which removes its frame from the stack.
        LOADED if call.is_indirect => origins(ARGUMENTS) & ARGUMENTS,
        _ => call.advances_by,
    }
}
