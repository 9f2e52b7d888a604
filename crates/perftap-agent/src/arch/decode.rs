//! What patching needs to know of each instruction.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

/// Where an instruction leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// Nowhere: it traps.
    Trap,
    Return,
    Jump(u64),
    /// There or to the next instruction.
    Branch(u64),
    Call(u64),
    /// Through the pointer at this address.
    JumpThrough(u64),
    CallThrough(u64),
    JumpIndirect,
    CallIndirect,
    Invalid,
}

/// An address that an instruction mentions without going there.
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
    pub is_movable: bool,
    pub is_filler: bool,
    /// Where in its bytes the distance to its operand lies; 0 without one.
    pub(super) distance_at: u8,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(_) | Flow::CallThrough(_) | Flow::CallIndirect)
    }

    /// Whether the next instruction may run after it.
    pub fn falls_through(&self) -> bool {
        self.is_call() || matches!(self.flow, Flow::Next | Flow::Branch(_))
    }

    /// Where it jumps or branches to, if the instruction itself says.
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
            is_movable: is_movable(&it, flow),
            is_filler: matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3),
            distance_at: offsets.map_or(0, |it| it.displacement_offset() as u8),
        })
    })
}

/// Whether the bytes are nothing but what assemblers and linkers put between functions.
pub(crate) fn is_padding(code: &[u8]) -> bool {
    code.iter().all(|&byte| byte == 0) || decode(code, 0).all(|it| it.is_filler)
}

fn flow_of(it: &iced_x86::Instruction, is_relative: bool) -> Flow {
    let is_near = it.op0_kind() == OpKind::NearBranch64;
    match it.flow_control() {
        _ if it.is_invalid() => Flow::Invalid,
        // Compilers put these where control never arrives.
        _ if matches!(it.mnemonic(), Mnemonic::Hlt) => Flow::Trap,
        FlowControl::Exception => Flow::Trap,
        FlowControl::Return => Flow::Return,
        FlowControl::UnconditionalBranch if is_near => Flow::Jump(it.near_branch64()),
        FlowControl::Call if is_near => Flow::Call(it.near_branch64()),
        _ if is_near => Flow::Branch(it.near_branch64()),
        FlowControl::IndirectBranch if is_relative => Flow::JumpThrough(it.memory_displacement64()),
        FlowControl::IndirectCall if is_relative => Flow::CallThrough(it.memory_displacement64()),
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

fn is_movable(it: &iced_x86::Instruction, flow: Flow) -> bool {
    match flow {
        _ if it.memory_base() == Register::EIP => false,
        Flow::Invalid | Flow::Trap => false,
        // A system call stays: it is restarted, cancelled and filtered by its address.
        Flow::Next => it.flow_control() == FlowControl::Next,
        Flow::Return => it.mnemonic() == Mnemonic::Ret,
        Flow::Branch(_) => it.is_jcc_short_or_near(),
        Flow::Jump(_) | Flow::Call(_) => true,
        Flow::JumpThrough(_) | Flow::JumpIndirect => it.is_jmp_near_indirect(),
        // It becomes a push and a jump, and the push would shift an operand on the stack.
        Flow::CallThrough(_) | Flow::CallIndirect => {
            it.is_call_near_indirect() && it.memory_base() != Register::RSP
        }
    }
}
