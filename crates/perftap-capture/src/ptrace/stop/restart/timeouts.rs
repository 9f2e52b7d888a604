//! Relative timeouts, which a restarted call would wait for in full.
//!
//! `poll`, `select`, `nanosleep` and `futex` are not here: the kernel keeps their deadlines.

use std::time::Duration;

use perftap_binary::arch::is_argument_dead;
use perftap_sys::ptrace::Registers;

use super::stub::{self, Continuation};
use super::{Syscall, ThreadContext};
use crate::arch::{self, Arch};

const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
/// An absolute timeout, or arguments in registered memory.
const IORING_ENTER_ABS_TIMER_OR_REG: u64 = 1 << 5 | 1 << 6;

/// How far below the stack pointer a shortened timeout is stored. Remote system calls in a later
/// stop must not overwrite it before it is read again.
const TIMESPEC_DEPTH: u64 = 1024;

/// Which argument holds a call's timeout, and how.
#[derive(Clone, Copy)]
enum Timeout {
    Milliseconds(usize),
    Timespec(usize),
    /// A `struct io_uring_getevents_arg`, whose third word points to a timespec.
    IoUring(usize),
}

fn timeout_of(name: &str) -> Option<Timeout> {
    Some(match name {
        "epoll_wait" | "epoll_pwait" => Timeout::Milliseconds(3),
        "rt_sigtimedwait" => Timeout::Timespec(2),
        "epoll_pwait2" | "semtimedop" => Timeout::Timespec(3),
        "io_getevents" | "io_pgetevents" => Timeout::Timespec(4),
        "io_uring_enter" => Timeout::IoUring(4),
        _ => return None,
    })
}

/// Whether a native system call can have such a timeout.
pub(super) fn has_relative_timeout(number: i64) -> bool {
    Arch::NATIVE.syscall_name(number).and_then(timeout_of).is_some()
}

/// `None` if the call has no timeout.
pub(super) fn shorten(
    thread: &ThreadContext,
    registers: &Registers,
    call: &Syscall,
    waited: Duration,
) -> Option<Registers> {
    // The structures below have their 64-bit layouts.
    let timeout = timeout_of(call.name).filter(|_| call.word() == 8)?;
    let own = thread.own_registers(registers)?;
    let ((pc, sp), mut arguments) = (arch::pc_and_sp(registers), call.arguments);
    let (Timeout::Milliseconds(index) | Timeout::Timespec(index) | Timeout::IoUring(index)) =
        timeout;
    // If the program does not read the register again, the thread can wait in its own code, where
    // debuggers and thread cancellation can unwind it.
    let is_in_stub = stub::contains(thread, pc, registers);
    let below_stack = sp.wrapping_sub(TIMESPEC_DEPTH);
    let is_in_place = !is_in_stub
        && stub::is_on_stack(thread, sp, below_stack)
        && is_argument_dead(call.arch, index, pc, |address| thread.memory.read_some(address, 16));
    let data = if is_in_place { below_stack } else { stub::data_address(&own) };
    let rest_of = |timespec: u64| {
        let [seconds, nanoseconds] = thread.memory.words(timespec, 2, 8)?[..] else { return None };
        let whole = Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))?;
        let rest = whole.saturating_sub(waited);
        Some([rest.as_secs(), rest.subsec_nanos().into()])
    };
    let mut words = Vec::new();
    match timeout {
        Timeout::Milliseconds(index) => {
            let whole = Duration::from_millis((arguments[index] as i32).try_into().ok()?);
            arguments[index] = whole.saturating_sub(waited).as_nanos().div_ceil(1_000_000) as u64;
        }
        Timeout::Timespec(index) => {
            words.extend(rest_of(arguments[index])?);
            arguments[index] = data;
        }
        Timeout::IoUring(index) => {
            let kind = arguments[3] & (IORING_ENTER_EXT_ARG | IORING_ENTER_ABS_TIMER_OR_REG);
            (kind == IORING_ENTER_EXT_ARG).then_some(())?;
            let [mask, sizes, timespec] = thread.memory.words(arguments[index], 3, 8)?[..] else {
                return None;
            };
            words.extend([&[mask, sizes, data + 24], &rest_of(timespec)?[..]].concat());
            arguments[index] = data;
        }
    }

    if is_in_stub || is_in_place {
        thread.memory.write(data, &stub::encode(&words, 8)).ok()?;
        return Some(arch::with_syscall(registers, call.number, arguments));
    }
    let mut wait = Continuation::new(registers, 0);
    wait.store(&words);
    wait.steps.push(call.step(arguments));
    wait.install(thread)
}
