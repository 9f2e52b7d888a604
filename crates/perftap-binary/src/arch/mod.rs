//! Everything that is specific to the processor: x86, with 32 or 64 bits.

mod cgo;
mod clone;
mod code;
mod jit;
mod liveness;
mod registers;
mod return_path;

pub(crate) use cgo::asmcgocall_frame_offset;
pub(crate) use clone::{AfterClone, after_clone};
pub(crate) use code::*;
pub use jit::{FpState, fp_state};
pub(crate) use jit::{INTERPRETED_METHOD, trampoline_rule};
pub use liveness::is_argument_dead;
pub(crate) use registers::AbiRegisters;
pub use registers::{PERF_REGISTER_MASK, Registers};
pub(crate) use return_path::{CALL_ALIGNMENT, rule_from_code};
