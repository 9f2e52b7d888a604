//! Concurrency mode without privilege: the kernel tells when a thread leaves a core and whether it
//! could have gone on, but not why, where, or what woke it.

use perftap_format::WaitCategory;
use perftap_stacks::{Event, EventKind, Halt, Scheduling};
use perftap_sys::clock;
use perftap_sys::perf::abi;

use crate::{Harvest, denial, ebpf, proc};

/// What such a recording lacks, and how to get it.
pub(super) fn notice() -> String {
    let remedy = match ebpf::is_allowed() {
        true => "`--collector ebpf` selects it".into(),
        false => denial::of_ebpf(),
    };
    format!(
        "Waits have no cause, stack or waker, and include the wait for a core after them; files are \
         not recorded. All that needs eBPF, on Linux 6.1 or later: {remedy}."
    )
}

/// What the flags of a switch record mean.
pub(super) fn switch(flags: u16, cpu: u32) -> Scheduling {
    let has = |flag| u32::from(flags) & flag != 0;
    match has(abi::PERF_RECORD_MISC_SWITCH_OUT) {
        true => Scheduling::Left(halt(cpu, !has(abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT))),
        false => Scheduling::Arrived(cpu),
    }
}

/// The threads that are blocked now. Those that are not soon show in a switch or a sample.
pub(super) fn survey(pid: u32) -> impl Iterator<Item = Event> {
    let is_blocked =
        move |&tid: &u32| proc::thread_stat(pid, tid).is_some_and(|it| it.state != b'R');
    proc::tasks(pid).into_iter().filter(is_blocked).map(move |tid| {
        let kind = EventKind::Scheduling(Scheduling::FoundHalted(halt(0, true)));
        Event { time: clock::now(), pid, tid, kind }
    })
}

/// Adds the surveyed threads. A ring that has overrun does not tell when, so none of its switches count.
pub(super) fn complete(harvest: &mut Harvest, surveyed: &mut Vec<Event>) {
    if harvest.trouble.overrun {
        let time = harvest.events.first().map_or(harvest.until, |event| event.time);
        harvest.events.retain(|event| !matches!(event.kind, EventKind::Scheduling(_)));
        let kind = EventKind::Scheduling(Scheduling::Blind);
        harvest.events.insert(0, Event { time, pid: 0, tid: 0, kind });
        surveyed.clear();
    } else if !surveyed.is_empty() {
        harvest.events.append(surveyed);
        harvest.events.sort_by_key(|event| event.time);
    }
}

fn halt(cpu: u32, is_blocked: bool) -> Box<Halt> {
    let category = if is_blocked { WaitCategory::Unknown } else { WaitCategory::Preempted };
    Box::new(Halt {
        cpu,
        ran: 0,
        category,
        is_blocked,
        system_call: None,
        object: None,
        stack: None,
    })
}
