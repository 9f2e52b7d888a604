//! Unwinding through JIT-compiled code.

use iced_x86::Register::{RBP, RSP};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use crate::arch::{AbiRegisters, Arch, FpState};
use crate::row::{Origin, RegRule, Row};

/// The unwind rule at an offset in a CPython perf trampoline. Its size identifies the instruction
/// sequence.
pub(crate) fn trampoline_rule(size: u64, offset: u64) -> Option<Row> {
    // Either `sub rsp, 8; call rcx; add rsp, 8; ret` or `push rbp; mov rbp, rsp; call rcx; pop rbp;
    // ret`, perhaps after an `endbr64`.
    let (start, pushes_fp) = match size {
        11 | 15 => (size - 11, false),
        8 | 12 => (size - 8, true),
        _ => return None,
    };
    let (abi_regs, has_frame) =
        (AbiRegisters::of(Arch::X86_64), offset > start && offset < size - 1);
    let fp = (has_frame && pushes_fp).then_some((abi_regs.fp, RegRule::AtCfa(-16)));
    Some(Row {
        cfa: RegRule::Register(abi_regs.sp, if has_frame { 16 } else { 8 }),
        saved: [(abi_regs.pc, RegRule::AtCfa(-8))].into_iter().chain(fp).collect(),
        origin: Origin::Table,
    })
}

/// Whether 64-bit JIT code that is about to run at `address` has set up its frame pointer.
///
/// Follows the control flow until an instruction decides it. `read` fills a buffer from an address,
/// and returns the number of bytes read. A function without a frame makes at most `max_calls` calls.
pub(crate) fn fp_state(
    address: u64,
    max_calls: u32,
    read: impl Fn(u64, &mut [u8]) -> usize,
) -> FpState {
    let mut calls = Vec::new();
    let state = follow_to_decision(address, read, |moved| {
        calls.push(moved);
        calls.len() <= max_calls as usize
    });
    let slot = match state {
        FpState::Unset(slot) => Some(slot.into()),
        FpState::BeforeJump(popped) => Some(popped.into()),
        FpState::Set | FpState::Unknown => None,
    };
    // The stack is aligned at a call, and a return address is not. So this refuses a path that has run
    // past a call that never returns, and into the next function.
    let fits =
        |at_call: &i64| slot.is_some_and(|slot: i64| slot > *at_call && (slot - at_call) % 16 == 8);
    if calls.last().is_none_or(fits) { state } else { FpState::Set }
}

/// `passes_call` gets the stack pointer's offset at each call, and says whether to go on.
fn follow_to_decision(
    mut address: u64,
    read: impl Fn(u64, &mut [u8]) -> usize,
    mut passes_call: impl FnMut(i64) -> bool,
) -> FpState {
    const MAX_INSTRUCTIONS: usize = 256;
    let (mut block, mut known) = ([0; 512], 0..0);
    let mut decode = |address: u64| {
        if address < known.start || address.saturating_add(15) > known.end {
            known = address..address.saturating_add(read(address, &mut block) as u64);
        }
        let bytes = &block[(address - known.start) as usize..(known.end - known.start) as usize];
        Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
    };
    // How far the stack pointer has moved, and a branch to try if this path is inconclusive.
    let (mut moved, mut exit, mut seen) = (0_i64, None, Vec::new());
    // How far it had moved at an indirect jump. A path that has pushed more than it popped is the
    // least informative.
    let mut at_jump = None;
    let unset = |slot: i64| u32::try_from(slot).map_or(FpState::Unknown, FpState::Unset);
    while seen.len() < MAX_INSTRUCTIONS {
        if seen.contains(&address) {
            let Some(other) = exit.take() else { break };
            (address, moved) = other;
        }
        seen.push(address);
        let next = decode(address);
        address = next.next_ip();
        let amount = |it: &Instruction| it.try_immediate(1).map(|it| i64::from(it as i32)).ok();
        match (next.mnemonic(), next.op0_register(), next.op1_register()) {
            (Mnemonic::Ret, ..) | (Mnemonic::Push, RBP, _) => return unset(moved),
            (Mnemonic::Mov, RBP, RSP) => {
                let then = Some(decode(address))
                    .filter(|it| it.mnemonic() == Mnemonic::Add && it.op0_register() == RBP);
                return unset(moved + 8 + then.as_ref().and_then(amount).unwrap_or(0));
            }
            (Mnemonic::Lea, RBP, _) if next.memory_base() == RSP => {
                return unset(moved + 8 + i64::from(next.memory_displacement32() as i32));
            }
            (Mnemonic::Leave, ..) | (Mnemonic::Pop, RBP, _) | (Mnemonic::Mov, RSP, RBP) => {
                return FpState::Set;
            }
            (Mnemonic::Call, ..) if passes_call(moved) => {}
            (Mnemonic::Call, ..) => return FpState::Set,
            (Mnemonic::Lea, RSP, _) if next.memory_base() == RBP => return FpState::Set,
            (Mnemonic::Push | Mnemonic::Pop, ..) => {
                moved += i64::from(next.stack_pointer_increment())
            }
            (Mnemonic::Add, RSP, _) if let Some(amount) = amount(&next) => moved += amount,
            (Mnemonic::Sub, RSP, _) if let Some(amount) = amount(&next) => moved -= amount,
            (Mnemonic::Cmp | Mnemonic::Test, ..) => {}
            (_, RSP | RBP, _) => return FpState::Unknown,
            _ => match next.flow_control() {
                FlowControl::Next => {}
                FlowControl::ConditionalBranch if seen.contains(&next.near_branch_target()) => {}
                FlowControl::ConditionalBranch => exit = Some((next.near_branch_target(), moved)),
                FlowControl::UnconditionalBranch => address = next.near_branch_target(),
                FlowControl::IndirectBranch => {
                    at_jump = at_jump.filter(|it| *it >= 0).or(i32::try_from(moved).ok());
                    address = next.ip();
                }
                _ => address = next.ip(),
            },
        }
    }
    at_jump.map_or(FpState::Unknown, FpState::BeforeJump)
}

