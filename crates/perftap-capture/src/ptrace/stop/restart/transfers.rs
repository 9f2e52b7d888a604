//! Plans the rest of a read or write that a stop has cut short.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use perftap_proc::{self as proc, paths};
use perftap_sys::arch::ERESTARTSYS;

use super::stub::{Continuation, Step};
use super::{Syscall, ThreadContext};

const MSGHDR_WORDS: u64 = 7;

/// What a descriptor is, as far as that decides whether a signal can cut a transfer short.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileKind {
    /// `/dev/zero`, `/dev/full`, `/dev/random` or `/dev/urandom`, which check for signals at each
    /// page.
    ZeroOrRandom,
    Regular,
    BlockingPipe,
    BlockingDevice,
    BlockingStream,
    BlockingDatagrams,
    Other,
}

/// Adds no step if the call has ended as it would have anyway. `None` if it cannot be continued.
pub(super) fn plan(thread: &ThreadContext, call: &Syscall, rest: &mut Continuation) -> Option<()> {
    let call = if call.name == "socketcall" { unpack_socketcall(thread, call)? } else { *call };
    Planner { thread, call, rest }.plan()
}

struct Planner<'a> {
    thread: &'a ThreadContext<'a>,
    call: Syscall,
    rest: &'a mut Continuation,
}

