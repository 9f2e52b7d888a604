//! The first instructions of a new thread.
//!
//! After the `clone` system call, parent and child run the same code on different stacks. No one
//! CFI row holds for both, so glibc ends the FDE before the call, and musl has none:
//!
//! ```text
//! syscall; test rax, rax; jl error; je child; ret
//! child: xor ebp, ebp; ...; call rdx
//! ```

use iced_x86::{ConditionCode, FlowControl, Mnemonic, Register};

use super::code::decode;
use super::is_long_mode;
use crate::Image;
use crate::arch::AfterClone;

/// The maximum distance in bytes from the system call to the end of the child's code, and back to
/// the instruction that loads the syscall number.
const MAX_DISTANCE: u64 = 48;
const MAX_INSTRUCTIONS: usize = 16;

/// `None` unless a new thread runs the instruction at `pc` on its way to its first call.
pub(crate) fn after_clone(image: &Image, pc: u64) -> Option<AfterClone> {
    let mut starts = (0..MAX_DISTANCE).map(|distance| pc.wrapping_sub(distance));
    let mut address = starts.find(|start| follows_clone(image, *start))?;
    let (mut has_branched, mut found) = (false, None);
    for _ in 0..MAX_INSTRUCTIONS {
        let instruction = decode(image, address)?;
        let is_branch = instruction.flow_control() == FlowControl::ConditionalBranch;
        if address == pc {
            let is_shared = is_branch || !has_branched;
            found = Some(if is_shared { AfterClone::ParentOrChild } else { AfterClone::Child });
        }
        let sets_stack = instruction.mnemonic() == Mnemonic::Mov
            && instruction.op0_register().full_register() == Register::RSP;
        address = match instruction.flow_control() {
            FlowControl::IndirectCall => return found,
            FlowControl::Next if sets_stack => return found,
            FlowControl::Next => instruction.next_ip(),
            FlowControl::ConditionalBranch if is_taken_for_zero(instruction.condition_code()) => {
                instruction.near_branch_target()
            }
            FlowControl::ConditionalBranch => instruction.next_ip(),
            // A child that returns has a copy of its parent's stack, as after `fork`.
            _ => return None,
        };
        has_branched |= is_branch;
    }
    None
}

/// Whether a system call ends just before an address, and the code before it loads the number of
/// `clone` or `clone3`.
fn follows_clone(image: &Image, address: u64) -> bool {
    // mov eax, NUMBER; musl has `mov al, NUMBER`.
    let (system_call, loads): (_, [&[u8]; 3]) = match is_long_mode(image) {
        true => ([0x0f, 0x05], [&[0xb8, 56, 0, 0, 0], &[0xb8, 0xb3, 1, 0, 0], &[0xb0, 56]]),
        false => ([0xcd, 0x80], [&[0xb8, 120, 0, 0, 0], &[0xb8, 0xb3, 1, 0, 0], &[0xb0, 120]]),
    };
    let is_before = |distance: u64, code: &[u8]| {
        image.bytes_at(address.wrapping_sub(distance), code.len() as u64) == Some(code)
    };
    is_before(2, &system_call)
        && (4..MAX_DISTANCE).any(|distance| loads.iter().any(|load| is_before(distance, load)))
}

/// Whether a branch is taken after `test rax, rax` or `cmp rax, 0`, where `rax` is 0.
fn is_taken_for_zero(condition: ConditionCode) -> bool {
    use ConditionCode::*;
    matches!(condition, e | ge | le | ae | be | ns)
}