#[cfg(test)]
mod tests {
    use super::*;
    use FpState::{BeforeJump, Set, Unset};

    fn fp_states(instructions: &[&[u8]]) -> Vec<FpState> {
        let code = instructions.concat();
        let read = |address: u64, out: &mut [u8]| {
            let rest = code.get(address as usize..).unwrap_or_default();
            out[..rest.len()].copy_from_slice(rest);
            rest.len()
        };
        let starts = instructions
            .iter()
            .scan(0, |at, it| Some(std::mem::replace(at, *at + it.len() as u64)));
        starts.map(|start| fp_state(start, 2, read)).collect()
    }

    #[test]
    fn the_frame_pointer_is_set_between_the_prologue_and_the_epilogue() {
        // push rbp; push rbx; lea rbp, [rsp+8]; dec edi; jnz back; pop rbx; pop rbp; ret
        let framed: [&[u8]; 8] = [
            &[0x55],
            &[0x53],
            &[0x48, 0x8d, 0x6c, 0x24, 8],
            &[0xff, 0xcf],
            &[0x75, 0xfc],
            &[0x5b],
            &[0x5d],
            &[0xc3],
        ];
        assert_eq!(
            fp_states(&framed),
            [Unset(0), Unset(8), Unset(16), Set, Set, Set, Set, Unset(0)]
        );
        // dec edi; jz out; jmp back; ret
        assert_eq!(fp_states(&[&[0xff, 0xcf], &[0x74, 2], &[0xeb, 0xfa], &[0xc3]]), [Unset(0); 4]);
        // nop; jmp back
        assert_eq!(fp_states(&[&[0x90], &[0xeb, 0xfd]]), [FpState::Unknown; 2]);
    }

    #[test]
    fn a_small_function_may_make_calls_without_a_frame() {
        const CALL: &[u8] = &[0xff, 0xd0];
        // push rax; call rax; call rax; add rsp, 8; ret
        let frameless = [&[0x50], CALL, CALL, &[0x48, 0x83, 0xc4, 8], &[0xc3]];
        assert_eq!(fp_states(&frameless), [0, 8, 8, 8, 0].map(Unset));
        // call rax, which does not return; push rbp
        assert_eq!(fp_states(&[CALL, &[0x55]]), [Set, Unset(0)]);
    }

    #[test]
    fn a_dispatch_stub_reports_what_it_pops_before_its_jump() {
        // push rdx; jne miss; pop rdx; jmp rax; miss: push rax; jmp rax
        let stub: [&[u8]; 6] =
            [&[0x52], &[0x75, 3], &[0x5a], &[0xff, 0xe0], &[0x50], &[0xff, 0xe0]];
        assert_eq!(fp_states(&stub), [0, 8, 8, 0, -8, 0].map(BeforeJump));
    }
}
