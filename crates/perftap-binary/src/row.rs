//! A row of an unwind table: the CFA, and where the caller's registers are. It comes from DWARF CFI
//! or from an analysis of the machine code.

use crate::bytes::Bytes;

/// A register's DWARF number.
pub(crate) type Register = u16;

pub(crate) struct Row {
    /// The canonical frame address: the stack pointer before the call.
    pub cfa: RegRule,
    /// The caller's registers that differ, among them its program counter.
    pub saved: Box<[(Register, RegRule)]>,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Table,
    /// The "caller" is the code that a signal interrupted.
    Signal,
    /// Derived from the machine code.
    Code,
    /// Likewise, but true only if the indirect jump that ends the code is a tail call.
    CodeBeforeJump,
}

pub(crate) enum RegRule {
    Unknown,
    Cfa(i64),
    AtCfa(i64),
    Register(Register, i64),
    AtRegister(Register, i64),
    Expression(Box<Bytes>),
    AtExpression(Box<Bytes>),
}
