//! Register liveness analysis.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use rustc_hash::FxHashSet;

const MAX_INSTRUCTIONS: usize = 256;

/// Whether the 64-bit code at `pc` cannot read the register of syscall argument `index` before it
/// overwrites it. Those registers are not preserved across a return. `read` gives the bytes at an
/// address.
pub(crate) fn is_argument_dead(index: usize, pc: u64, read: impl Fn(u64) -> Vec<u8>) -> bool {
    use Register::{R8, R9, R10, RDI, RDX, RSI};
    let register = [RDI, RSI, RDX, R10, R8, R9][index];
    // All but r10 may also carry a function's argument.
    let is_passed_on = register != R10;
    let (mut pending, mut seen) = (vec![pc], FxHashSet::default());
    let mut factory = InstructionInfoFactory::new();
    while let Some(address) = pending.pop() {
        if !seen.insert(address) {
            continue;
        }
        let it = Decoder::with_ip(64, &read(address), address, DecoderOptions::NONE).decode();
        let uses = factory.info(&it).used_registers().iter();
        let accesses: Vec<_> =
            uses.filter(|it| it.register().full_register() == register).collect();
        let is_overwritten = |it: &&iced_x86::UsedRegister| {
            it.access() == OpAccess::Write && it.register().size() >= 4
        };
        if it.is_invalid()
            || it.mnemonic() == Mnemonic::Syscall
            || !accesses.iter().all(is_overwritten)
            || seen.len() > MAX_INSTRUCTIONS
        {
            return false;
        }
        match it.flow_control() {
            _ if !accesses.is_empty() => {}
            FlowControl::Next => pending.push(it.next_ip()),
            FlowControl::ConditionalBranch => {
                pending.extend([it.next_ip(), it.near_branch_target()])
            }
            FlowControl::UnconditionalBranch => pending.push(it.near_branch_target()),
            // A compiler may know that a callee leaves the register alone, so the search goes on.
            FlowControl::Call | FlowControl::IndirectCall if !is_passed_on => {
                pending.push(it.next_ip())
            }
            FlowControl::Call => pending.extend([it.next_ip(), it.near_branch_target()]),
            FlowControl::Return | FlowControl::Exception => {}
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_dead(code: &[u8]) -> bool {
        is_argument_dead(3, 0, |address| code.get(address as usize..).unwrap_or_default().to_vec())
    }

    #[test]
    fn a_register_is_dead_only_if_no_path_reads_it() {
        // test eax, eax; js +1; ret; mov r10d, ecx; syscall
        assert!(is_dead(&[0x85, 0xc0, 0x78, 0x01, 0xc3, 0x41, 0x89, 0xca, 0x0f, 0x05]));
        // The same without the mov: a loop that makes the call again.
        assert!(!is_dead(&[0x85, 0xc0, 0x78, 0x01, 0xc3, 0x0f, 0x05]));
        // mov eax, r10d; ret
        assert!(!is_dead(&[0x44, 0x89, 0xd0, 0xc3]));
        // jmp rax
        assert!(!is_dead(&[0xff, 0xe0]));
        // call +1; ret; mov eax, edx; ret
        let code = [0xe8, 1, 0, 0, 0, 0xc3, 0x89, 0xd0, 0xc3];
        assert!(
            is_dead(&code) && !is_argument_dead(2, 0, |address| code[address as usize..].to_vec())
        );
    }
}
