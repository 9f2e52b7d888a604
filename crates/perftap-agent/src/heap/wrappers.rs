//! Tells a program's wrappers around the allocator by what their code does.
//!
//! A wrapper takes the size from its caller and returns the block to it, so the caller is the one that
//! allocates. An arena is one too: it returns a piece of the block, of the size that its caller gave.

use super::entry_points::Shape;
use crate::arch::{ARGUMENTS, CallUse, LOADED, Origins};

/// No chain of wrappers is longer.
const MAX_WRAPPERS: usize = 12;

/// How many of a stack's innermost frames are wrappers around a function of this shape. `use_in` tells
/// what the frame with an index does with its call.
pub(super) fn count(shape: Shape, mut use_in: impl FnMut(usize) -> Option<CallUse>) -> u8 {
    let bit = |index: u8| 1u16.checked_shl(index.into()).unwrap_or(0) & ARGUMENTS;
    let (mut size, mut forwarding): (Origins, _) = (bit(shape[1]) | bit(shape[2]), 0);
    let (mut count, mut is_chain) = (0, true);
    for index in 0..MAX_WRAPPERS {
        let Some(it) = use_in(index) else { break };
        // A function without a result may leave the block in `rax` by chance. Nobody then reads it.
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
        // A pluggable allocator gets its context first. It may drop that and leave by a tail call, after
        // which the stack no longer shows it.
        LOADED if call.is_indirect => origins(ARGUMENTS) & ARGUMENTS,
        _ => call.advances_by,
    }
}
