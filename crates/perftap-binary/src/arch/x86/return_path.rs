//! Derives an unwind rule for code without CFI, by symbolically executing it up to its return.
//!
//! Frame-pointer unwinding would skip the caller of a function that has not set one up. The pops
//! that remain before the return give the exact location of the return address.

use std::collections::VecDeque;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};
use rustc_hash::FxHashSet;

use super::code::{decode, got_slot_of_jump, jumps_to_lazy_resolver};
use super::{is_long_mode, mode};
use crate::Image;
use crate::arch::{AbiRegisters, CALL_ALIGNMENT};
use crate::row::{Origin, RegRule, Register, Row};

const MAX_INSTRUCTIONS: usize = 4096;
const MAX_STORES: usize = 64;

/// DWARF numbers of the 64-bit registers, in instruction-encoding order. For i386 the two orders
/// are the same.
const DWARF_NUMBERS: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

/// A register's value when the sample was taken, plus an offset.
type RegOffset = (Register, i64);

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    Is(RegOffset),
    At(RegOffset),
}

impl Value {
    fn reg_offset(self) -> Option<RegOffset> {
        if let Value::Is(reg_offset) = self { Some(reg_offset) } else { None }
    }

    fn plus(self, amount: i64) -> Value {
        self.reg_offset()
            .map_or(Value::Unknown, |(base, at)| Value::Is((base, at.wrapping_add(amount))))
    }
}

/// The symbolic state on one path through the code.
#[derive(Clone)]
struct Path<'a> {
    image: &'a Image,
    abi_regs: &'static AbiRegisters,
    address: u64,
    registers: [Value; 16],
    stores: Vec<(RegOffset, Value)>,
    /// The stack pointer at the latest call.
    call: Option<RegOffset>,
}

/// The unwind rule at `address`, which is either the next instruction to run or a return address.
pub(crate) fn rule_from_code(image: &Image, address: u64, is_return: bool) -> Option<Row> {
    let abi_regs = AbiRegisters::of(mode(image));
    let registers = std::array::from_fn(|register| Value::Is((register as Register, 0)));
    // A thunk may be called before the prologue has aligned the stack.
    let call = (is_return && !follows_call_to_thunk(image, address)).then_some((abi_regs.sp, 0));
    let start = Path { image, abi_regs, address, registers, stores: Vec::new(), call };
    let mut paths = VecDeque::from([start]);
    let mut seen = FxHashSet::default();
    let mut fallback = None;
    let mut effects = InstructionInfoFactory::new();
    while let Some(mut path) = paths.pop_front()
        && seen.len() < MAX_INSTRUCTIONS
    {
        let next = seen.insert(path.address).then(|| decode(image, path.address)).flatten();
        let Some(instruction) = next else { continue };
        path.address = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Return | FlowControl::IndirectBranch => match path.leave(&instruction) {
                Some(row) if row.origin == Origin::Code => return Some(row),
                row => fallback = fallback.or(row),
            },
            FlowControl::UnconditionalBranch => {
                paths.push_front(Path { address: instruction.near_branch_target(), ..path });
            }
            FlowControl::ConditionalBranch => {
                paths
                    .push_front(Path { address: instruction.near_branch_target(), ..path.clone() });
                paths.push_front(path);
            }
            // A call may never return, so paths with fewer calls are tried first.
            _ if instruction.mnemonic() == Mnemonic::Call => paths.extend(path.call(&instruction)),
            FlowControl::Exception => {}
            _ if instruction.mnemonic() == Mnemonic::Hlt => {}
            // A single `int3` may be a breakpoint; several are padding between functions.
            _ if image.bytes_at(instruction.ip(), 2) == Some(&[0xcc, 0xcc]) => {}
            _ if path.stores.len() > MAX_STORES => {}
            _ => {
                path.run(&instruction, &mut effects);
                paths.push_front(path);
            }
        }
    }
    fallback
}

/// The register that a `__x86.get_pc_thunk` at an address sets, if there is one.
fn register_of_thunk(image: &Image, address: u64) -> Option<usize> {
    let Some([0x8b, operand, 0x24, 0xc3]) = image.bytes_at(address, 4) else { return None };
    Some(usize::from(operand >> 3 & 7))
}

fn follows_call_to_thunk(image: &Image, address: u64) -> bool {
    const CALL_LENGTH: u64 = 5;
    let before = address.checked_sub(CALL_LENGTH).and_then(|it| decode(image, it));
    let call = before.filter(|it| it.is_call_near() && it.next_ip() == address);
    call.is_some_and(|it| register_of_thunk(image, it.near_branch_target()).is_some())
}

