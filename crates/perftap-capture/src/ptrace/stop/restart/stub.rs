//! Continuations: system calls that a detached thread makes before it returns from its own.
//!
//! A few bytes of code in the vDSO run them from a list on the thread's stack, and then restore its
//! registers. So a continuation needs no tracer, and finishes even if perftap dies.
//!
//! From the stack pointer up, in words:
//!
//! ```text
//! for each step    expected result, address of its counter, address of the saved registers
//! between steps    the next step's registers
//! data             DATA_SIZE bytes for iovecs, a msghdr or a timespec
//! saved registers  the thread's own, with the sum of the results in rax; then its syscall number
//! ```

use perftap_sys::arch::ERESTARTNOHAND;
use perftap_sys::ptrace::Registers;

use super::ThreadContext;
use crate::arch::{self, SYSCALL_LENGTH, continuation_code};
use crate::ptrace::memory::mapping;

const DATA_SIZE: u64 = 128;

/// The words of a set of registers: rax, the six arguments, and three for the pc, the flags and the
/// sp.
const REGISTER_WORDS: u64 = 10;
const STEP_WORDS: u64 = 3;

/// An expected result that no call returns.
const NEVER: u64 = i32::MIN as u64;

/// One system call.
pub(super) struct Step {
    pub number: i64,
    pub arguments: [u64; 6],
    /// The next step follows only after this result.
    pub expected: Option<i64>,
    /// The address of the 32-bit counter that a positive result is added to; `None` for the sum.
    pub counter: Option<u64>,
}

pub(super) struct Continuation {
    own: Registers,
    /// What the thread's call has returned so far. While it is 0, the last step's error is
    /// returned.
    sum: i64,
    pub steps: Vec<Step>,
    data: Vec<u8>,
}

impl Continuation {
    pub fn new(own: &Registers, sum: i64) -> Self {
        Self { own: *own, sum, steps: Vec::new(), data: Vec::new() }
    }

    /// Keeps some words for a step to point to, and returns their address.
    pub fn store(&mut self, words: &[u64]) -> u64 {
        let address = data_address(&self.own) + self.data.len() as u64;
        self.data.extend(encode(words, word_size(&self.own)));
        address
    }

    /// Writes the list, and returns the registers that start it. Until they are set, nothing that
    /// the program uses has changed. They look like those of an interrupted system call, so a
    /// signal handler ends the continuation just as it would have ended that call.
    pub fn install(&self, thread: &ThreadContext) -> Option<Registers> {
        let (own, word) = (&self.own, word_size(&self.own));
        let code = place_code(thread, own)?;
        let (saved, data) = (saved_address(own), data_address(own));
        let count = self.steps.len() as u64;
        let start = data - word * (count * STEP_WORDS + (count - 1) * (REGISTER_WORDS + 1));
        is_on_stack(thread, arch::pc_and_sp(own).1, start).then_some(())?;

        let mut words = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            if index > 0 {
                let next = start + word * (words.len() as u64 + REGISTER_WORDS + 1);
                words.extend(arch::stub_record(own, step.number, step.arguments, (code, next)));
                words.push(code);
            }
            let expected = step.expected.filter(|_| index + 1 < self.steps.len());
            words.extend([
                expected.map_or(NEVER, |it| it as u64),
                step.counter.unwrap_or(saved),
                saved,
            ]);
        }
        let mut bytes = [encode(&words, word), self.data.clone()].concat();
        bytes.resize((saved - start) as usize, 0);
        let (number, arguments) = arch::syscall_registers(own);
        let position = arch::pc_and_sp(own);
        let record = arch::stub_record(own, self.sum, arguments, position);
        bytes.extend(encode(&[&record[..], &[number as u64, position.0]].concat(), word));
        thread.memory.write(start, &bytes).ok()?;

        let first = &self.steps[0];
        let mut registers = arch::with_syscall(own, first.number, first.arguments);
        arch::set_pc_and_sp(&mut registers, (code + SYSCALL_LENGTH, start));
        arch::set_result(&mut registers, -ERESTARTNOHAND);
        Some(registers)
    }
}

/// Whether the stack extends down to an address. A write to `/proc/PID/mem` would succeed even
/// where the thread cannot read.
pub(super) fn is_on_stack(thread: &ThreadContext, sp: u64, address: u64) -> bool {
    mapping(thread.maps, sp)
        .is_none_or(|it| it.start <= address || it.path.as_os_str() == "[stack]")
}

/// Whether an address lies in the stub.
pub(super) fn contains(thread: &ThreadContext, pc: u64, registers: &Registers) -> bool {
    let is_in_vdso = mapping(thread.maps, pc).is_some_and(|it| it.path.as_os_str() == "[vdso]");
    is_in_vdso
        && thread.memory.continuation_address(thread.maps).is_some_and(|start| {
            (start..start + continuation_code(registers).len() as u64).contains(&pc)
        })
}

/// The registers that a thread in a step's system call will return with, given the sum so far.
pub(super) fn saved_registers(thread: &ThreadContext, registers: &Registers) -> Option<Registers> {
    let ((pc, sp), word) = (arch::pc_and_sp(registers), word_size(registers));
    let start = thread.memory.continuation_address(thread.maps)?;
    [start, start + SYSCALL_LENGTH].contains(&pc).then_some(())?;
    let saved = thread.memory.words(sp + 2 * word, 1, word)?[0];
    let words = thread.memory.words(saved, REGISTER_WORDS + 2, word)?;
    let (record, &[number, pc]) = words.split_first_chunk()? else { return None };
    Some(arch::from_stub_record(registers, record, number as i64, pc))
}

/// For a thread whose step has returned a count: the registers that make its original call return
/// now.
pub(super) fn abandon(thread: &ThreadContext, registers: &Registers) -> Option<Registers> {
    let ((pc, sp), word) = (arch::pc_and_sp(registers), word_size(registers));
    contains(thread, pc, registers).then_some(())?;
    let mut own = saved_registers(thread, registers)?;
    let (count, sum) = (arch::finished_syscall(registers)?.2, arch::finished_syscall(&own)?.2);
    let [counter, saved] = thread.memory.words(sp + word, 2, word)?[..] else { return None };
    if counter == saved {
        arch::set_result(&mut own, sum + count);
    } else {
        let before = thread.memory.words(counter, 1, 4)?[0];
        thread.memory.write(counter, &encode(&[before + count as u64], 4)).ok()?;
    }
    Some(own)
}

/// Where the data of a thread's continuation lies, given the thread's own registers.
pub(super) fn data_address(own: &Registers) -> u64 {
    saved_address(own) - DATA_SIZE
}

pub(super) fn encode(words: &[u64], word: u64) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_le_bytes().into_iter().take(word as usize)).collect()
}

fn saved_address(own: &Registers) -> u64 {
    let top = arch::pc_and_sp(own).1.wrapping_sub(arch::of_thread(own).red_zone());
    top.wrapping_sub((REGISTER_WORDS + 2) * word_size(own))
}

fn word_size(registers: &Registers) -> u64 {
    arch::of_thread(registers).word_size()
}

fn place_code(thread: &ThreadContext, own: &Registers) -> Option<u64> {
    let address = thread.memory.continuation_address(thread.maps)?;
    thread.memory.write_into_blank(address, continuation_code(own)).ok().map(|()| address)
}
