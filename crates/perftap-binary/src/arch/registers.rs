//! The general-purpose registers, by DWARF register number.

use crate::row::Register;

/// The `sample_regs_user` mask that the unwinder needs: all general-purpose registers and the
/// program counter.
pub const PERF_REGISTER_MASK: u64 = 0x00ff_01ff;

const PERF_ABI_32: u64 = 1;
const PERF_ABI_64: u64 = 2;

/// Maps DWARF register numbers to perf's.
const PERF_NUMBERS_64: &[u8] = &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
const PERF_NUMBERS_32: &[u8] = &[0, 2, 3, 1, 7, 6, 4, 5, 8];

/// The DWARF numbers of the registers that have a special role in the ABI.
#[derive(Clone, Copy)]
pub(crate) struct AbiRegisters {
    pub pc: Register,
    pub sp: Register,
    pub fp: Register,
    /// The callee-saved registers.
    pub callee_saved: &'static [Register],
}

impl AbiRegisters {
    #[inline]
    pub fn of(is_64_bit: bool) -> &'static AbiRegisters {
        if is_64_bit {
            &AbiRegisters { pc: 16, sp: 7, fp: 6, callee_saved: &[3, 6, 12, 13, 14, 15] }
        } else {
            &AbiRegisters { pc: 8, sp: 4, fp: 5, callee_saved: &[3, 5, 6, 7] }
        }
    }
}

/// A thread's registers, of which only the program counter and stack pointer must be known.
#[derive(Clone, Debug)]
pub struct Registers {
    values: [u64; 17],
    known: u32,
    is_64_bit: bool,
}

impl Registers {
    /// Reads a perf sample's registers: one value for each bit of `mask`, lowest first.
    pub fn from_perf(abi: u64, mask: u64, values: &[u64]) -> Option<Registers> {
        let numbers = match abi {
            PERF_ABI_32 => PERF_NUMBERS_32,
            PERF_ABI_64 => PERF_NUMBERS_64,
            _ => return None,
        };
        let mut registers = Registers { values: [0; 17], known: 0, is_64_bit: abi == PERF_ABI_64 };
        for (register, number) in (0..).zip(numbers).filter(|(_, number)| mask >> **number & 1 != 0)
        {
            let index = (mask & ((1 << number) - 1)).count_ones();
            registers.set(register, Some(*values.get(index as usize)?));
        }
        registers.get(registers.abi_regs().pc)?;
        registers.get(registers.abi_regs().sp)?;
        Some(registers)
    }

    /// A register set in which only these are known.
    pub fn partial(is_64_bit: bool, pc: u64, sp: u64, fp: Option<u64>) -> Registers {
        let mut registers = Registers { values: [0; 17], known: 0, is_64_bit };
        let abi_regs = AbiRegisters::of(is_64_bit);
        registers.set(abi_regs.pc, Some(pc));
        registers.set(abi_regs.sp, Some(sp));
        registers.set(abi_regs.fp, fp);
        registers
    }

    /// The program counter.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.values[usize::from(self.abi_regs().pc)]
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[usize::from(self.abi_regs().sp)]
    }

    /// Whether the thread runs 64-bit code.
    #[inline]
    pub fn is_64_bit(&self) -> bool {
        self.is_64_bit
    }

    /// The result of a system call that has just returned.
    pub(crate) fn syscall_result(&self) -> Option<u64> {
        self.get(0)
    }

    pub(crate) fn fp(&self) -> Option<u64> {
        self.get(self.abi_regs().fp)
    }

    #[inline]
    pub(crate) fn abi_regs(&self) -> &'static AbiRegisters {
        AbiRegisters::of(self.is_64_bit)
    }

    #[inline]
    pub(crate) fn word_size(&self) -> u64 {
        if self.is_64_bit { 8 } else { 4 }
    }

    #[inline]
    pub(crate) fn get(&self, register: Register) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 != 0)
    }

    #[inline]
    pub(crate) fn set(&mut self, register: Register, value: Option<u64>) {
        let Some(slot) = self.values.get_mut(usize::from(register)) else { return };
        *slot = value.unwrap_or(0) & if self.is_64_bit { u64::MAX } else { u32::MAX.into() };
        self.known = self.known & !(1 << register) | u32::from(value.is_some()) << register;
    }
}
