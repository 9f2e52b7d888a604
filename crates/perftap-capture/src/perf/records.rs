//! Reads the kernel's records, as `attrs` lays them out.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use perftap_binary::arch::{PERF_REGISTER_MASK, Registers};
use perftap_binary::unwind::Found;
use perftap_proc::MapsEntry;
use perftap_proc::files::Files;
use perftap_stacks::{Callers, Event, EventKind, StackCopy};
use perftap_sys::perf::{Cursor, Record, abi};

/// A record, copied out of its ring.
pub(super) struct Entry {
    pub(super) time: u64,
    /// The current thread. For a fork or a rename it is not the thread that the record is about.
    pub(super) pid: u32,
    pub(super) tid: u32,
    /// The event that we opened, even where an inherited copy fired.
    pub(super) event_id: u64,
    pub(super) cpu: u32,
    pub(super) body: Body,
}

pub(super) enum Body {
    Sample { kernel: Vec<u64>, raw: Vec<u8>, callers: Callers },
    Fork { pid: u32, tid: u32 },
    Exit,
    Exec(String),
    Named { pid: u32, tid: u32, name: String },
    Mapped(MapsEntry),
    Switch(u16),
    Lost(u64),
    Throttled,
}

impl Entry {
    /// Converts a side-band record to an event. `None` for samples, and for lost and throttle
    /// records.
    pub(super) fn into_event(self, files: &mut Files) -> Option<Event> {
        let Self { time, pid, tid, cpu, body, .. } = self;
        let (pid, tid, kind) = match body {
            Body::Fork { pid: child_pid, tid: child_tid } => {
                (child_pid, child_tid, EventKind::Fork { parent_pid: pid, parent_tid: tid })
            }
            Body::Named { pid, tid, name } => (pid, tid, EventKind::Named(name)),
            Body::Exec(name) => (pid, tid, EventKind::Exec(name)),
            Body::Exit => (pid, tid, EventKind::Exit),
            Body::Mapped(mapping) => (pid, tid, EventKind::Mapped(files.mapping(tid, &mapping))),
            Body::Switch(flags) => {
                (pid, tid, EventKind::Scheduling(super::switches::decode_switch(flags, cpu)))
            }
            Body::Sample { .. } | Body::Lost(_) | Body::Throttled => return None,
        };
        Some(Event { time, pid, tid, kind })
    }

    /// Roughly how much memory it holds.
    pub(super) fn size(&self) -> usize {
        match &self.body {
            Body::Sample { callers: Callers::Copied(copy), .. } => 512 + copy.bytes.len(),
            _ => 256,
        }
    }
}

/// `None` for a kind of record that we have no use for.
pub(super) fn parse(mut record: Record, sample_type: u64, cpu: u32) -> Option<Entry> {
    const SAMPLE_ID_SIZE: usize = 24;
    let (mut sample_id, body) = if record.kind == abi::PERF_RECORD_SAMPLE {
        (record.body.take(SAMPLE_ID_SIZE)?, sample(record.body, sample_type)?)
    } else {
        let body = record.body.take(record.body.remaining().checked_sub(SAMPLE_ID_SIZE)?)?;
        (record.body, side_band(record.kind, record.misc, body)?)
    };
    let (pid, tid) = (sample_id.u32()?, sample_id.u32()?);
    Some(Entry { pid, tid, time: sample_id.u64()?, event_id: sample_id.u64()?, cpu, body })
}

fn side_band(kind: u32, misc: u16, mut body: Cursor) -> Option<Body> {
    Some(match kind {
        abi::PERF_RECORD_FORK => {
            let (pid, _parent, tid) = (body.u32()?, body.u32()?, body.u32()?);
            Body::Fork { pid, tid }
        }
        abi::PERF_RECORD_EXIT => Body::Exit,
        abi::PERF_RECORD_COMM => {
            let (pid, tid) = (body.u32()?, body.u32()?);
            let name = String::from_utf8_lossy(&text(body)).into_owned();
            let is_exec = u32::from(misc) & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            if is_exec { Body::Exec(name) } else { Body::Named { pid, tid, name } }
        }
        abi::PERF_RECORD_MMAP2 => {
            let (_ids, start, length, offset) =
                (body.u64()?, body.u64()?, body.u64()?, body.u64()?);
            let (device, inode) = ((body.u32()?, body.u32()?), body.u64()?);
            let _generation_protection_flags = body.take(16)?;
            let path = OsString::from_vec(text(body)).into();
            // For memory without a file, the kernel gives the address as the offset.
            let offset = if inode == 0 { 0 } else { offset };
            let end = start.saturating_add(length);
            Body::Mapped(MapsEntry {
                start,
                end,
                executable: true,
                shared: false,
                offset,
                device,
                inode,
                path,
            })
        }
        abi::PERF_RECORD_SWITCH => Body::Switch(misc),
        abi::PERF_RECORD_LOST => Body::Lost(body.u64().and(body.u64())?),
        abi::PERF_RECORD_THROTTLE => Body::Throttled,
        _ => return None,
    })
}

fn text(padded: Cursor) -> Vec<u8> {
    let mut bytes = padded.to_vec();
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    bytes
}

fn sample(mut body: Cursor, sample_type: u64) -> Option<Body> {
    let has = |field: u32| sample_type & u64::from(field) != 0;
    let (mut kernel, mut user, mut raw) = Default::default();
    if has(abi::PERF_SAMPLE_CALLCHAIN) {
        (kernel, user) = split_call_chain((0..body.u64()?).map_while(|_| body.u64()));
    }
    if has(abi::PERF_SAMPLE_RAW) {
        let size = body.u32()?;
        raw = body.take(size as usize)?.to_vec();
    }
    let callers =
        if has(abi::PERF_SAMPLE_REGS_USER) { user_stack(body, user)? } else { Callers::Unknown };
    Some(Body::Sample { kernel, raw, callers })
}

/// Splits a call chain into its kernel and user parts, without the `PERF_CONTEXT_*` markers.
pub fn split_call_chain(chain: impl Iterator<Item = u64>) -> (Vec<u64>, Vec<u64>) {
    let (mut kernel, mut user, mut context) = (Vec::new(), Vec::new(), 0);
    for entry in chain {
        match (entry, context) {
            (marker @ abi::PERF_CONTEXT_MAX.., _) => context = marker,
            (address, abi::PERF_CONTEXT_KERNEL) => kernel.push(address),
            (address, abi::PERF_CONTEXT_USER) => user.push(address),
            _ => {}
        }
    }
    (kernel, user)
}

fn user_stack(mut body: Cursor, frame_pointer_chain: Vec<u64>) -> Option<Callers> {
    let register_abi = body.u64()?;
    if register_abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE) {
        // A kernel worker of the process, such as io_uring's, has no user stack.
        return Some(Callers::None);
    }
    let mut values = [0; PERF_REGISTER_MASK.count_ones() as usize];
    for value in &mut values {
        *value = body.u64()?;
    }
    let Some(registers) = Registers::from_perf(register_abi, PERF_REGISTER_MASK, &values) else {
        return Some(Callers::Unknown);
    };
    let bytes = match body.u64()? {
        0 => Vec::new(),
        room => body.take(room as usize)?.take(body.u64()? as usize)?.to_vec(),
    };
    if registers.pc() == 0 && registers.sp() == 0 {
        return Some(Callers::None);
    }
    let (start, found) = (registers.sp(), Found::Interrupted);
    Some(Callers::Copied(Box::new(StackCopy {
        registers,
        found,
        start,
        bytes,
        frame_pointer_chain,
        go: None,
    })))
}
