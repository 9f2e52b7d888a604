//! The `perf_event_attr` of each kind of event. `records` parses the resulting records.

use perftap_binary::arch::PERF_REGISTER_MASK;
use perftap_sys::perf::{Attr, abi};

use crate::events::{SamplingEvent, Source, Trigger};

/// The largest stack copy that fits into a record, whose size field has 16 bits.
pub(super) const STACK_BYTES: u32 = 65_528;

/// The `sample_id` fields, with which every record starts or ends.
const SAMPLE_ID: u32 = abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ID;

fn base(kind: u32, config: u64) -> Attr {
    let mut attr = Attr { type_: kind, config, sample_type: SAMPLE_ID.into(), ..Attr::default() };
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_exclude_hv(1);
    attr.set_disabled(1);
    attr.set_inherit(1);
    attr
}

fn dummy() -> Attr {
    let mut attr = base(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attr.set_exclude_kernel(1);
    attr
}

/// A dummy event on perftap itself that owns a ring buffer, so that the ring outlives any target.
pub(super) fn ring_owner(wake_at_bytes: usize) -> Attr {
    let mut attr = dummy();
    attr.set_inherit(0);
    attr.set_watermark(1);
    attr.wakeup_watermark = wake_at_bytes as u32;
    attr
}

/// Reports forks, execs, renames, exits and optionally mappings. It stays enabled during a pause.
pub(super) fn tracking(mappings: bool) -> Attr {
    let mut attr = dummy();
    attr.set_task(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_mmap(mappings.into());
    attr.set_mmap2(mappings.into());
    attr
}

/// Reports context switches.
pub(super) fn context_switches() -> Attr {
    let mut attr = dummy();
    attr.set_context_switch(1);
    attr
}

/// Samples with stacks. There is no PERF_SAMPLE_PERIOD: it makes software events ignore the period.
pub(super) fn sampling(event: &SamplingEvent, source: &Source) -> Attr {
    let mut attr = base(source.kind, source.config[0]);
    (attr.config1, attr.config2) = (source.config[1], source.config[2]);
    attr.sample_period = event.interval;
    attr.read_format =
        (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attr.sample_type |= u64::from(
        abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER,
    );
    attr.sample_regs_user = PERF_REGISTER_MASK;
    attr.sample_stack_user = STACK_BYTES;
    let is_syscall = matches!(event.trigger, Trigger::Syscalls);
    if is_syscall {
        attr.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
    }
    attr.set_exclude_kernel((!event.kernel).into());
    // The kernel's frames at the entry of a system call are always the same.
    attr.set_exclude_callchain_kernel((!event.kernel || is_syscall).into());
    attr.set_exclude_callchain_user(1);
    attr
}

/// Samples one in `period` context switches, with the user stack alone. A `sampling` event gives
/// the layout of the records, which is the same throughout a ring.
pub(super) fn switch_sampling(sampling: &Attr, period: u64) -> Attr {
    let (type_, config) = (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CONTEXT_SWITCHES.into());
    let mut attr = Attr { type_, config, ..*sampling };
    (attr.config1, attr.config2, attr.sample_period) = (0, 0, period);
    attr.set_exclude_callchain_kernel(1);
    attr
}

/// Reports every hit of a tracepoint, with its fields.
pub(super) fn logging(tracepoint: u64) -> Attr {
    let mut attr = base(abi::PERF_TYPE_TRACEPOINT, tracepoint);
    attr.sample_period = 1;
    attr.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
    attr
}

/// The `sample_type` of [`counting`].
pub(super) const COUNTING_SAMPLE: u64 =
    (SAMPLE_ID | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER) as u64;

/// Reports each overflow with the thread's registers, and none of its stack.
pub(super) fn counting(event: &SamplingEvent, source: &Source) -> Attr {
    let mut attr = base(source.kind, source.config[0]);
    (attr.config1, attr.config2) = (source.config[1], source.config[2]);
    attr.sample_period = event.interval;
    (attr.sample_type, attr.sample_regs_user) = (COUNTING_SAMPLE, PERF_REGISTER_MASK);
    attr.set_exclude_kernel((!event.kernel).into());
    attr
}
