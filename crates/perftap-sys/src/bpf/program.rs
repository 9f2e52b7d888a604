//! Loads programs, and attaches them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::{object_name, sys_bpf, sys_bpf_fd};
use crate::perf::Event;

const BPF_PROG_LOAD: u32 = 5;
const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
const BPF_RAW_TRACEPOINT_OPEN: u32 = 17;
const BPF_BTF_LOAD: u32 = 18;
const BPF_LINK_CREATE: u32 = 28;
const BPF_ITER_CREATE: u32 = 33;

const BPF_TRACE_ITER: u32 = 28;
const BPF_PERF_EVENT: u32 = 41;
const BPF_F_SLEEPABLE: u32 = 1 << 4;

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
struct ProgLoadAttr {
    prog_type: u32,
    insn_cnt: u32,
    instructions: u64,
    licence: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    kern_version: u32,
    flags: u32,
    name: [u8; 16],
    prog_ifindex: u32,
    expected_attach_type: u32,
    btf: u32,
    func_info_rec_size: u32,
    functions: u64,
    func_info_cnt: u32,
    lines: [u32; 4],
    attach_btf_id: u32,
    attach_prog_fd: u32,
    core_relo_cnt: u32,
    fd_array: u64,
    relocations: u64,
    core_relo_rec_size: u32,
    unused: u32,
}

/// Loads the BTF that programs refer to.
pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let size = u32::try_from(btf.len()).map_err(io::Error::other)?;
    // SAFETY: the fields are the data, no log, and the data's size.
    unsafe { sys_bpf_fd(BPF_BTF_LOAD, &mut [btf.as_ptr() as u64, 0, size.into()]) }
}

impl Program {
    /// If the verifier rejects the program, the error holds the last line of its log.
    pub fn load(name: &str, hook: Hook, code: &Code, btf: BorrowedFd) -> io::Result<Self> {
        let (prog_type, expected_attach_type, attach_btf_id) = match hook {
            Hook::PerfTracepoint => (5, 0, 0),
            Hook::PerfEvent => (7, 0, 0),
            Hook::Tracepoint(id) => (26, 23, id),
            Hook::Iterator(id) => (26, BPF_TRACE_ITER, id),
        };
        let mut attr = ProgLoadAttr {
            prog_type,
            insn_cnt: code.instructions.len() as u32,
            instructions: code.instructions.as_ptr() as u64,
            licence: LICENCE.as_ptr() as u64,
            name: object_name(name),
            flags: if expected_attach_type == BPF_TRACE_ITER { BPF_F_SLEEPABLE } else { 0 },
            expected_attach_type,
            attach_btf_id,
            btf: btf.as_raw_fd() as u32,
            func_info_rec_size: size_of::<[u32; 2]>() as u32,
            functions: code.functions.as_ptr() as u64,
            func_info_cnt: code.functions.len() as u32,
            core_relo_rec_size: size_of::<[u32; 4]>() as u32,
            relocations: code.relocations.as_ptr() as u64,
            core_relo_cnt: code.relocations.len() as u32,
            ..ProgLoadAttr::default()
        };
        let load = |attr: &mut ProgLoadAttr| loop {
            // SAFETY: each pointer comes with the length of its vector.
            match unsafe { sys_bpf_fd(BPF_PROG_LOAD, attr) } {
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
        unsafe { sys_bpf_fd(BPF_RAW_TRACEPOINT_OPEN, &mut [0, self.0.as_raw_fd() as u64]) }
    }

    /// Links it to a perf event with a BPF cookie, until the descriptor is closed.
    pub fn attach_to_event(&self, event: &Event, cookie: u64) -> io::Result<OwnedFd> {
        let both = self.0.as_raw_fd() as u64 | (event.as_fd().as_raw_fd() as u64) << 32;
        // SAFETY: the fields are the program and the event, the kind of link, and the cookie.
        unsafe { sys_bpf_fd(BPF_LINK_CREATE, &mut [both, BPF_PERF_EVENT.into(), cookie]) }
    }

    /// Runs a task iterator over the threads of a process.
    pub fn run_task_iterator(&self, pid: u32) -> io::Result<()> {
        // A thread, a process or a pidfd.
        let scope = [0, pid, 0];
        let (program, size) = (self.0.as_raw_fd() as u64, size_of_val(&scope) as u64);
        // SAFETY: the fields are the program, the kind of link, the scope and its size; then the
        // link.
        let iterator = unsafe {
            let link = sys_bpf_fd(
                BPF_LINK_CREATE,
                &mut [program, BPF_TRACE_ITER.into(), scope.as_ptr() as u64, size],
            )?;
            sys_bpf_fd(BPF_ITER_CREATE, &mut [link.as_raw_fd() as u64])?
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
        // SAFETY: the fields are the program, the size of `info`, and `info`, whose pointers are
        // null.
        unsafe { sys_bpf(BPF_OBJ_GET_INFO_BY_FD, &mut [head, info.as_mut_ptr() as u64]) }?;
        Ok(info[RECURSION_MISSES])
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
