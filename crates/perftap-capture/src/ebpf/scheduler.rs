//! Concurrency mode (off-CPU analysis): decodes the scheduler and system call records.

use std::sync::Arc;

use perftap_format::{FutexCall, Resource, WaitCategory};
use perftap_stacks::{
    Event, EventKind, Object, OffCpu, RawSample, Scheduling, Transfer, WakeSource,
};

use super::PollStats;
use super::records::{Kind, Record, StackFormat};
use super::resources::Resources;
use super::syscalls::{FirstArg, Syscalls};
use super::translator::Translator;
use crate::EventBatch;

/// The eBPF programs' `enum task_state`.
const RUNNING: u64 = 0;
const RUNNABLE: u64 = 1;
const UNINTERRUPTIBLE: u64 = 3;
const STOPPED: u64 = 4;

pub(super) struct Scheduler {
    calls: Syscalls,
    resources: Resources,
    is_lost: bool,
}

impl Scheduler {
    pub(super) fn new(access: perftap_proc::Access) -> Self {
        Self { calls: Syscalls::new(), resources: Resources::new(access), is_lost: false }
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.resources.forget(pid);
    }

    /// Reports what has been lost.
    pub(super) fn check(&mut self, stats: &PollStats, batch: &mut EventBatch) {
        if stats.lost_sched_records && !self.is_lost {
            // The `Lost` record was lost too, or has not arrived yet.
            let kind = EventKind::Scheduling(Scheduling::Lost);
            batch.events.push(Event { time: batch.until, pid: 0, tid: 0, kind });
        }
        self.is_lost = false;
        if stats.lost_transfers {
            let text = "Reads and writes came faster than they could be recorded, so the files \
                        view lacks some.";
            batch.notices.push(text.into());
        }
    }

    pub(super) fn translate(
        &mut self,
        record: &Record,
        time: u64,
        translator: &mut Translator,
        events: &mut Vec<Event>,
    ) {
        let mut add = |(pid, tid), scheduling| {
            events.push(Event { time, pid, tid, kind: EventKind::Scheduling(scheduling) })
        };
        let (own, cpu) = ((record.pid, record.tid), u32::from(record.cpu));
        let other = (record.values[0] as u32, (record.values[0] >> 32) as u32);
        match record.kind {
            Kind::Switch => {
                if own.0 != 0 {
                    add(own, Scheduling::SwitchOut(self.switch_out(record, translator)));
                }
                if other.0 != 0 {
                    add(other, Scheduling::SwitchIn(cpu));
                }
            }
            Kind::Waking => add(other, Scheduling::Woken(cause(record, translator))),
            Kind::Snapshot if task_state(record) != RUNNING => {
                add(own, Scheduling::FoundOffCpu(self.switch_out(record, translator)));
            }
            // Execs are reported during a loss too, but the following context switch would not be.
            Kind::Exec | Kind::ExecMatch if self.is_lost => {}
            Kind::Snapshot | Kind::Exec | Kind::ExecMatch => add(own, Scheduling::FoundOnCpu(cpu)),
            Kind::Lost => {
                self.is_lost = true;
                add(own, Scheduling::Lost);
            }
            Kind::Described => self.resources.describe(record),
            Kind::Transfer => {
                if let Some(transfer) = self.transfer(record) {
                    add(own, Scheduling::Transferred(transfer));
                }
            }
            _ => {}
        }
    }

    fn switch_out(&mut self, record: &Record, translator: &mut Translator) -> Box<OffCpu> {
        let [_, details, first, more] = record.values;
        let task_state = task_state(record);
        let call =
            self.calls.get((details as u16).into(), record.arch).filter(|call| match task_state {
                RUNNABLE => call.name == "sched_yield",
                _ => task_state != STOPPED,
            });
        let category = match (call, task_state) {
            (None, RUNNABLE) => WaitCategory::Preempted,
            (None, STOPPED) => WaitCategory::Sleep,
            // Outside a system call, a thread blocks for a page fault.
            (None, _) if (details as i16) < 0 => WaitCategory::Paging,
            (_, UNINTERRUPTIBLE) => call.and_then(|it| it.category).unwrap_or(WaitCategory::Io),
            _ => call.and_then(|it| it.category).unwrap_or(WaitCategory::Unknown),
        };
        let object = call.and_then(|call| match call.first {
            FirstArg::Other => None,
            FirstArg::Futex => {
                let call = FutexCall { operation: more as u32, expects_two: more >> 32 == 2 };
                let is_shared = call.operation & libc::FUTEX_PRIVATE_FLAG as u32 == 0
                    && self.resources.is_shared((record.pid, record.tid), first, record.time);
                Some(Object::Futex { address: first, is_shared, call })
            }
            FirstArg::SemaphoreSet => Some(Object::Other(Arc::new(Resource::Other(format!(
                "semaphore set {}",
                first as i32
            ))))),
            FirstArg::Descriptor | FirstArg::Transfer(_) => {
                self.resources.get(first).map(Object::Other)
            }
        });
        Box::new(OffCpu {
            cpu: record.cpu.into(),
            ran: details >> 24,
            category,
            is_blocked: task_state != RUNNABLE,
            system_call: call.map(|call| call.name),
            object,
            stack: stack(record, translator),
        })
    }

    fn transfer(&self, record: &Record) -> Option<Transfer> {
        let [entered, number, identity, result] = record.values;
        let FirstArg::Transfer(operation) = self.calls.get(number as u32, record.arch)?.first
        else {
            return None;
        };
        let result =
            if record.arch.word_size() == 8 { result as i64 } else { (result as i32).into() };
        Some(Transfer {
            resource: self.resources.get(identity)?,
            operation,
            bytes: result.max(0) as u64,
            entered,
        })
    }
}

fn task_state(record: &Record) -> u64 {
    record.values[1] >> 16 & 0xff
}

fn stack(record: &Record, translator: &mut Translator) -> Option<RawSample> {
    (record.format != StackFormat::NoStack).then(|| translator.stack(record))
}

/// Reads the programs' `enum waker`.
fn cause(record: &Record, translator: &mut Translator) -> WakeSource {
    match record.values[1] {
        0 => WakeSource::Thread {
            pid: record.pid,
            tid: record.tid,
            stack: stack(record, translator),
        },
        1 => WakeSource::Timer,
        2 => WakeSource::Interrupt,
        // The service withholds the name.
        _ if record.body.first() == Some(&0) => WakeSource::Outside("another process".into()),
        _ => WakeSource::Outside(record.name()),
    }
}
