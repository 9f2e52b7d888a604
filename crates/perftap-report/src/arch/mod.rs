//! What is specific to the processor: disassembly.

mod x86;

use perftap_sys::arch::Arch;

/// A machine instruction.
pub(crate) struct Instruction {
    pub(crate) address: u64,
    pub(crate) length: u64,
    pub(crate) text: String,
    /// The target of a direct jump or call.
    pub(crate) target: Option<u64>,
}

/// Decodes the code at `address`.
pub(crate) fn disassemble(arch: Arch, address: u64, bytes: &[u8]) -> Vec<Instruction> {
    match arch {
        Arch::X86_64 => x86::disassemble(64, address, bytes),
        Arch::X86 => x86::disassemble(32, address, bytes),
    }
}
