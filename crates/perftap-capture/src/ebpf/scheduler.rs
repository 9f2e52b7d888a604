//! Concurrency mode (off-CPU analysis): decodes the scheduler and system call records.

use std::sync::Arc;

use perftap_format::{FutexCall, Resource, WaitCategory};
use perftap_stacks::{
    Event, EventKind, Object, OffCpu, RawSample, Scheduling, SiteSums, SumStage, ThreadSums,
    Transfer, WakeSource,
};
use zerocopy::TryFromBytes;

use super::abi::{self, Kind, Sched, StackFormat, TaskState, ThreadId, Waker, Waking};
use super::control::PollStats;
use super::records::{self, Record};
use super::resources::Resources;
use super::syscalls::{FirstArg, Syscalls};
use super::translator::Translator;
use crate::EventBatch;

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
        for &(time, opens) in &stats.transfer_windows {
            let change = if opens {
                Scheduling::TransferWindowOpened
            } else {
                Scheduling::TransferWindowClosed
            };
            let position = batch.events.partition_point(|it| it.time < time);
            let kind = EventKind::Scheduling(change);
            batch.events.insert(position, Event { time, pid: 0, tid: 0, kind });
        }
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
        let mut add = |ThreadId { pid, tid }, scheduling| {
            events.push(Event { time, pid, tid, kind: EventKind::Scheduling(scheduling) })
        };
        let header = &record.header;
        let (own, cpu) = (ThreadId { pid: header.pid, tid: header.tid }, u32::from(header.cpu));
        match header.kind {
            Kind::Switch => {
                let Some(sched) = header.payload.sched() else { return };
                if own.pid != 0 {
                    add(own, Scheduling::SwitchOut(self.switch_out(record, &sched, translator)));
                }
                if sched.next.pid != 0 {
                    add(sched.next, Scheduling::SwitchIn(cpu));
                }
            }
            Kind::Waking => {
                let Some(waking) = header.payload.waking() else { return };
                add(waking.wakee, Scheduling::Woken(cause(record, &waking, translator)));
            }
            Kind::Snapshot => match header.payload.sched() {
                Some(sched) if sched.state != TaskState::Running => {
                    add(own, Scheduling::FoundOffCpu(self.switch_out(record, &sched, translator)));
                }
                Some(_) => add(own, Scheduling::FoundOnCpu(cpu)),
                None => {}
            },
            // Execs are reported during a loss too, but the following context switch would not be.
            Kind::Exec | Kind::ExecMatch if self.is_lost => {}
            Kind::Exec | Kind::ExecMatch => add(own, Scheduling::FoundOnCpu(cpu)),
            Kind::Lost => {
                self.is_lost = true;
                add(own, Scheduling::Lost);
            }
            Kind::Sums => {
                if let Some(sums) = sums(record) {
                    add(own, Scheduling::Summed(Box::new(sums)));
                }
            }
            Kind::OpenFile => self.resources.describe(record),
            Kind::Transfer => {
                if let Some(transfer) = self.transfer(record) {
                    add(own, Scheduling::Transferred(transfer));
                }
            }
            _ => {}
        }
    }

    fn switch_out(
        &mut self,
        record: &Record,
        sched: &Sched,
        translator: &mut Translator,
    ) -> Box<OffCpu> {
        let (header, task_state, first) = (&record.header, sched.state, sched.first_arg);
        let call =
            self.calls.get(sched.syscall_nr as u32, record.arch()).filter(
                |call| match task_state {
                    TaskState::Runnable => call.name == "sched_yield",
                    _ => task_state != TaskState::Stopped,
                },
            );
        let category = match (call, task_state) {
            (None, TaskState::Runnable) => WaitCategory::Preempted,
            (None, TaskState::Stopped) => WaitCategory::Sleep,
            // Outside a system call, a thread blocks for a page fault.
            (None, _) if sched.syscall_nr < 0 => WaitCategory::Paging,
            (_, TaskState::Uninterruptible) => {
                call.and_then(|it| it.category).unwrap_or(WaitCategory::Io)
            }
            _ => call.and_then(|it| it.category).unwrap_or(WaitCategory::Unknown),
        };
        let object = call.and_then(|call| match call.first {
            FirstArg::Other => None,
            FirstArg::Futex => {
                let call = FutexCall {
                    operation: sched.futex_op.into(),
                    expects_two: sched.futex_expects_two,
                };
                let is_shared = call.operation & libc::FUTEX_PRIVATE_FLAG as u32 == 0
                    && self.resources.is_shared((header.pid, header.tid), first, header.time);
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
            cpu: header.cpu.into(),
            ran: sched.on_cpu_time,
            site: (sched.site as u8).checked_sub(1),
            category,
            is_blocked: task_state != TaskState::Runnable,
            system_call: call.map(|call| call.name),
            object,
            stack: stack(record, translator),
        })
    }

    fn transfer(&self, record: &Record) -> Option<Transfer> {
        let abi::Transfer { entered, syscall_nr, identity, result } =
            record.header.payload.transfer()?;
        let FirstArg::Transfer(operation) = self.calls.get(syscall_nr as u32, record.arch())?.first
        else {
            return None;
        };
        let result = if record.arch().word_size() == 8 { result } else { (result as i32).into() };
        Some(Transfer {
            resource: self.resources.get(identity)?,
            operation,
            bytes: result.max(0) as u64,
            entered,
        })
    }
}

/// `None` if they do not add up, as when the thread has changed them while they were read.
fn sums(record: &Record) -> Option<ThreadSums> {
    const { assert!(abi::LONG_INTERVAL == perftap_stacks::LONG_INTERVAL) };
    let payload = record.header.payload.sums()?;
    let (sums, _) = abi::ThreadSums::try_read_from_prefix(record.body).ok()?;
    let abi::ThreadSums { start, since, woken, running, state, .. } = sums;
    let waited =
        sums.sites.iter().flat_map(|it| [it.blocked, it.runnable]).fold(0, u64::wrapping_add);
    (start.wrapping_add(running).wrapping_add(waited) == since).then_some(ThreadSums {
        stage: match payload.stage {
            abi::SumStage::Begin => SumStage::Begin { ran: payload.on_cpu_time },
            abi::SumStage::Read => SumStage::Read,
            abi::SumStage::End => SumStage::End,
        },
        read_at: record.header.time,
        start,
        since,
        cpu: sums.cpu.into(),
        waiting_at: (state != TaskState::Running).then_some(sums.site as u8),
        woken: (state == TaskState::Blocked && woken >= since).then_some(woken),
        sites: sums.sites.map(
            |abi::WaitSite {
                 blocked, runnable, count, longest_blocked, longest_runnable, ..
             }| {
                SiteSums { count, blocked, runnable, longest_blocked, longest_runnable }
            },
        ),
    })
}

fn stack(record: &Record, translator: &mut Translator) -> Option<RawSample> {
    (record.header.format != StackFormat::NoStack).then(|| translator.stack(record))
}

fn cause(record: &Record, waking: &Waking, translator: &mut Translator) -> WakeSource {
    match waking.waker {
        Waker::Thread => WakeSource::Thread {
            pid: record.header.pid,
            tid: record.header.tid,
            stack: stack(record, translator),
        },
        Waker::Timer => WakeSource::Timer,
        Waker::Interrupt => WakeSource::Interrupt,
        // The service withholds the name.
        Waker::NonTarget if waking.comm[0] == 0 => WakeSource::Outside("another process".into()),
        Waker::NonTarget => WakeSource::Outside(records::c_string(&waking.comm)),
    }
}
