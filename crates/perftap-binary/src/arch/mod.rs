//! Everything that is specific to the processor. The functions here dispatch on an [`Arch`] to the
//! module for its instruction set, which documents them.

mod registers;
mod x86;

use std::ops::Range;

pub use perftap_sys::arch::Arch;
pub(crate) use perftap_sys::arch::ReturnAddress;
pub use registers::{PERF_REGISTER_MASK, Registers};

use crate::Image;
use crate::row::{Register, Row};

/// The stack pointer is a multiple of this before a call.
pub(crate) const CALL_ALIGNMENT: u64 = 16;

/// The most registers that the unwinder tracks on any processor.
const MAX_REGISTERS: usize = x86::REGISTERS_64.perf_numbers.len();

/// The DWARF numbers of the registers that have a special role in the ABI.
#[derive(Clone, Copy)]
pub(crate) struct AbiRegisters {
    pub pc: Register,
    pub sp: Register,
    pub fp: Register,
    pub syscall_result: Register,
    pub callee_saved: &'static [Register],
    /// perf's number for each register, by DWARF number.
    perf_numbers: &'static [u8],
}

impl AbiRegisters {
    #[inline]
    pub const fn of(arch: Arch) -> &'static AbiRegisters {
        match arch {
            Arch::X86_64 => &x86::REGISTERS_64,
            Arch::X86 => &x86::REGISTERS_32,
        }
    }
}

/// Whose frame the frame pointer points to, at an instruction of JIT code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FpState {
    /// The function's own.
    Set,
    /// Its caller's. The return address is at this offset from the stack pointer.
    Unset(u32),
    /// The code ends in an indirect jump, after popping this many bytes. If that is a tail call, as
    /// in a dispatch stub, the frame is its caller's; if it is a `switch`, its own.
    BeforeJump(i32),
    /// The code cannot be read, or is inconclusive.
    Unknown,
}

/// Offsets from the stack pointer, in a frame that is incomplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameSlots {
    /// Where the return address is.
    pub return_address: u64,
    /// Where the caller's frame pointer is; `None` if it is in its register.
    pub saved_fp: Option<u64>,
}

/// How code reaches a thread-local variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLocal {
    /// At this offset from the thread pointer.
    Static(i64),
    /// Through `__tls_get_addr`.
    Dynamic {
        /// The address of its argument: a module id and an offset, which the loader fills in.
        tls_index: u64,
        /// What is added to its result.
        addend: i64,
    },
}

/// Which threads run an instruction that follows `clone`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AfterClone {
    /// Both. The child is the one in which the call's result is 0.
    ParentOrChild,
    Child,
}

/// Defines analyses of an image's code, each with its result for an unknown processor.
macro_rules! code_analyses {
    ($visibility:vis, $(
        $(#[$doc:meta])*
        fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $unknown:expr;
    )*) => {$(
        $(#[$doc])*
        $visibility fn $name(image: &Image, $($argument: $type),*) -> $result {
            match image.arch() {
                Some(Arch::X86_64 | Arch::X86) => x86::$name(image, $($argument),*),
                None => $unknown,
            }
        }
    )*};
}

code_analyses! {
    pub,
    /// The first thread-local variable that the function at an address loads.
    fn first_thread_local(function: u64) -> Option<ThreadLocal> = None;
    /// Whether the bytes before an address may be a call.
    fn follows_call(address: u64) -> bool = false;
    /// The addresses of the variables that some code uses, in its order.
    fn static_accesses(code: Range<u64>) -> Vec<u64> = Vec::new();
}

code_analyses! {
    pub(crate),
    fn after_clone(pc: u64) -> Option<AfterClone> = None;
    fn asmcgocall_frame_offset(start: u64, pc: u64) -> Option<u32> = None;
    fn call_distance(return_address: u64) -> Option<u64> = None;
    fn end_of_code(start: u64, limit: u64) -> u64 = start;
    fn got_slot_of_plt_stub(stub: u64) -> Option<u64> = None;
    fn is_context_start(return_address: u64) -> bool = false;
    fn is_in_entry_stub(address: u64) -> bool = false;
    fn is_thread_start(return_address: u64) -> bool = false;
    fn jumps_out_of(function: Range<u64>) -> Vec<u64> = Vec::new();
    fn may_hold_trampoline(address: u64, size: u64) -> bool = false;
    fn plt_stub_size(table: u64, entry_size: u64) -> u64 = 16;
    fn replaces_stack_pointer(start: u64, address: u64) -> bool = false;
    fn rule_from_code(address: u64, is_return: bool) -> Option<Row> = None;
    fn sigreturn_rule(address: u64) -> Option<Row> = None;
}

/// Whether JIT code that is about to run at `address` has set up its frame pointer. `read` fills a
/// buffer from an address, and returns the number of bytes read. A function without a frame makes at
/// most `max_calls` calls.
pub fn fp_state(
    arch: Arch,
    address: u64,
    max_calls: u32,
    read: impl Fn(u64, &mut [u8]) -> usize,
) -> FpState {
    match arch {
        Arch::X86_64 => x86::fp_state(address, max_calls, read),
        Arch::X86 => FpState::Unknown,
    }
}

/// The frame after `code`, which runs straight from the entry of a JIT-compiled function.
pub fn after_prologue(arch: Arch, code: &[u8]) -> Option<FrameSlots> {
    match arch {
        Arch::X86_64 => x86::after_prologue(code),
        Arch::X86 => None,
    }
}

/// The frame before `code`, if that only removes the rest of it and returns.
pub fn before_epilogue(arch: Arch, code: &[u8]) -> Option<FrameSlots> {
    match arch {
        Arch::X86_64 => x86::before_epilogue(code),
        Arch::X86 => None,
    }
}

/// Whether `code` begins with a test of memory, which is how JIT code polls for a safepoint.
pub fn starts_with_poll(arch: Arch, code: &[u8]) -> bool {
    match arch {
        Arch::X86_64 => x86::starts_with_poll(code),
        Arch::X86 => false,
    }
}

/// The length of `code` up to the end of the jump that closes a loop around its start.
pub fn rest_of_loop(arch: Arch, code: &[u8]) -> Option<u64> {
    match arch {
        Arch::X86_64 => x86::rest_of_loop(code),
        Arch::X86 => None,
    }
}

/// Whether `code` ends with a call.
pub fn ends_with_call(arch: Arch, code: &[u8]) -> bool {
    match arch {
        Arch::X86_64 => x86::ends_with_call(code),
        Arch::X86 => false,
    }
}

/// Whether the code at `pc` is certain not to read the register of system call argument `index`
/// before it overwrites it. `read` gives the bytes at an address.
pub fn is_argument_dead(arch: Arch, index: usize, pc: u64, read: impl Fn(u64) -> Vec<u8>) -> bool {
    match arch {
        Arch::X86_64 => x86::is_argument_dead(index, pc, read),
        Arch::X86 => false,
    }
}

/// The unwind rule at an offset in a CPython perf trampoline of this size.
pub(crate) fn trampoline_rule(arch: Arch, size: u64, offset: u64) -> Option<Row> {
    match arch {
        Arch::X86_64 => x86::trampoline_rule(size, offset),
        Arch::X86 => None,
    }
}

/// Whether the Go compiler maintains frame pointers.
pub fn go_has_frame_pointers(arch: Arch) -> bool {
    match arch {
        Arch::X86_64 => true,
        Arch::X86 => false,
    }
}
