//! Concurrency mode: the programs on the scheduler and on system calls, and the meaning of their records.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use perftap_format::{FutexCall, Resource, WaitCategory};
use perftap_stacks::{Cause, Event, EventKind, Halt, Object, RawSample, Scheduling, Transfer};
use perftap_sys::bpf::{Map, MapKind, Program};

use super::calls::{Calls, First, ROLES_SIZE};
use super::feed::Feed;
use super::kernel::{Kernel, Loader, Shared};
use super::object::Supply;
use super::records::{Form, Kind, Record};
use super::resources::{MOST_DESCRIBED, Resources};
use crate::Harvest;

/// How many threads can be in a read or a write at once, and have its latency measured.
const MOST_IN_CALLS: usize = 65_536;

const MEMOS: usize = 256;
const MEMO_SIZE: usize = 40 + 48 * 24;

/// The programs' `enum standing`.
const RUNNING: u64 = 0;
const RUNNABLE: u64 = 1;
const UNINTERRUPTIBLE: u64 = 3;
const STOPPED: u64 = 4;

pub(super) struct Scheduler {
    programs: Vec<Program>,
    links: Vec<OwnedFd>,
    survey: Program,
    calls: Calls,
    resources: Resources,
    is_blind: bool,
}

impl Scheduler {
    pub(super) fn new(loader: &Loader, kernel: &Kernel) -> Result<Self> {
        let calls = Calls::new();
        let roles = Map::new("roles", MapKind::SharedArray, (4, ROLES_SIZE), 1)?;
        roles.set(&[0; 4], &calls.roles())?;
        let described = Map::new("described", MapKind::SharedArray, (4, 8 * MOST_DESCRIBED), 1)?;
        let entries = Map::new("entries", MapKind::Hash, (8, 8), MOST_IN_CALLS)?;
        let memos = Map::new("memos", MapKind::PerCpuArray, (4, MEMO_SIZE), MEMOS)?;
        let load = |name, hook, is_entry: bool| {
            let supplies = [
                ("roles", Supply::value_of(&roles)),
                ("described", Supply::value_of(&described)),
                ("entries", Supply::map(&entries)),
                ("memos", Supply::map(&memos)),
                ("keeps_memos", Supply::Number(1)),
                ("is_entry", Supply::Number(is_entry.into())),
            ];
            loader.load(kernel, name, hook, &supplies)
        };
        // In the order of attaching: an exit before its entry, and a wake-up before the switch to its wait.
        let hooks = [
            ("on_timer_edge", "hrtimer_expire_exit"),
            ("on_timer_edge", "hrtimer_expire_entry"),
            ("on_timer_edge", "timer_expire_exit"),
            ("on_timer_edge", "timer_expire_entry"),
            ("on_call_exit", "sys_exit"),
            ("on_call_entry", "sys_enter"),
            ("on_waking", "sched_waking"),
            ("on_switch", "sched_switch"),
        ];
        let programs = hooks.into_iter().map(|(name, tracepoint)| {
            load(name, loader.tracepoint(tracepoint)?, tracepoint.ends_with("_entry"))
        });
        Ok(Self {
            programs: programs.collect::<Result<_>>()?,
            survey: load("on_survey", loader.task_iterator()?, false)?,
            links: Vec::new(),
            calls,
            resources: Resources::default(),
            is_blind: false,
        })
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        self.links =
            self.programs.iter().filter(|_| on).map(Program::attach).collect::<Result<_, _>>()?;
        Ok(())
    }

    pub(super) fn survey(&self, pid: u32) {
        // It fails only for a process that has gone.
        self.survey.visit_threads(pid).ok();
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.resources.forget(pid);
    }

    /// Lets the programs go on after a loss, now that the ring has been emptied.
    pub(super) fn check(&mut self, kernel: &Kernel, harvest: &mut Harvest) {
        if kernel.take(Shared::IsBlind) > 0 && !self.is_blind {
            // The report of the loss is lost too, or is still on its way.
            let kind = EventKind::Scheduling(Scheduling::Blind);
            harvest.events.push(Event { time: harvest.until, pid: 0, tid: 0, kind });
        }
        self.is_blind = false;
        if kernel.take(Shared::LostTransfers) > 0 {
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
        _ => Cause::Outside(record.name()),
    }
}
