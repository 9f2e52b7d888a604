//! Works out what a seccomp filter would do with a system call, by running it.

use libc::{
    BPF_A, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP,
    BPF_JSET, BPF_LD, BPF_LDX, BPF_LEN, BPF_LSH, BPF_MEM, BPF_MISC, BPF_MUL, BPF_NEG, BPF_OR,
    BPF_RET, BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_X, BPF_XOR,
};
use perftap_sys::ptrace::FilterInstruction;

use super::remote::Syscall;
use crate::arch::AUDIT_ARCH;

const BPF_TXA: u32 = 0x80;

/// Whether a filter lets a call through.
pub(super) fn allows(
    filter: &[FilterInstruction],
    &Syscall { number, arguments, .. }: &Syscall,
) -> bool {
    // The words of `struct seccomp_data`.
    let mut data = vec![number as u32, AUDIT_ARCH, 0, 0];
    data.extend(arguments.into_iter().flat_map(|it| [it as u32, (it >> 32) as u32]));
    let action = run(filter, &data).map(|result| result & libc::SECCOMP_RET_ACTION_FULL);
    matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG))
}

fn run(filter: &[FilterInstruction], data: &[u32]) -> Option<u32> {
    let (mut a, mut x, mut memory, mut next) = (0u32, 0u32, [0u32; 16], 0);
    loop {
        let FilterInstruction { code, jt, jf, k } = *filter.get(next)?;
        let code = u32::from(code);
        let (class, operation) = (code & 7, code & 0xf0);
        let operand = if code & BPF_X == 0 { k } else { x };
        let load = || match code & 0xe0 {
            BPF_IMM => Some(k),
            BPF_MEM => memory.get(k as usize).copied(),
            BPF_LEN => Some(size_of_val(data) as u32),
            _ => data.get(k as usize / 4).copied(),
        };
        next += 1;
        match class {
            BPF_LD => a = load()?,
            BPF_LDX => x = load()?,
            BPF_ST => *memory.get_mut(k as usize)? = a,
            BPF_STX => *memory.get_mut(k as usize)? = x,
            BPF_ALU => a = calculate(operation, a, operand)?,
            BPF_JMP if operation == BPF_JA => next += k as usize,
            BPF_JMP => next += usize::from(if compare(operation, a, operand)? { jt } else { jf }),
            BPF_RET => return Some(if code & BPF_A == 0 { k } else { a }),
            BPF_MISC if code & BPF_TXA == 0 => x = a,
            _ => a = x,
        }
    }
}

fn calculate(operation: u32, a: u32, b: u32) -> Option<u32> {
    Some(match operation {
        BPF_ADD => a.wrapping_add(b),
        BPF_SUB => a.wrapping_sub(b),
        BPF_MUL => a.wrapping_mul(b),
        BPF_DIV => a.checked_div(b)?,
        BPF_AND => a & b,
        BPF_OR => a | b,
        BPF_XOR => a ^ b,
        BPF_LSH => a.wrapping_shl(b),
        BPF_RSH => a.wrapping_shr(b),
        BPF_NEG => a.wrapping_neg(),
        _ => return None,
    })
}

fn compare(operation: u32, a: u32, b: u32) -> Option<bool> {
    match operation {
        BPF_JEQ => Some(a == b),
        BPF_JGT => Some(a > b),
        BPF_JGE => Some(a >= b),
        BPF_JSET => Some(a & b != 0),
        _ => None,
    }
}
