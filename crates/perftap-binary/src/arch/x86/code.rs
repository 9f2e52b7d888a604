//! Recognizes short machine code sequences: calls, PLT stubs, trampolines and thread entry points.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{is_long_mode, mode};
use crate::Image;
use crate::arch::AbiRegisters;
use crate::row::{Origin, RegRule, Row};

const ENDBR: &[u8] = &[0xf3, 0x0f, 0x1e];

/// The instruction at an address.
pub(super) fn decode(image: &Image, address: u64) -> Option<Instruction> {
    let bytes = (1..=15).rev().find_map(|size| image.bytes_at(address, size))?;
    let bits = 8 * mode(image).word_size() as u32;
    let instruction = Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

pub(super) fn instructions(image: &Image, start: u64) -> impl Iterator<Item = Instruction> {
    std::iter::successors(decode(image, start), |last| decode(image, last.next_ip()))
}

fn starts_with(image: &Image, address: u64, code: &[u8]) -> bool {
    image.bytes_at(address, code.len() as u64) == Some(code)
}

fn follows(image: &Image, address: u64, code: &[u8]) -> bool {
    starts_with(image, address.wrapping_sub(code.len() as u64), code)
}

fn ends_flow(instruction: &Instruction) -> bool {
    use FlowControl::*;
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        || matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}

/// Whether a call instruction ends just before an address.
pub(crate) fn follows_call(image: &Image, address: u64) -> bool {
    [5, 2, 3, 6, 4, 7].into_iter().any(|size| {
        decode(image, address.wrapping_sub(size))
            .is_some_and(|call| call.mnemonic() == Mnemonic::Call && call.next_ip() == address)
    })
}

/// The return address minus the call's target, if the call was a direct one.
pub(crate) fn call_distance(image: &Image, return_address: u64) -> Option<u64> {
    let call = decode(image, return_address.wrapping_sub(5))?;
    (call.is_call_near() && call.next_ip() == return_address)
        .then(|| return_address.wrapping_sub(call.near_branch_target()))
}

/// The unwind rule for the sigreturn trampoline, if `address` is in it.
///
/// The kernel defines the layout of the signal frame; musl and Go have no CFI for it.
pub(crate) fn sigreturn_rule(image: &Image, address: u64) -> Option<Row> {
    // DWARF numbers in the order of the kernel's `sigcontext`.
    const SAVED_64: &[u16] = &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
    const SAVED_32: &[u16] = &[7, 6, 5, 4, 3, 2, 1, 0, u16::MAX, u16::MAX, 8];
    let is_in = |code: &[u8], instruction_starts: &[u64]| {
        instruction_starts.iter().any(|at| starts_with(image, address.wrapping_sub(*at), code))
    };
    let (order, offset) = if is_long_mode(image) {
        is_in(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05], &[0, 7]).then_some((SAVED_64, 40))?
    } else if is_in(&[0xb8, 173, 0, 0, 0, 0xcd, 0x80], &[0, 5]) {
        (SAVED_32, 176)
    } else {
        is_in(&[0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80], &[0]).then_some((SAVED_32, 20))?
    };
    let offsets = (offset..).step_by(mode(image).word_size() as usize);
    Some(Row {
        cfa: RegRule::Register(AbiRegisters::of(mode(image)).sp, 0),
        saved: order.iter().copied().zip(offsets.map(RegRule::AtCfa)).collect(),
        origin: Origin::Signal,
    })
}

/// Whether this is the synthetic return address (`__start_context`) that glibc's `makecontext` puts
/// at the base of a stack.
pub(crate) fn is_context_start(image: &Image, return_address: u64) -> bool {
    let skip = if starts_with(image, return_address, ENDBR) { 4 } else { 0 };
    let code: &[u8] = if is_long_mode(image) {
        &[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24] // mov rsp, rbx; mov rdi, [rsp]
    } else {
        &[0x8d, 0x24, 0x9c, 0x83, 0x3c, 0x24, 0x00] // lea esp, [esp+4*ebx]; cmp [esp], 0
    };
    starts_with(image, return_address.wrapping_add(skip), code)
}

/// Whether a sigreturn or `makecontext` trampoline may be in or next to this code. Most code has
/// none of their instructions, and then need not be searched byte by byte.
pub(crate) fn may_hold_trampoline(image: &Image, address: u64, size: u64) -> bool {
    const MARGIN: u64 = 16;
    // syscall; int 0x80; the ends of `mov rsp, rbx` and of `lea esp, [esp+4*ebx]`
    let is_marker =
        |it: &[u8]| matches!(it, [0x0f, 0x05] | [0xcd, 0x80] | [0x89, 0xdc] | [0x24, 0x9c]);
    let code = image.bytes_at(address.wrapping_sub(MARGIN), size.saturating_add(2 * MARGIN));
    code.is_none_or(|code| code.windows(2).any(is_marker))
}

