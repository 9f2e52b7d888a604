//! Loads programs, and attaches them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::{call, label, open};
use crate::perf::Event;

const LOAD: u32 = 5;
const GET_INFO: u32 = 15;
const RAW_TRACEPOINT_OPEN: u32 = 17;
const LOAD_TYPES: u32 = 18;
const LINK_CREATE: u32 = 28;
const ITERATOR_CREATE: u32 = 33;

const ITERATOR: u32 = 28;
const PERF_EVENT: u32 = 41;
const SLEEPABLE: u32 = 1 << 4;

/// The kernel restricts its tracing helpers to programs with a GPL-compatible licence.
const LICENCE: &std::ffi::CStr = c"Dual MIT/GPL";

/// Where a program attaches. The numbers are BTF ids in the kernel.
#[derive(Clone, Copy, Debug)]
pub enum Hook {
    /// A perf event's overflow.
    PerfEvent,
    /// The tracepoint of a perf event.
    PerfTracepoint,
    /// A tracepoint, by its `btf_trace_` type.
    Tracepoint(u32),
    /// An iterator, by its `bpf_iter_` function. Such a program may sleep.
    Iterator(u32),
}

/// A linked program.
#[derive(Default)]
pub struct Code {
    /// Its instructions.
    pub instructions: Vec<u64>,
    /// `bpf_func_info`: each function's first instruction and BTF type id.
    pub functions: Vec<[u32; 2]>,
    /// Its CO-RE relocations, as `bpf_core_relo`.
    pub relocations: Vec<[u32; 4]>,
}

/// A program that the kernel has accepted.
#[derive(Debug)]
pub struct Program(OwnedFd);

#[repr(C)]
#[derive(Default)]
struct Load {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    licence: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    interface: u32,
    attach_kind: u32,
    types: u32,
    function_size: u32,
    functions: u64,
    function_count: u32,
    lines: [u32; 4],
    attach_id: u32,
    attach_program: u32,
    relocation_count: u32,
    descriptors: u64,
    relocations: u64,
    relocation_size: u32,
    unused: u32,
}

/// Loads the BTF that programs refer to.
pub fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    let size = u32::try_from(types.len()).map_err(io::Error::other)?;
    // SAFETY: the fields are the data, no log, and the data's size.
    unsafe { open(LOAD_TYPES, &mut [types.as_ptr() as u64, 0, size.into()]) }
}

impl Program {
    /// If the verifier rejects the program, the error holds the last line of its log.
    pub fn load(name: &str, hook: Hook, code: &Code, types: BorrowedFd) -> io::Result<Self> {
        let (kind, attach_kind, attach_id) = match hook {
            Hook::PerfTracepoint => (5, 0, 0),
            Hook::PerfEvent => (7, 0, 0),
            Hook::Tracepoint(id) => (26, 23, id),
            Hook::Iterator(id) => (26, ITERATOR, id),
        };
        let mut attr = Load {
            kind,
            instruction_count: code.instructions.len() as u32,
            instructions: code.instructions.as_ptr() as u64,
            licence: LICENCE.as_ptr() as u64,
            name: label(name),
            flags: if attach_kind == ITERATOR { SLEEPABLE } else { 0 },
            attach_kind,
            attach_id,
            types: types.as_raw_fd() as u32,
            function_size: size_of::<[u32; 2]>() as u32,
            functions: code.functions.as_ptr() as u64,
            function_count: code.functions.len() as u32,
            relocation_size: size_of::<[u32; 4]>() as u32,
            relocations: code.relocations.as_ptr() as u64,
            relocation_count: code.relocations.len() as u32,
            ..Load::default()
        };
        let load = |attr: &mut Load| loop {
            // SAFETY: each pointer comes with the length of its vector.
            match unsafe { open(LOAD, attr) } {
                // A signal has interrupted the verifier.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => break result.map(Self),
            }
        };
        load(&mut attr).map_err(|error| {
            let mut log = vec![0u8; 4 << 20];
            (attr.log_level, attr.log_size, attr.log) =
                (1, log.len() as u32, log.as_mut_ptr() as u64);
            load(&mut attr).ok();
            let log = String::from_utf8_lossy(&log);
            let mut lines = log.trim_end_matches('\0').lines().rev();
            match lines.find(|line| !line.starts_with("processed ")) {
                Some(line) => io::Error::other(format!("{error}: {line}")),
                None => error,
            }
        })
    }

    /// Attaches it to its tracepoint, until the descriptor is closed.
    pub fn attach(&self) -> io::Result<OwnedFd> {
        // SAFETY: the fields are a null name and the program's descriptor.
        unsafe { open(RAW_TRACEPOINT_OPEN, &mut [0, self.0.as_raw_fd() as u64]) }
    }

    /// Links it to a perf event with a BPF cookie, until the descriptor is closed.
    pub fn attach_to_event(&self, event: &Event, cookie: u64) -> io::Result<OwnedFd> {
        let both = self.0.as_raw_fd() as u64 | (event.as_fd().as_raw_fd() as u64) << 32;
        // SAFETY: the fields are the program and the event, the kind of link, and the cookie.
        unsafe { open(LINK_CREATE, &mut [both, PERF_EVENT.into(), cookie]) }
    }

    /// Runs a task iterator over the threads of a process.
    pub fn visit_threads(&self, pid: u32) -> io::Result<()> {
        // A thread, a process or a pidfd.
        let scope = [0, pid, 0];
        let (program, size) = (self.0.as_raw_fd() as u64, size_of_val(&scope) as u64);
        // SAFETY: the fields are the program, the kind of link, the scope and its size; then the link.
        let iterator = unsafe {
            let link =
                open(LINK_CREATE, &mut [program, ITERATOR.into(), scope.as_ptr() as u64, size])?;
            open(ITERATOR_CREATE, &mut [link.as_raw_fd() as u64])?
        };
        // The program writes nothing, so one read runs it to the end.
        Ok(rustix::io::read(iterator, &mut [0; 8]).map(drop)?)
    }

    /// How often the kernel has skipped it because it was already running on that CPU
    /// (`recursion_misses`).
    pub fn skipped(&self) -> io::Result<u64> {
        const RECURSION_MISSES: usize = 26;
        let mut info = [0u64; RECURSION_MISSES + 1];
        let head = self.0.as_raw_fd() as u64 | (size_of_val(&info) as u64) << 32;
        // SAFETY: the fields are the program, the size of `info`, and `info`, whose pointers are null.
        unsafe { call(GET_INFO, &mut [head, info.as_mut_ptr() as u64]) }?;
        Ok(info[RECURSION_MISSES])
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