impl Planner<'_> {
    fn plan(&mut self) -> Option<()> {
        use FileKind::*;
        let (arguments, done) = (self.call.arguments, self.call.result as u64);
        let tid = self.thread.tid;
        let file = |index: usize| kind_of(tid, arguments[index]);
        let has = |index: usize, flags: i32| arguments[index] & flags as u64 != 0;
        let is_short = |index: usize| done < arguments[index].min(max_rw_count());
        let waits_to_write = |index| {
            matches!(file(index), ZeroOrRandom | BlockingPipe | BlockingDevice | BlockingStream)
        };
        let sends_all =
            |flags| !has(flags, libc::MSG_DONTWAIT | libc::MSG_OOB) && file(0) == BlockingStream;
        let receives_all = |flags| {
            has(flags, libc::MSG_WAITALL) && !has(flags, libc::MSG_PEEK) && sends_all(flags)
        };
        match self.call.name {
            "getrandom" if is_short(1) => self.rest_of_buffer(0),
            "getdents" | "getdents64" if is_short(2) => self.rest_of_buffer(1),
            "read" | "pread64" | "pwrite64" if is_short(2) && file(0) == ZeroOrRandom => {
                self.rest_of_buffer(1)
            }
            "write" if is_short(2) && waits_to_write(0) => {
                self.avoid_sigpipe("sendto", 3);
                self.rest_of_buffer(1);
            }
            "sendto" if is_short(2) && sends_all(3) => {
                self.call.arguments[3] = without_sigpipe(arguments[3]);
                self.call.arguments[4..].fill(0);
                self.rest_of_buffer(1);
            }
            "recvfrom" if is_short(2) && receives_all(3) => self.rest_of_buffer(1),
            "preadv2" | "pwritev2" if has(5, libc::RWF_NOWAIT) => {}
            "readv" | "preadv" | "preadv2" if file(0) == ZeroOrRandom => {
                self.rest_of_vector(arguments[1], arguments[2], done, None)?;
            }
            "writev" | "pwritev" | "pwritev2" if waits_to_write(0) => {
                self.avoid_sigpipe("sendmsg", 2);
                self.rest_of_vector(arguments[1], arguments[2], done, None)?;
            }
            "sendmsg" if sends_all(2) => {
                self.call.arguments[2] = without_sigpipe(arguments[2]);
                self.rest_of_message(arguments[1], done, None)?;
            }
            "recvmsg" if receives_all(2) => self.rest_of_message(arguments[1], done, None)?,
            "sendmmsg" if !has(3, libc::MSG_DONTWAIT) => self.rest_of_sendmmsg(file(0))?,
            "recvmmsg" | "recvmmsg_time64"
                if !has(3, libc::MSG_DONTWAIT | libc::MSG_WAITFORONE)
                    && matches!(file(0), BlockingStream | BlockingDatagrams) =>
            {
                self.rest_of_recvmmsg()?;
            }
            // Into a pipe these move only what fits at once.
            "sendfile" | "sendfile64"
                if is_short(3)
                    && matches!(file(0), Regular | BlockingDevice | BlockingStream)
                    && matches!(file(1), Regular | ZeroOrRandom) =>
            {
                self.rest_of_count(3);
            }
            "copy_file_range" if is_short(4) => self.rest_of_count(4),
            "splice"
                if is_short(4) && matches!(file(2), Regular | BlockingDevice | BlockingStream) =>
            {
                // It ends when the pipe is empty. The flag does not concern the other end.
                self.call.arguments[5] |= u64::from(libc::SPLICE_F_NONBLOCK);
                self.rest_of_count(4);
            }
            "io_getevents" | "io_pgetevents" | "io_pgetevents_time64" if is_short(1) => {
                const IO_EVENT_SIZE: u64 = 32;
                let [context, min_nr, max_nr, events, timeout, mask] = arguments;
                let events = events + done * IO_EVENT_SIZE;
                self.push([context, min_nr - done, max_nr - done, events, timeout, mask]);
            }
            _ => {}
        }
        Some(())
    }

    fn push(&mut self, arguments: [u64; 6]) {
        self.rest.steps.push(self.call.step(arguments));
    }

    /// The argument at `index` is a buffer, and the next its length.
    fn rest_of_buffer(&mut self, index: usize) {
        self.call.arguments[index] += self.call.result as u64;
        self.rest_of_count(index + 1);
    }

    fn rest_of_count(&mut self, index: usize) {
        let mut arguments = self.call.arguments;
        arguments[index] = arguments[index].min(max_rw_count()) - self.call.result as u64;
        self.push(arguments);
    }

    /// The caller's iovecs are not modified: one step finishes the partial iovec, and another
    /// handles those after it.
    fn rest_of_vector(
        &mut self,
        vector: u64,
        count: u64,
        done: u64,
        counter: Option<u64>,
    ) -> Option<()> {
        let (word, count) = (self.call.word(), count.min(libc::UIO_MAXIOV as u64));
        let words = self.thread.memory.words(vector, 2 * count, word)?;
        let mut skipped = done;
        for (index, &[start, length]) in (1..).zip(words.as_chunks().0) {
            if skipped < length && done < max_rw_count() {
                let begun = self.rest.store(&[start + skipped, length - skipped]);
                self.push_vector(begun, 1, Some(length - skipped), counter);
                if index < count {
                    let after = words[2 * index as usize..].iter().skip(1).step_by(2);
                    let length = after.fold(0, |sum: u64, it| sum.saturating_add(*it));
                    self.push_vector(
                        vector + 2 * word * index,
                        count - index,
                        Some(length),
                        counter,
                    );
                }
                break;
            }
            skipped = skipped.saturating_sub(length);
        }
        Some(())
    }

    fn push_vector(
        &mut self,
        vector: u64,
        count: u64,
        expected: Option<u64>,
        counter: Option<u64>,
    ) {
        let mut arguments = self.call.arguments;
        match self.call.name {
            "sendmsg" | "recvmsg" => {
                arguments[1] = self.rest.store(&[0, 0, vector, count, 0, 0, 0])
            }
            _ => arguments[1..3].copy_from_slice(&[vector, count]),
        }
        let expected = expected.map(|it| it as i64);
        self.rest.steps.push(Step { expected, counter, ..self.call.step(arguments) });
    }

    fn rest_of_message(&mut self, header: u64, done: u64, counter: Option<u64>) -> Option<()> {
        let [_, _, vector, count, control] =
            self.thread.memory.words(header, 5, self.call.word())?[..]
        else {
            return None;
        };
        self.rest_of_vector(vector, count, done, counter)?;
        // The kernel would close descriptors that arrive with the rest, and the control buffer's
        // original size is lost.
        (self.call.name != "recvmsg" || control == 0 || self.rest.steps.is_empty()).then_some(())
    }

    fn rest_of_sendmmsg(&mut self, file: FileKind) -> Option<()> {
        let (whole, sent) = (self.call, self.call.result as u64);
        let [socket, messages, count, flags, ..] = whole.arguments;
        let (size, flags) = ((MSGHDR_WORDS + 1) * whole.word(), without_sigpipe(flags));
        if file == FileKind::BlockingStream {
            let last = messages + (sent - 1) * size;
            let length = last + MSGHDR_WORDS * whole.word();
            self.call = self.renamed("sendmsg", [socket, last, flags, 0, 0, 0])?;
            self.rest_of_message(last, self.thread.memory.words(length, 1, 4)?[0], Some(length))?;
            self.call = whole;
        }
        let count = u64::from(count as u32).min(libc::UIO_MAXIOV as u64);
        if sent < count && matches!(file, FileKind::BlockingStream | FileKind::BlockingDatagrams) {
            self.push([socket, messages + sent * size, count - sent, flags, 0, 0]);
        }
        Some(())
    }

    /// The kernel has stored the interruption as the socket's error, which the next call returns.
    fn rest_of_recvmmsg(&mut self) -> Option<()> {
        let [socket, messages, count, flags, timeout, _] = self.call.arguments;
        let (received, count) = (self.call.result as u64, u64::from(count as u32));
        let size = (MSGHDR_WORDS + 1) * self.call.word();
        // The kernel counts a timeout down in the caller's memory.
        let is_zero = |words: Vec<u64>| words.iter().all(|&it| it == 0);
        if received < count
            && (timeout == 0 || !is_zero(self.thread.memory.words(timeout, 2, self.call.word())?))
        {
            let arguments =
                [socket, messages + received * size, count - received, flags, timeout, 0];
            self.rest
                .steps
                .push(Step { expected: Some(-ERESTARTSYS), ..self.call.step(arguments) });
            self.push(arguments);
        }
        Some(())
    }

    /// A write that has sent anything raises no SIGPIPE on a socket, so its rest must not either.
    /// That takes another system call, which a seccomp filter might forbid.
    fn avoid_sigpipe(&mut self, name: &'static str, flags_index: usize) {
        let mut arguments = self.call.arguments;
        if kind_of(self.thread.tid, arguments[0]) == FileKind::BlockingStream
            && proc::status_field(self.thread.tid, "Seccomp").is_none_or(|mode| mode == "0")
        {
            arguments[flags_index..].fill(0);
            arguments[flags_index] = libc::MSG_NOSIGNAL as u64;
            self.call = self.renamed(name, arguments).unwrap_or(self.call);
        }
    }

    fn renamed(&self, name: &'static str, arguments: [u64; 6]) -> Option<Syscall> {
        let number = self.call.arch.syscall_number(name)?;
        Some(Syscall { name, number, arguments, ..self.call })
    }
}