/// Whether this is the return address of the call to a new thread's function, in a `clone` without
/// CFI.
pub(crate) fn is_thread_start(image: &Image, return_address: u64) -> bool {
    let calls: &[&[u8]] = if is_long_mode(image) {
        &[&[0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1]] // musl: xor ebp, ebp; pop rdi; call r9
    } else {
        &[
            &[0x89, 0xe8, 0x31, 0xed, 0xff, 0xd0], // musl: mov eax, ebp; xor ebp, ebp; call eax
            &[0xc3, 0x89, 0xf5, 0xff, 0xd3],       // glibc: ret; mov ebp, esi; call ebx
        ]
    };
    calls.iter().any(|call| follows(image, return_address, call))
}

/// Whether an address is in the straight-line code at the ELF entry point (`_start`) of libc or the
/// dynamic loader.
pub(crate) fn is_in_entry_stub(image: &Image, address: u64) -> bool {
    if image.entry() == 0 || address.wrapping_sub(image.entry()) > 256 {
        return false;
    }
    let (mut has_called, mut cleared_frame_pointer) = (false, false);
    for instruction in instructions(image, image.entry()).take(64) {
        use FlowControl::*;
        if matches!(instruction.flow_control(), ConditionalBranch | Return) {
            return false;
        }
        let is_call = instruction.mnemonic() == Mnemonic::Call
            && instruction.near_branch_target() != instruction.next_ip();
        // libc's `_start` ends in a call that never returns; the loader's continues after its
        // calls.
        if ends_flow(&instruction) && has_called || is_call && cleared_frame_pointer && !has_called
        {
            return address < instruction.next_ip();
        }
        if ends_flow(&instruction) {
            return false;
        }
        has_called |= is_call;
        cleared_frame_pointer |= instruction.mnemonic() == Mnemonic::Xor
            && instruction.op0_register().full_register() == Register::RBP;
    }
    false
}

/// Whether the code from `start` up to `address` sets the stack pointer to something new.
pub(crate) fn replaces_stack_pointer(image: &Image, start: u64, address: u64) -> bool {
    instructions(image, start).take(4096).take_while(|next| next.ip() < address).any(|next| {
        next.op0_register().full_register() == Register::RSP
            && !matches!(next.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Cmp)
    })
}

/// The end of the code at a symbol without a size: the first exit that no branch jumps over.
pub(crate) fn end_of_code(image: &Image, start: u64, limit: u64) -> u64 {
    let (mut end, mut furthest_target) = (start, start);
    for instruction in instructions(image, start).take(16384) {
        if instruction.next_ip() > limit {
            break;
        }
        end = instruction.next_ip();
        if instruction.flow_control() == FlowControl::ConditionalBranch {
            furthest_target = furthest_target.max(instruction.near_branch_target());
        }
        if ends_flow(&instruction) && furthest_target < end {
            break;
        }
    }
    end
}

/// The GOT slot that an indirect jump goes through.
pub(super) fn got_slot_of_jump(image: &Image, jump: &Instruction) -> Option<u64> {
    if !jump.is_jmp_near_indirect()
        || jump.op0_kind() != OpKind::Memory
        || jump.memory_index() != Register::None
    {
        return None;
    }
    match jump.memory_base() {
        Register::RIP | Register::None => Some(jump.memory_displacement64()),
        Register::EBX => {
            let table = image.section(".got.plt").or_else(|| image.section(".got"))?;
            Some((table.address as u32).wrapping_add(jump.memory_displacement32()).into())
        }
        _ => None,
    }
}

/// Whether the jump at an address goes to the lazy-binding resolver, which takes two pushed words.
pub(super) fn jumps_to_lazy_resolver(image: &Image, address: u64) -> bool {
    [[0xff, 0x35], [0xff, 0xb3]]
        .iter()
        .any(|push| starts_with(image, address.wrapping_sub(6), push))
}

/// The size of the stubs in a PLT whose section header declares `entry_size`.
pub(crate) fn plt_stub_size(image: &Image, table: u64, entry_size: u64) -> u64 {
    let is_padded_jump = starts_with(image, table.wrapping_add(6), &[0x66, 0x90]);
    if entry_size == 8 || is_padded_jump { 8 } else { 16 }
}

/// The GOT slot that a PLT stub jumps through.
pub(crate) fn got_slot_of_plt_stub(image: &Image, stub: u64) -> Option<u64> {
    got_slot_of_jump(image, &instructions(image, stub).take(4).find(ends_flow)?)
}
