//! Keeps a crafted file from overflowing the stack in a third-party parser.
//!
//! addr2line recurses once for each level of inlining, without a limit. It reads through our
//! [`Bytes`](crate::bytes::Bytes) at every level, and that read fails once the stack is too deep.

use std::cell::Cell;

/// Enough for hundreds of levels, and a quarter of a thread's default stack.
const MAX_STACK_BYTES: usize = 512 << 10;

thread_local! {
    static LOWEST_ADDRESS: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work` with a limit on the stack that it may use.
pub(crate) fn limited<T>(work: impl FnOnce() -> T) -> T {
    let outer = LOWEST_ADDRESS.replace(stack_address().saturating_sub(MAX_STACK_BYTES));
    let result = work();
    LOWEST_ADDRESS.set(outer);
    result
}

#[inline]
pub(crate) fn is_too_deep() -> bool {
    stack_address() < LOWEST_ADDRESS.get()
}

#[inline]
fn stack_address() -> usize {
    let local = 0u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}
