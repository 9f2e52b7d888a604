//! The frame that Go's `runtime.asmcgocall` keeps on the system stack (`runtime/asm_amd64.s`).
//!
//! It has two words. After a switch from a goroutine they are the depth of the goroutine's stack,
//! and its `g`. If the thread was on the system stack already, they are the former stack pointer,
//! and 0. Their offset differs between versions, and shows in the instruction after the call:
//!
//! ```text
//! call fn; mov rdi, [rsp+8]; mov rsi, [rdi+8]; sub rsi, [rsp]; ...; mov rsp, rsi
//! call fn; mov rsi, [rsp]; mov rsp, rsi
//! ```

use iced_x86::{Instruction, Mnemonic, Register};

use super::code::{decode, instructions};
use crate::Image;

/// The offset of the two words from the stack pointer, if `pc` is between the call and the switch
/// back to the goroutine's stack. The function begins at `start`.
pub(crate) fn asmcgocall_frame_offset(image: &Image, start: u64, pc: u64) -> Option<u32> {
    let executed = instructions(image, start).take(256).take_while(|it| it.ip() < pc);
    let is_call = |it: &Instruction| it.mnemonic() == Mnemonic::Call;
    let last = executed.filter(|it| is_call(it) || it.op0_register() == Register::RSP).last();
    let load = decode(image, last.filter(is_call)?.next_ip())?;
    match (load.mnemonic(), load.op0_register(), load.memory_base()) {
        (Mnemonic::Mov, Register::RDI, Register::RSP) => {
            load.memory_displacement32().checked_sub(8)
        }
        (Mnemonic::Mov, Register::RSI, Register::RSP) => Some(load.memory_displacement32()),
        _ => None,
    }
}
