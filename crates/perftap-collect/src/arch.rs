//! What is specific to the processor.

use perftap_binary::arch::{PERF_REGISTER_MASK, Registers};
use perftap_sys::arch::{ERESTARTNOHAND, is_64_bit};
use perftap_sys::ptrace::Registers as Stopped;

/// The length of the kernel's `pt_regs`.
pub(crate) const SAVED_REGISTERS: usize = 21;

/// Reads the kernel's `pt_regs`.
pub(crate) fn registers(saved: &[u64; SAVED_REGISTERS], is_64_bit: bool) -> Option<Registers> {
    // ax, bx, cx, dx, si, di, bp, sp, ip, then r8 to r15.
    const IN_PERFS_ORDER: [usize; 17] = [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0];
    let values = IN_PERFS_ORDER.map(|index| saved[index]);
    Registers::from_perf(if is_64_bit { 2 } else { 1 }, PERF_REGISTER_MASK, &values)
}

/// The name of a system call. 32-bit programs number them differently.
pub fn syscall_name(number: i64, is_64_bit: bool) -> Option<&'static str> {
    let number = usize::try_from(number).ok()?;
    if is_64_bit {
        syscalls::Sysno::new(number).map(|call| call.name())
    } else {
        syscalls::x86::Sysno::new(number).map(|call| call.name().trim_start_matches("r#"))
    }
}

/// A stopped thread's registers, for the unwinder.
pub(crate) fn stopped_registers(it: &Stopped) -> Option<Registers> {
    let values = [
        it.rax, it.rbx, it.rcx, it.rdx, it.rsi, it.rdi, it.rbp, it.rsp, it.rip, it.r8, it.r9,
        it.r10, it.r11, it.r12, it.r13, it.r14, it.r15,
    ];
    Registers::from_perf(if is_64_bit(it) { 2 } else { 1 }, PERF_REGISTER_MASK, &values)
}

/// A stopped thread's frame pointer and thread pointer.
pub(crate) fn frame_and_thread_pointer(registers: &Stopped) -> (u64, u64) {
    (registers.rbp, registers.fs_base)
}

/// The system call that a stopped thread is leaving: its number, its arguments and its result.
pub(crate) fn finished_call(it: &Stopped) -> Option<(i64, [u64; 6], i64)> {
    let arguments = [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9];
    (it.orig_rax as i64 >= 0).then_some((it.orig_rax as i64, arguments, it.rax as i64))
}

/// Makes a system call, and returns to the thread's own code with the result, or 0 for an error,
/// plus the sixth argument. It needs no help from outside, and no `ret` that a shadow stack refuses.
#[rustfmt::skip]
pub(crate) const DETOUR: [u8; 30] = [
    0x0f, 0x05,                            // syscall
    0x9c,                                  // pushf
    0x48, 0x85, 0xc0,                      // test rax, rax
    0x79, 0x02,                            // jns +2
    0x31, 0xc0,                            // xor eax, eax
    0x4c, 0x01, 0xc8,                      // add rax, r9
    0x9d,                                  // popf
    0x5f, 0x5e, 0x5a, 0x41, 0x59, 0x59,    // pop rdi, rsi, rdx, r9, rcx
    0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0, // lea rsp, [rsp + 128]
    0xff, 0xe1,                            // jmp rcx
];

/// How far into [`DETOUR`] a thread is while it makes the call.
pub(crate) const DETOUR_CALL: u64 = 2;

/// From the stack pointer in a detour to the thread's own: five saved registers, and the red zone.
const DETOUR_FRAME: u64 = 5 * 8 + 128;

/// Where the saved registers of a thread that enters a detour go, and their bytes.
pub(crate) fn detour_frame(it: &Stopped) -> (u64, Vec<u8>) {
    let saved = [it.rdi, it.rsi, it.rdx, it.r9, it.rip];
    (it.rsp.wrapping_sub(DETOUR_FRAME), saved.into_iter().flat_map(u64::to_le_bytes).collect())
}

/// The registers that make a call through the [`DETOUR`] at `code`, with its frame at `rsp`. They
/// look like an interrupted call's, so that a signal's handler breaks it off as it would any other.
pub(crate) fn detour(
    own: &Stopped,
    (code, rsp): (u64, u64),
    number: i64,
    [rdi, rsi, rdx, _, _, r9]: [u64; 6],
) -> Stopped {
    let (rip, rax, orig_rax) = (code + DETOUR_CALL, -ERESTARTNOHAND as u64, number as u64);
    Stopped { rip, rsp, rax, orig_rax, rdi, rsi, rdx, r9, ..*own }
}

/// Where a thread in a detour's call came from. `read` gives a word of its memory.
pub(crate) fn before_detour(it: &Stopped, read: impl Fn(u64) -> Option<u64>) -> Option<Stopped> {
    let rip = read(it.rsp.wrapping_add(4 * 8))?;
    Some(Stopped { rip, rsp: it.rsp.wrapping_add(DETOUR_FRAME), ..*it })
}

/// A stopped thread's program counter and stack pointer.
pub(crate) fn position(registers: &Stopped) -> (u64, u64) {
    (registers.rip, registers.rsp)
}