impl Path<'_> {
    fn word(&self) -> i64 {
        mode(self.image).word_size() as i64
    }

    fn sp(&mut self) -> &mut Value {
        &mut self.registers[usize::from(self.abi_regs.sp)]
    }

    /// The DWARF number of the general register that this one is part of.
    fn number(&self, register: iced_x86::Register) -> Option<usize> {
        let number = register.is_gpr().then(|| register.full_register().number())?;
        Some(if is_long_mode(self.image) { DWARF_NUMBERS[number].into() } else { number })
    }

    fn full_width_number(&self, register: iced_x86::Register) -> Option<usize> {
        self.number(register).filter(|_| register.size() as i64 == self.word())
    }

    fn value(&self, register: iced_x86::Register) -> Value {
        self.full_width_number(register).map_or(Value::Unknown, |number| self.registers[number])
    }

    fn operand_address(&self, instruction: &Instruction) -> Value {
        if instruction.memory_index() != iced_x86::Register::None {
            return Value::Unknown;
        }
        let displacement = instruction.memory_displacement32() as i32;
        self.value(instruction.memory_base()).plus(displacement.into())
    }

    fn load(&self, address: Value) -> Value {
        let Some(address) = address.reg_offset() else { return Value::Unknown };
        let store = self.stores.iter().find(|store| store.0 == address);
        store.map_or(Value::At(address), |store| store.1)
    }

    fn store(&mut self, address: Value, value: Value) {
        let on_stack = |reg_offset: &RegOffset| {
            reg_offset.0 == self.abi_regs.sp || reg_offset.0 == self.abi_regs.fp
        };
        if let Some(address) = address.reg_offset().filter(on_stack) {
            self.stores.retain(|store| store.0 != address);
            self.stores.push((address, value));
        }
    }

    fn push(&mut self, value: Value) {
        let top = self.sp().plus(-self.word());
        *self.sp() = top;
        self.store(top, value);
    }

    fn pop(&mut self) -> Value {
        let top = *self.sp();
        *self.sp() = top.plus(self.word());
        self.load(top)
    }

    fn run(&mut self, instruction: &Instruction, effects: &mut InstructionInfoFactory) {
        let immediate = instruction.try_immediate(1).ok().map(|value| i64::from(value as i32));
        let from_memory = instruction.op1_kind() == OpKind::Memory;
        let source = self.value(instruction.op1_register());
        let operand = self.operand_address(instruction);
        let fp = usize::from(self.abi_regs.fp);
        match (
            instruction.mnemonic(),
            self.full_width_number(instruction.op0_register()),
            immediate,
        ) {
            (Mnemonic::Push | Mnemonic::Pushfd | Mnemonic::Pushfq, ..) => {
                self.push(self.value(instruction.op0_register()));
            }
            (Mnemonic::Pop | Mnemonic::Popfd | Mnemonic::Popfq, target, _) => {
                let value = self.pop();
                if let Some(target) = target {
                    self.registers[target] = value;
                }
            }
            (Mnemonic::Leave, ..) => {
                *self.sp() = self.registers[fp];
                self.registers[fp] = self.pop();
            }
            (Mnemonic::Add, Some(target), Some(amount)) => {
                self.registers[target] = self.registers[target].plus(amount);
            }
            (Mnemonic::Sub, Some(target), Some(amount)) => {
                self.registers[target] = self.registers[target].plus(-amount);
            }
            (Mnemonic::Lea, Some(target), _) => self.registers[target] = operand,
            (Mnemonic::Mov, Some(target), _) => {
                self.registers[target] = if from_memory { self.load(operand) } else { source };
            }
            (Mnemonic::Mov, None, _) if instruction.op0_kind() == OpKind::Memory => {
                self.store(operand, source);
            }
            _ => {
                for used in effects.info(instruction).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        && let Some(number) = self.number(used.register())
                    {
                        self.registers[number] = Value::Unknown;
                    }
                }
            }
        }
    }

    /// The stack has the same alignment at every call. A path that runs past a noreturn call into
    /// the next function is off by one word.
    fn is_aligned(&self, (base, offset): RegOffset) -> bool {
        self.call.is_none_or(|call| call.0 != base || offset.abs_diff(call.1) % CALL_ALIGNMENT == 0)
    }

    fn call(mut self, instruction: &Instruction) -> Option<Self> {
        // 32-bit code learns its own address by a call to the next instruction, or to a thunk.
        let target = instruction.near_branch_target();
        if target == instruction.next_ip() {
            self.push(Value::Unknown);
            return Some(self);
        }
        if let Some(register) = register_of_thunk(self.image, target) {
            self.registers[register] = Value::Unknown;
            return Some(self);
        }
        if let Some(sp) = self.sp().reg_offset() {
            self.call = Some(self.is_aligned(sp).then_some(sp)?);
        }
        for (register, value) in (0..).zip(&mut self.registers) {
            if register != self.abi_regs.sp && !self.abi_regs.callee_saved.contains(&register) {
                *value = Value::Unknown;
            }
        }
        Some(self)
    }

    /// The unwind rule, assuming that this instruction leaves the function, as a return or a PLT
    /// jump does.
    fn leave(mut self, instruction: &Instruction) -> Option<Row> {
        let is_stub = got_slot_of_jump(self.image, instruction).is_some();
        if is_stub && jumps_to_lazy_resolver(self.image, instruction.ip()) {
            *self.sp() = self.sp().plus(2 * self.word());
        }
        let is_certain = is_stub || instruction.mnemonic() == Mnemonic::Ret;
        let return_address = self.pop();
        let cfa = self.sp().reg_offset().filter(|cfa| self.is_aligned(*cfa))?;
        let reg_rule = |value| match value {
            Value::Unknown => RegRule::Unknown,
            Value::Is((base, offset)) => RegRule::Register(base, offset),
            Value::At((base, offset)) => RegRule::AtRegister(base, offset),
        };
        let callee_saved = self.abi_regs.callee_saved.iter();
        let saved =
            callee_saved.map(|number| (*number, reg_rule(self.registers[usize::from(*number)])));
        (return_address != Value::Unknown).then(|| Row {
            cfa: reg_rule(Value::Is(cfa)),
            saved: saved.chain([(self.abi_regs.pc, reg_rule(return_address))]).collect(),
            origin: if is_certain { Origin::Code } else { Origin::CodeBeforeJump },
        })
    }
}
