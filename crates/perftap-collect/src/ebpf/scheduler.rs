//! Concurrency mode: the meaning of the records from the scheduler and from system calls.

use std::sync::Arc;

use perftap_format::{FutexCall, Resource, WaitCategory};
use perftap_stacks::{Cause, Event, EventKind, Halt, Object, RawSample, Scheduling, Transfer};

use super::Tally;
use super::calls::{Calls, First};
use super::feed::Feed;
use super::records::{Form, Kind, Record};
use super::resources::Resources;
use crate::Harvest;

/// The programs' `enum standing`.
const RUNNING: u64 = 0;
const RUNNABLE: u64 = 1;
const UNINTERRUPTIBLE: u64 = 3;
const STOPPED: u64 = 4;

pub(super) struct Scheduler {
    calls: Calls,
    resources: Resources,
    is_blind: bool,
}

impl Scheduler {
    pub(super) fn new() -> Self {
        Self { calls: Calls::new(), resources: Resources::default(), is_blind: false }
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.resources.forget(pid);
    }

    /// Reports what has been lost.
    pub(super) fn check(&mut self, tally: &Tally, harvest: &mut Harvest) {
        if tally.was_blind && !self.is_blind {
            // The report of the loss is lost too, or is still on its way.
            let kind = EventKind::Scheduling(Scheduling::Blind);
            harvest.events.push(Event { time: harvest.until, pid: 0, tid: 0, kind });
        }
        self.is_blind = false;
        if tally.lost_transfers {
            let text = "Reads and writes came faster than they could be recorded, so the files view lacks some.";
            harvest.notices.push(text.into());
        }
    }

    pub(super) fn translate(
        &mut self,
        record: &Record,
        time: u64,
        feed: &mut Feed,
        events: &mut Vec<Event>,
    ) {
        let mut add = |(pid, tid), news| {
            events.push(Event { time, pid, tid, kind: EventKind::Scheduling(news) })
        };
        let (own, cpu) = ((record.pid, record.tid), u32::from(record.cpu));
        let other = (record.values[0] as u32, (record.values[0] >> 32) as u32);
        match record.kind {
            Kind::Switch => {
                if own.0 != 0 {
                    add(own, Scheduling::Left(self.halt(record, feed)));
                }
                if other.0 != 0 {
                    add(other, Scheduling::Arrived(cpu));
                }
            }
            Kind::Waking => add(other, Scheduling::Woken(cause(record, feed))),
            Kind::Found if standing(record) != RUNNING => {
                add(own, Scheduling::FoundHalted(self.halt(record, feed)));
            }
            // Execs are reported during a loss too, but the switch that follows would not be.
            Kind::Exec | Kind::Caught if self.is_blind => {}
            Kind::Found | Kind::Exec | Kind::Caught => add(own, Scheduling::FoundRunning(cpu)),
            Kind::Blind => {
                self.is_blind = true;
                add(own, Scheduling::Blind);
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

    fn halt(&mut self, record: &Record, feed: &mut Feed) -> Box<Halt> {
        let [_, details, first, more] = record.values;
        let standing = standing(record);
        let call =
            self.calls.get((details as u16).into(), record.is_64_bit).filter(
                |call| match standing {
                    RUNNABLE => call.name == "sched_yield",
                    _ => standing != STOPPED,
                },
            );
        let category = match (call, standing) {
            (None, RUNNABLE) => WaitCategory::Preempted,
            (None, STOPPED) => WaitCategory::Sleep,
            // Outside a system call, a thread blocks for a page fault.
            (None, _) if (details as i16) < 0 => WaitCategory::Paging,
            (_, UNINTERRUPTIBLE) => call.and_then(|it| it.category).unwrap_or(WaitCategory::Io),
            _ => call.and_then(|it| it.category).unwrap_or(WaitCategory::Unknown),
        };
        let object = call.and_then(|call| match call.first {
            First::Other => None,
            First::Futex => {
                let call = FutexCall { operation: more as u32, expects_two: more >> 32 == 2 };
                let is_shared = call.operation & libc::FUTEX_PRIVATE_FLAG as u32 == 0
                    && self.resources.is_shared((record.pid, record.tid), first, record.time);
                Some(Object::Futex { address: first, is_shared, call })
            }
            First::SemaphoreSet => Some(Object::Other(Arc::new(Resource::Other(format!(
                "semaphore set {}",
                first as i32
            ))))),
            First::Descriptor | First::Transfer(_) => self.resources.get(first).map(Object::Other),
        });
        Box::new(Halt {
            cpu: record.cpu.into(),
            ran: details >> 24,
            category,
            is_blocked: standing != RUNNABLE,
            system_call: call.map(|call| call.name),
            object,
            stack: stack(record, feed),
        })
    }

    fn transfer(&self, record: &Record) -> Option<Transfer> {
        let [entered, number, identity, result] = record.values;
        let First::Transfer(operation) = self.calls.get(number as u32, record.is_64_bit)?.first
        else {
            return None;
        };
        let result = if record.is_64_bit { result as i64 } else { (result as i32).into() };
        Some(Transfer {
            resource: self.resources.get(identity)?,
            operation,
            bytes: result.max(0) as u64,
            entered,
        })
    }
}

fn standing(record: &Record) -> u64 {
    record.values[1] >> 16 & 0xff
}

fn stack(record: &Record, feed: &mut Feed) -> Option<RawSample> {
    (record.form != Form::NoStack).then(|| feed.stack(record))
}

/// Reads the programs' `enum waker`.
fn cause(record: &Record, feed: &mut Feed) -> Cause {
    match record.values[1] {
        0 => Cause::Thread { pid: record.pid, tid: record.tid, stack: stack(record, feed) },
        1 => Cause::Timer,
        2 => Cause::Interrupt,
        // The service withholds the name.
        _ if record.body.first() == Some(&0) => Cause::Outside("another process".into()),
        _ => Cause::Outside(record.name()),
    }
}
