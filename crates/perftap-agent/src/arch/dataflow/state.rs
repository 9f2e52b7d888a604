//! What each register and stack slot may hold at an instruction.

use iced_x86::{Instruction, Register};
use rustc_hash::FxHashMap;

use super::{ARGUMENT_REGISTERS, Origins, RESULT, STACK_ADDRESS};

/// A stack slot is identified by base register and offset, which are constant in a function's body.
pub(super) type Slot = (Register, u64);

#[derive(Clone, Default, PartialEq)]
pub(super) struct State {
    /// The general registers, then the XMM registers, which compilers use to update two pointers at
    /// once.
    pub registers: [Origins; 32],
    pub slots: FxHashMap<Slot, Origins>,
}

impl State {
    pub fn at_entry() -> Self {
        let mut state = Self::default();
        (0..).zip(ARGUMENT_REGISTERS).for_each(|(bit, register)| state.set(register, 1 << bit));
        state.set(Register::RSP, STACK_ADDRESS);
        state
    }

    pub fn with_result_in(register: Register) -> Self {
        let mut state = Self::default();
        state.set(register, RESULT);
        state
    }

    fn index(register: Register) -> Option<usize> {
        let number = register.full_register().number();
        match () {
            () if register.is_gpr() => Some(number),
            () => (register.is_xmm() && number < 16).then_some(16 + number),
        }
    }

    pub fn get(&self, register: Register) -> Origins {
        Self::index(register).map_or(0, |it| self.registers[it])
    }

    pub fn set(&mut self, register: Register, origins: Origins) {
        if let Some(index) = Self::index(register) {
            self.registers[index] = origins;
        }
    }

    pub fn has_result(&self) -> bool {
        self.registers.iter().chain(self.slots.values()).any(|it| it & RESULT != 0)
    }

    /// The slot that an instruction's memory operand names.
    pub fn slot_of(&self, it: &Instruction) -> Option<Slot> {
        let base = it.memory_base();
        let is_frame =
            base == Register::RSP || base == Register::RBP && self.get(base) & STACK_ADDRESS != 0;
        (is_frame && it.memory_index() == Register::None)
            .then(|| (base, it.memory_displacement64()))
    }

    /// Merges in another state. Returns whether this one changed.
    pub fn join(&mut self, other: &Self) -> bool {
        let before = self.clone();
        self.registers.iter_mut().zip(other.registers).for_each(|(own, other)| *own |= other);
        other.slots.iter().for_each(|(slot, it)| *self.slots.entry(*slot).or_default() |= it);
        *self != before
    }
}
