//! Concurrency mode without privilege. The kernel reports when a thread is switched out and whether
//! it was preempted, but no off-CPU reason, stack or waker.

use perftap_format::WaitCategory;
use perftap_proc as proc;
use perftap_stacks::{Event, EventKind, OffCpu, Scheduling};
use perftap_sys::clock;
use perftap_sys::perf::abi;

use crate::{EventBatch, denial, ebpf};

/// What such a recording lacks, and how to get it.
pub(super) fn notice() -> String {
    let remedy = match ebpf::is_allowed() {
        true => "`--collector ebpf` selects it".into(),
        false => denial::explain_ebpf(),
    };
    format!(
        "Waits have no cause, stack or waker, and include the wait for a core after them; files \
         are not recorded. All that needs eBPF, on Linux 6.1 or later: {remedy}."
    )
}

/// Decodes the flags of a `PERF_RECORD_SWITCH`.
pub(super) fn decode_switch(flags: u16, cpu: u32) -> Scheduling {
    let has = |flag| u32::from(flags) & flag != 0;
    match has(abi::PERF_RECORD_MISC_SWITCH_OUT) {
        true => {
            Scheduling::SwitchOut(switch_out(cpu, !has(abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT)))
        }
        false => Scheduling::SwitchIn(cpu),
    }
}

/// The threads that are blocked now. Runnable ones soon appear in a context switch or a sample.
pub(super) fn snapshot_threads(pid: u32) -> impl Iterator<Item = Event> {
    let is_blocked =
        move |&tid: &u32| proc::thread_stat(pid, tid).is_some_and(|it| it.state != b'R');
    proc::tasks(pid).into_iter().filter(is_blocked).map(move |tid| {
        let kind = EventKind::Scheduling(Scheduling::FoundOffCpu(switch_out(0, true)));
        Event { time: clock::now(), pid, tid, kind }
    })
}

/// Adds the thread snapshots to a batch. The time of a ring overrun is unknown, so after one all of
/// the batch's context switches are dropped.
pub(super) fn merge_snapshots(batch: &mut EventBatch, snapshots: &mut Vec<Event>) {
    if batch.loss_flags.overrun {
        let time = batch.events.first().map_or(batch.until, |event| event.time);
        batch.events.retain(|event| !matches!(event.kind, EventKind::Scheduling(_)));
        let kind = EventKind::Scheduling(Scheduling::Lost);
        batch.events.insert(0, Event { time, pid: 0, tid: 0, kind });
        snapshots.clear();
    } else if !snapshots.is_empty() {
        batch.events.append(snapshots);
        batch.events.sort_by_key(|event| event.time);
    }
}

fn switch_out(cpu: u32, is_blocked: bool) -> Box<OffCpu> {
    let category = if is_blocked { WaitCategory::Unknown } else { WaitCategory::Preempted };
    Box::new(OffCpu {
        site: None,
        cpu,
        ran: 0,
        category,
        is_blocked,
        system_call: None,
        object: None,
        stack: None,
    })
}
