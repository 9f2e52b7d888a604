//! Decodes what patching needs to know about each instruction.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

/// An instruction's control flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// It traps.
    Trap,
    Return,
    Jump(u64),
    /// A conditional branch.
    Branch(u64),
    Call(u64),
    /// Through the RIP-relative pointer at this address, such as a GOT slot.
    JumpViaSlot(u64),
    CallViaSlot(u64),
    JumpIndirect,
    CallIndirect,
    Invalid,
}

/// An address that an instruction refers to, other than a branch target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reference {
    None,
    /// It computes this address.
    Address(u64),
    /// It reads or writes there.
    Access(u64),
    /// It holds a number that may be an address.
    Constant(u64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub reference: Reference,
    /// Whether it can be made to run at another address.
    pub is_relocatable: bool,
    pub is_nop_or_int3: bool,
    /// The offset of its RIP-relative displacement in its bytes; 0 if it has none.
    pub(super) displacement_offset: u8,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(_) | Flow::CallViaSlot(_) | Flow::CallIndirect)
    }

    /// Whether the next instruction may run after it.
    pub fn falls_through(&self) -> bool {
        self.is_call() || matches!(self.flow, Flow::Next | Flow::Branch(_))
    }

    /// The target of a direct jump or branch.
    pub fn destination(&self) -> Option<u64> {
        match self.flow {
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        }
    }
}

/// The instructions of some code at an address.
pub(crate) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let mut it = iced_x86::Instruction::default();
    std::iter::from_fn(move || {
        decoder.can_decode().then(|| decoder.decode_out(&mut it))?;
        let is_relative = it.memory_base() == Register::RIP;
        let offsets = is_relative.then(|| decoder.get_constant_offsets(&it));
        let flow = flow_of(&it, is_relative);
        Some(Instruction {
            address: it.ip(),
            length: it.len() as u8,
            flow,
            reference: reference_of(&it, is_relative),
            is_relocatable: is_relocatable(&it, flow),
            is_nop_or_int3: matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3),
            displacement_offset: offsets.map_or(0, |it| it.displacement_offset() as u8),
        })
    })
}

/// Whether the bytes are only the padding that assemblers and linkers put between functions.
pub(crate) fn is_padding(code: &[u8]) -> bool {
    code.iter().all(|&byte| byte == 0) || decode(code, 0).all(|it| it.is_nop_or_int3)
}

fn flow_of(it: &iced_x86::Instruction, is_relative: bool) -> Flow {
    let is_near = it.op0_kind() == OpKind::NearBranch64;
    match it.flow_control() {
        _ if it.is_invalid() => Flow::Invalid,
        // Compilers emit `hlt` in unreachable code.
        _ if matches!(it.mnemonic(), Mnemonic::Hlt) => Flow::Trap,
        FlowControl::Exception => Flow::Trap,
        FlowControl::Return => Flow::Return,
        FlowControl::UnconditionalBranch if is_near => Flow::Jump(it.near_branch64()),
        FlowControl::Call if is_near => Flow::Call(it.near_branch64()),
        _ if is_near => Flow::Branch(it.near_branch64()),
        FlowControl::IndirectBranch if is_relative => Flow::JumpViaSlot(it.memory_displacement64()),
        FlowControl::IndirectCall if is_relative => Flow::CallViaSlot(it.memory_displacement64()),
        FlowControl::IndirectBranch => Flow::JumpIndirect,
        FlowControl::IndirectCall => Flow::CallIndirect,
        _ => Flow::Next,
    }
}

fn reference_of(it: &iced_x86::Instruction, is_relative: bool) -> Reference {
    match (it.mnemonic(), it.op0_kind(), it.op1_kind()) {
        (Mnemonic::Lea, ..) if is_relative => Reference::Address(it.memory_displacement64()),
        _ if is_relative => Reference::Access(it.memory_displacement64()),
        (Mnemonic::Mov, _, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
            Reference::Constant(it.immediate(1))
        }
        (Mnemonic::Push, OpKind::Immediate32to64, _) => Reference::Constant(it.immediate(0)),
        _ => Reference::None,
    }
}

fn is_relocatable(it: &iced_x86::Instruction, flow: Flow) -> bool {
    match flow {
        _ if it.memory_base() == Register::EIP => false,
        Flow::Invalid | Flow::Trap => false,
        // A system call is not relocated: restarts, cancellation and seccomp depend on its address.
        Flow::Next => it.flow_control() == FlowControl::Next,
        Flow::Return => it.mnemonic() == Mnemonic::Ret,
        Flow::Branch(_) => it.is_jcc_short_or_near(),
        Flow::Jump(_) | Flow::Call(_) => true,
        Flow::JumpViaSlot(_) | Flow::JumpIndirect => it.is_jmp_near_indirect(),
        // It becomes a push and a jump, and the push would shift an operand on the stack.
        Flow::CallViaSlot(_) | Flow::CallIndirect => {
            it.is_call_near_indirect() && it.memory_base() != Register::RSP
        }
    }
}
