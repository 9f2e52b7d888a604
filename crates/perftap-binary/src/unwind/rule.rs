//! Unwind rules: how to get from a frame to its caller, from CFI, Go's tables or code analysis.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Value};

use super::{Stack, UnwindError};
use crate::arch::Registers;
pub(super) use crate::row::{Origin, RegRule, Row};

const MAX_OPERATIONS: u32 = 256;

pub(crate) enum Rule {
    /// There is no caller.
    Root,
    /// The `makecontext` trampoline: a root frame whose return address follows no call.
    ContextStart,
    /// Just after the `clone` system call: a root in the child, and this rule in the parent.
    AfterClone(Box<Rule>),
    Row(Row),
    Go(GoFrame),
    /// `runtime.asmcgocall` while C code runs, with the offset of its two words from the stack
    /// pointer.
    CgoCall(GoFrame, u32),
    /// `runtime.cgocallback` on the goroutine's stack. Its caller is on the system stack.
    CgoCallback(GoFrame),
    /// It has no CFI, but is known to have set up its frame pointer.
    Framed,
    Missing,
    /// The caller cannot be known.
    Stop(UnwindError),
}

#[derive(Clone, Copy)]
pub(crate) struct GoFrame {
    /// The bytes between the stack pointer and the return address.
    pub size: u32,
    /// The function has moved to another stack, and `size` holds for the former one.
    pub switched: bool,
    /// A signal handler injected this call into the interrupted code.
    pub injected: bool,
}

impl Row {
    /// The caller's registers.
    #[inline]
    pub(super) fn apply(
        &self,
        registers: &Registers,
        stack: &Stack,
        interrupted: bool,
    ) -> Result<Registers, UnwindError> {
        let abi_regs = registers.abi_regs();
        let cfa = self.cfa.compute(registers, stack, None)?;
        let may_be_in_epilogue = interrupted && self.origin == Origin::Table;
        let mut caller = registers.clone();
        caller.set(abi_regs.sp, Some(cfa));
        for (register, reg_rule) in &self.saved {
            let mut value = reg_rule.compute(registers, stack, Some(cfa));
            let is_required = *register == abi_regs.pc || *register == abi_regs.sp;
            if let (Ok(slot), true) = (value, reg_rule.is_in_memory()) {
                value = stack.read(slot, registers.word_size());
                // Compilers do not emit `DW_CFA_restore` when an epilogue pops a register. The slot
                // is then below the stack pointer or, if it is addressed through that same
                // register, anywhere.
                let is_popped = || match reg_rule {
                    RegRule::AtExpression(_) => !(registers.sp()..cfa).contains(&slot),
                    _ => {
                        slot < registers.sp()
                            && (value.is_err() || registers.arch().red_zone() == 0)
                    }
                };
                if may_be_in_epilogue && !is_required && is_popped() {
                    continue;
                }
            }
            caller.set(*register, if is_required { Some(value?) } else { value.ok() });
        }
        // An interrupted function may hold its return address in a register, as `vfork` does.
        if caller.sp() <= registers.sp() && !interrupted && self.origin != Origin::Signal {
            return Err(UnwindError::BadCfi);
        }
        Ok(caller)
    }
}

impl RegRule {
    #[inline]
    fn is_in_memory(&self) -> bool {
        matches!(self, Self::AtCfa(_) | Self::AtRegister(..) | Self::AtExpression(_))
    }

    /// The value, or its address if it is in memory.
    #[inline]
    fn compute(
        &self,
        registers: &Registers,
        stack: &Stack,
        cfa: Option<u64>,
    ) -> Result<u64, UnwindError> {
        let (base, offset) = match self {
            Self::Unknown => (None, 0),
            Self::Cfa(offset) | Self::AtCfa(offset) => (cfa, *offset),
            Self::Register(base, offset) | Self::AtRegister(base, offset) => {
                (registers.get(*base), *offset)
            }
            Self::Expression(code) | Self::AtExpression(code) => {
                return evaluate(code, registers, stack, cfa);
            }
        };
        Ok(base.ok_or(UnwindError::UnknownRegister)?.wrapping_add_signed(offset))
    }
}

fn evaluate(
    code: &[u8],
    registers: &Registers,
    stack: &Stack,
    cfa: Option<u64>,
) -> Result<u64, UnwindError> {
    let address_size = registers.word_size() as u8;
    let encoding = gimli::Encoding { address_size, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Evaluation::new(EndianSlice::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state {
            Ok(EvaluationResult::Complete) => break,
            Ok(EvaluationResult::RequiresMemory { address, size, .. }) => {
                evaluation.resume_with_memory(Value::Generic(stack.read(address, size.into())?))
            }
            Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                let value = registers.get(register.0).ok_or(UnwindError::UnknownRegister)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            _ => return Err(UnwindError::BadCfi),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
        _ => Err(UnwindError::BadCfi),
    }
}
