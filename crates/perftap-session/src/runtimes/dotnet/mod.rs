//! Writes what .NET runtimes tell: the names of their methods, and in memory mode their heaps.
//!
//! They tell it a few tenths of a second late, so threads and switches are remembered for a while.

mod history;
mod process;

use anyhow::Result;
use history::History;
use perftap_collect::runtimes::{Kind, Runtime};
use perftap_dotnet::{Link, STAND_INS, Scout, Subject};
use perftap_stacks::{
    Callers, Cause, Event, EventKind, Mapping, ObjectBook, RawSample, Scheduling,
};
use process::Managed;
use rustc_hash::FxHashMap;

use crate::observer::{Arrival, Context, Observer};

/// No news is expected to be later than this.
const LONGEST_DELAY: u64 = 30_000_000_000;

pub(super) struct DotNet {
    subject: Subject,
    processes: FxHashMap<u32, Managed>,
    scout: Option<Scout>,
    objects: ObjectBook,
    history: History,
}

impl DotNet {
    pub(super) fn new(subject: Subject) -> Self {
        let (processes, scout, objects, history) = Default::default();
        Self { subject, processes, scout, objects, history }
    }
}

impl Observer for DotNet {
    fn joined(&mut self, pid: u32, arrival: Arrival, _: &mut Context) -> Result<()> {
        if let Arrival::Running = arrival {
            // For the heap an attach is worth nothing without the runtime, and complete once that listens.
            let process = self.processes.get(&pid).filter(|_| self.subject == Subject::Heap);
            return process.map_or(Ok(()), |it| it.link.wait());
        }
        // Where this fails, the runtimes are still found by their mappings, a moment later.
        self.scout = self.scout.take().or_else(|| Scout::new(self.subject).ok());
        self.scout.iter().for_each(|scout| drop(scout.watch(pid)));
        Ok(())
    }

    /// A program that is a single file shows its runtime only to the scout.
    fn take_found(&mut self, context: &Context) -> Vec<(u32, Runtime)> {
        let Some(scout) = &self.scout else { return Vec::new() };
        let (members, strangers): (Vec<_>, _) = scout
            .met_before(context.now)
            .into_iter()
            .partition(|it| context.members.contains_key(it));
        strangers.into_iter().for_each(|pid| scout.forget(pid));
        members
            .into_iter()
            .map(|pid| (pid, Runtime { kind: Kind::DotNet, version: None }))
            .collect()
    }

    fn runtime_found(&mut self, pid: u32, runtime: Runtime, context: &mut Context) {
        if runtime.kind != Kind::DotNet {
            return;
        }
        let link = self.scout.as_ref().and_then(|scout| scout.claim(pid));
        let link = link.unwrap_or_else(|| Link::open(pid, self.subject));
        self.processes.insert(pid, Managed::new(pid, link, context));
        let stand_ins =
            Mapping { start: STAND_INS.start, end: STAND_INS.end, offset: 0, file: None };
        let kind = EventKind::Mapped(stand_ins);
        context.recorder.apply(Event { time: context.now, pid, tid: pid, kind });
    }

    fn event(&mut self, event: &mut Event, context: &mut Context) {
        if self.processes.is_empty() {
            return;
        }
        let (pid, tid, time) = (event.pid, event.tid, event.time);
        if let Some((owner, RawSample { callers, .. })) = sample_in(event)
            && let Callers::Copied(copy) | Callers::Unfamiliar(copy, _) = callers
            && let Some(process) = self.processes.get_mut(&owner)
        {
            let read =
                |address, bytes: &mut [u8]| context.recorder.read_memory(owner, address, bytes);
            process.mender.mend(copy.registers.pc(), copy.start, &mut copy.bytes, time, read);
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match &mut event.kind {
            EventKind::Mapped(mapping) => process.map(mapping),
            _ if self.subject != Subject::Heap => {}
            EventKind::Fork { .. } | EventKind::Named(_) => process.begin_thread(tid),
            EventKind::Exit => process.end_thread(tid, time, context),
            _ => {}
        }
    }

    fn switching(&mut self, time: u64, context: &Context) {
        if self.subject == Subject::Heap && !self.processes.is_empty() {
            self.history.remember(time, &context.switches);
        }
    }

    fn tick(&mut self, context: &mut Context) {
        let horizon = context.now.saturating_sub(LONGEST_DELAY);
        self.history.forget_before(horizon);
        for process in self.processes.values_mut() {
            process.forget_before(horizon);
            process.write_news(context.now, &mut self.objects, &self.history, context);
        }
    }

    fn flush(&mut self, context: &mut Context) {
        self.objects.write(context.recorder.writer());
    }

    fn program_ended(&mut self, pid: u32, _time: u64, context: &mut Context) {
        let Some(mut process) = self.processes.remove(&pid) else { return };
        process.link.finish();
        process.write_news(u64::MAX, &mut self.objects, &self.history, context);
        self.scout.iter().for_each(|scout| scout.release(pid));
        let time = context.recorder.relative(context.now);
        self.objects.end_process(pid, time, context.recorder.writer());
    }

    fn left(&mut self, pid: u32, _: &mut Context) {
        self.scout.iter().for_each(|scout| scout.forget(pid));
    }

    /// Lets all the runtimes send their last news at once.
    fn closing(&mut self, _: &mut Context) {
        self.scout = None;
        self.processes.values().for_each(|it| it.link.stop());
    }
}

/// The stack that an event has, and the process whose it is.
fn sample_in(event: &mut Event) -> Option<(u32, &mut RawSample)> {
    match &mut event.kind {
        EventKind::Sample(sample) | EventKind::SwitchSample(sample, _) => Some((event.pid, sample)),
        EventKind::Scheduling(Scheduling::Left(halt) | Scheduling::FoundHalted(halt)) => {
            Some((event.pid, halt.stack.as_mut()?))
        }
        EventKind::Scheduling(Scheduling::Woken(Cause::Thread { pid, stack, .. })) => {
            Some((*pid, stack.as_mut()?))
        }
        _ => None,
    }
}
