//! Relative timeouts, which a restarted call would wait for in full.
//!
//! `poll`, `select`, `nanosleep` and `futex` are not here: the kernel keeps their deadlines.

use std::time::Duration;

use perftap_binary::arch::is_r10_dead;
use perftap_sys::arch::is_64_bit;
use perftap_sys::ptrace::Registers;

use super::stub::{self, Continuation};
use super::{StoppedThread, Syscall};
use crate::arch;

const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
/// A deadline, or arguments in registered memory.
const IORING_ENTER_ABS_TIMER_OR_REG: u64 = 1 << 5 | 1 << 6;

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

/// Whether a 64-bit system call can have such a timeout.
pub(super) fn has_relative_timeout(number: i64) -> bool {
    arch::syscall_name(number, true).and_then(timeout_of).is_some()
}

/// `None` if the call has no timeout.
pub(super) fn shorten(
    thread: &StoppedThread,
    registers: &Registers,
    call: &Syscall,
    waited: Duration,
) -> Option<Registers> {
    let timeout = timeout_of(call.name).filter(|_| is_64_bit(registers))?;
    let own = thread.own_registers(registers)?;
    let (mut arguments, data) = (call.arguments, stub::data_address(&own));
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

    let pc = arch::position(registers).0;
    let in_place = arch::with_call(registers, call.number, arguments);
    if stub::contains(thread, pc, registers) {
        return thread.memory.write(data, &stub::encode(&words, 8)).ok().map(|()| in_place);
    }
    // Where the program does not read the register again, the thread can wait in its own code, where
    // debuggers and cancellation can unwind it.
    if words.is_empty() && is_r10_dead(pc, |address| thread.memory.read_some(address, 16)) {
        return Some(in_place);
    }
    let mut wait = Continuation::new(registers, 0);
    wait.store(&words);
    wait.steps.push(call.step(arguments));
    wait.install(thread)
}