/// The kernel's `MAX_RW_COUNT`: the most bytes that one call moves.
fn max_rw_count() -> u64 {
    (1 << 31) - perftap_sys::page_size()
}

/// Also without `MSG_FASTOPEN`, since the first part has opened the connection.
fn without_sigpipe(flags: u64) -> u64 {
    flags & !(libc::MSG_FASTOPEN as u64) | libc::MSG_NOSIGNAL as u64
}

/// 32-bit C libraries pass a socket call's number and a pointer to its arguments.
fn unpack_socketcall(thread: &ThreadContext, call: &Syscall) -> Option<Syscall> {
    let (name, count) = match call.arguments[0] {
        9 => ("sendto", 4),
        10 => ("recvfrom", 4),
        11 => ("sendto", 6),
        12 => ("recvfrom", 6),
        16 => ("sendmsg", 3),
        17 => ("recvmsg", 3),
        19 => ("recvmmsg", 5),
        20 => ("sendmmsg", 4),
        _ => return Some(*call),
    };
    let mut arguments = [0; 6];
    arguments[..count].copy_from_slice(&thread.memory.words(call.arguments[1], count as u64, 4)?);
    Some(Syscall { name, number: call.arch.syscall_number(name)?, arguments, ..*call })
}

/// Whether a descriptor of a thread is `/dev/zero`, `/dev/full`, `/dev/random` or `/dev/urandom`.
pub(super) fn is_zero_or_random(tid: u32, descriptor: u64) -> bool {
    proc::descriptor_target(tid, descriptor as u32).is_some_and(|it| it.starts_with("/dev"))
        && fs::metadata(paths::descriptor(tid, descriptor as u32)).is_ok_and(|it| {
            it.file_type().is_char_device()
                && [5, 7, 8, 9].map(|minor| rustix::fs::makedev(1, minor)).contains(&it.rdev())
        })
}

fn kind_of(tid: u32, descriptor: u64) -> FileKind {
    use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
    if is_zero_or_random(tid, descriptor) {
        return FileKind::ZeroOrRandom;
    }
    let link = paths::descriptor(tid, descriptor as u32);
    // The file system's server may hang, or be the stopped thread itself, so it is not asked.
    let status = statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
    let kind = status.map_or(FileType::Unknown, |it| FileType::from_raw_mode(it.stx_mode.into()));
    let is_blocking =
        || Some(proc::descriptor_flags(tid, descriptor as u32)? & libc::O_NONBLOCK == 0);
    match kind {
        FileType::RegularFile | FileType::BlockDevice => FileKind::Regular,
        _ if is_blocking() != Some(true) => FileKind::Other,
        FileType::Fifo => FileKind::BlockingPipe,
        FileType::CharacterDevice => FileKind::BlockingDevice,
        FileType::Socket if is_stream(&link) => FileKind::BlockingStream,
        FileType::Socket => FileKind::BlockingDatagrams,
        _ => FileKind::Other,
    }
}

fn is_stream(socket: &Path) -> bool {
    let mut name = [0; 32];
    let length = rustix::fs::getxattr(socket, "system.sockprotoname", &mut name);
    let name = &name[..length.unwrap_or(0)];
    [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM", b"AF_VSOCK"].iter().any(|it| name.starts_with(it))
}
