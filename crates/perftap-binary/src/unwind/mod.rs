//! The stack unwinder: turns registers and a stack copy into a call chain. It does no I/O.

mod compact;
mod frame_pointers;
mod go;
mod rule;
mod tables;
mod walk;

pub use crate::arch::FpState;
use crate::arch::Registers;
use crate::bytes::number;
pub use compact::{CallersFp, CompactRule, compact_rule_at, compact_rules};
pub use perftap_format::Found;
pub use tables::Tables;
pub(crate) use tables::has_frame_at;
use walk::Walk;

/// A deeper stack is truncated.
pub const MAX_FRAMES: usize = 8192;

/// What is mapped at an executable address.
pub enum Code<'a> {
    /// Part of an ELF file.
    Module {
        /// The file's unwind tables.
        tables: &'a mut Tables,
        /// The virtual address within the file.
        address: u64,
    },
    /// Executable memory with no ELF file, such as a JIT compiler's.
    Generated {
        /// How its caller is found.
        linkage: Linkage,
        /// How far into its function the address lies, if that is known.
        offset: Option<u64>,
    },
    /// A file that could not be opened.
    Unreadable,
}

/// How the caller of JIT code is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// By the frame pointer, as is the convention.
    FramePointer,
    /// A CPython perf trampoline of this size in bytes, which only makes a call.
    Trampoline(u64),
    /// It cannot be unwound.
    Unknown,
}

/// A process's executable mappings at the time of a sample.
pub trait AddressSpace {
    /// What the caller wants to keep of each frame.
    type Frame: Copy;

    /// What is at an address; `None` unless it is executable.
    ///
    /// For callers the address is the return address minus one. Stack words that turn out not to be
    /// return addresses are looked up too.
    fn locate(&mut self, address: u64) -> Option<(Self::Frame, Code<'_>)>;

    /// The state of the frame pointer at an address where native JIT code will go on.
    fn fp_state(&mut self, _address: u64) -> FpState {
        FpState::Unknown
    }

    /// Lets a runtime unwind a frame of its own code. It appends what stands for the frame, and
    /// gives the caller's registers. `None` if the code is not a runtime's.
    fn step_runtime(
        &mut self,
        _registers: &Registers,
        _found: Found,
        _stack: &Stack,
        _frames: &mut Vec<(Self::Frame, Found)>,
    ) -> Option<Result<Registers, UnwindError>> {
        None
    }
}

/// What was copied of a thread's stack.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    /// The address of the first byte.
    pub start: u64,
    /// The copy.
    pub bytes: &'a [u8],
    /// The user part of the kernel's callchain, starting with the program counter; may be empty. It
    /// lets Go stacks be unwound beyond the copy.
    pub frame_pointer_chain: &'a [u64],
    /// Additional state, if the thread runs a goroutine.
    pub go: Option<&'a GoStacks>,
}

/// A Go thread alternates between its goroutine's stack and the system stack, on which C code runs.
/// This is the state needed to unwind from one to the other.
#[derive(Default)]
pub struct GoStacks {
    /// The address of the goroutine's `g`.
    pub g: u64,
    /// The end of the goroutine's stack.
    pub stack_hi: u64,
    /// The start address of the copy of the inactive stack.
    pub other_start: u64,
    /// That copy.
    pub other_bytes: Vec<u8>,
}

impl Stack<'_> {
    /// The 64 bits at an address, if they were copied.
    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address, 8).ok()
    }

    #[inline]
    fn read(&self, address: u64, size: u64) -> Result<u64, UnwindError> {
        let in_other =
            |go: &GoStacks| number(&go.other_bytes, address.wrapping_sub(go.other_start), size);
        number(self.bytes, address.wrapping_sub(self.start), size)
            .or_else(|| self.go.and_then(in_other))
            .ok_or(UnwindError::OutsideStackCopy)
    }
}

/// Whether a stack reached its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// It ends at an undefined return address or at a known start of a thread.
    Whole,
    /// Its outer frames are missing.
    Truncated(UnwindError),
}

/// Why unwinding stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnwindError {
    /// The next frame is past the end of the copy, or on another stack.
    OutsideStackCopy,
    /// There are more than [`MAX_FRAMES`].
    TooDeep,
    /// A return address is not in an executable mapping.
    NotCode,
    /// The code is in a file that could not be opened.
    UnreadableFile,
    /// The code has no CFI, and its caller cannot be determined reliably without it.
    NoCfi,
    /// The CFI is corrupt, or makes no progress.
    BadCfi,
    /// The CFI needs a register whose value is not known.
    UnknownRegister,
}

/// Appends a thread's frames to `frames`, innermost first.
pub fn unwind<A: AddressSpace>(
    registers: &Registers,
    stack: &Stack,
    space: &mut A,
    frames: &mut Vec<(A::Frame, Found)>,
) -> Ending {
    Walk::new(registers, Found::Interrupted, *stack, space, frames).run()
}

/// Like [`unwind`], for a stack that is partly unwound: the first frame that it appends is at the
/// registers' program counter, which was `found` in that way. The kernel's call chain is not used.
pub fn resume<A: AddressSpace>(
    registers: &Registers,
    found: Found,
    stack: &Stack,
    space: &mut A,
    frames: &mut Vec<(A::Frame, Found)>,
) -> Ending {
    Walk::new(registers, found, Stack { frame_pointer_chain: &[], ..*stack }, space, frames).run()
}
