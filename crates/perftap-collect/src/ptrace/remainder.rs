//! Has a thread finish a transfer that our stop has cut short.
//!
//! A blocking call that has moved some bytes is not restarted: it returns their count. A program that
//! handles no signal need not expect that, so the thread is sent to move the rest, and to return the sum.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use perftap_sys::arch::is_64_bit;
use perftap_sys::ptrace::Registers;

use super::memory::Memory;
use crate::arch;
use crate::proc::MapsEntry;

const CUT_SHORT: &str = "had a large read or write return early for a sample, as it would for a \
                         signal; if it does not expect that, record it with perf events";

/// The most bytes that one call moves.
const LARGEST_TRANSFER: u64 = 0x7fff_f000;

/// The registers that finish the call which the thread is leaving, if it needs any.
/// An error says what the process has suffered.
pub fn finish_transfer(
    tid: u32,
    registers: &Registers,
    memory: &Memory,
    maps: &[MapsEntry],
) -> Result<Option<Registers>, &'static str> {
    let call = arch::finished_call(registers).filter(|_| is_64_bit(registers));
    let Some((number, mut arguments, moved @ 1..)) = call else { return Ok(None) };
    let (moved, [descriptor, vector, count, flags, peer, _]) = (moved as u64, arguments);
    let has = |flags: u64, flag: i32| flags & flag as u64 != 0;
    let is_plain = peer == 0 && !has(flags, libc::MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_PEEK);
    let buffer = usize::from(number != libc::SYS_getrandom);
    let is_short = moved < arguments[buffer + 1].min(LARGEST_TRANSFER);
    let is_cut = match number {
        libc::SYS_write => is_short && is_blocking(tid, descriptor),
        libc::SYS_sendto => is_short && is_plain && is_blocking(tid, descriptor),
        libc::SYS_recvfrom => {
            let wants_all = is_plain && has(flags, libc::MSG_WAITALL);
            is_short && wants_all && is_stream(tid, descriptor) && is_blocking(tid, descriptor)
        }
        libc::SYS_read => is_short && is_endless(tid, descriptor),
        libc::SYS_getrandom => is_short,
        libc::SYS_writev => {
            let is_cut = moved < total(memory, vector, count) && is_blocking(tid, descriptor);
            return if is_cut { Err(CUT_SHORT) } else { Ok(None) };
        }
        _ => false,
    };
    if !is_cut {
        return Ok(None);
    }
    arguments[buffer] += moved;
    arguments[buffer + 1] -= moved;
    // None of these calls reads its sixth argument without a peer's address.
    arguments[5] = moved + if memory.is_in_detour(registers, maps) { arguments[5] } else { 0 };
    memory.detour(registers, maps, number, arguments).map(Some).ok_or(CUT_SHORT)
}

fn total(memory: &Memory, vector: u64, count: u64) -> u64 {
    let bytes = memory.read_some(vector, 16 * count.min(libc::UIO_MAXIOV as u64) as usize);
    let lengths = bytes.as_chunks::<8>().0.iter().skip(1).step_by(2);
    lengths.fold(0, |sum: u64, length| sum.saturating_add(u64::from_ne_bytes(*length)))
}

fn path(tid: u32, descriptor: u64) -> String {
    format!("/proc/{tid}/fd/{}", descriptor as i32)
}

/// Whether it is a pipe, a socket or a terminal that waits. No stop cuts a regular file's transfer short.
fn is_blocking(tid: u32, descriptor: u64) -> bool {
    let flags = || {
        let info = fs::read_to_string(format!("/proc/{tid}/fdinfo/{}", descriptor as i32)).ok()?;
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        i32::from_str_radix(flags.trim(), 8).ok()
    };
    // The flags come first, since they need no word with a file system that may hang.
    flags().is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
        && fs::metadata(path(tid, descriptor))
            .map(|it| it.file_type())
            .is_ok_and(|it| it.is_fifo() || it.is_socket() || it.is_char_device())
}

/// A datagram is short by nature.
fn is_stream(tid: u32, descriptor: u64) -> bool {
    let mut name = [0; 32];
    let length = rustix::fs::getxattr(path(tid, descriptor), "system.sockprotoname", &mut name);
    let name = &name[..length.unwrap_or(0)];
    name.starts_with(b"TCP") || name.starts_with(b"UNIX-STREAM")
}

/// Whether it is `/dev/zero`, `/dev/full`, `/dev/random` or `/dev/urandom`.
fn is_endless(tid: u32, descriptor: u64) -> bool {
    let link = path(tid, descriptor);
    fs::read_link(&link).is_ok_and(|it| it.starts_with("/dev"))
        && fs::metadata(link).is_ok_and(|it| {
            it.file_type().is_char_device()
                && [5, 7, 8, 9].map(|minor| rustix::fs::makedev(1, minor)).contains(&it.rdev())
        })
}
