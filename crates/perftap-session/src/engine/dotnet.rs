//! Writes what .NET runtimes tell: the names of their methods, and in memory mode their heaps.
//!
//! They tell it a few tenths of a second late, so threads and switches are remembered for a while.

use std::collections::VecDeque;

use anyhow::Result;
use perftap_binary::unwind::Found;
use perftap_collect::runtimes::{Kind, Runtime, inner_pid};
use perftap_dotnet::{Allocation, Link, Mender, Method, News, STAND_INS, Scout, Subject};
use perftap_format::{Block, Collection, Collections, ThreadId};
use perftap_stacks::{
    Callers, Cause, CodeChange, CodeEvent, Event, EventKind, GeneratedCode, Mapping, ObjectBook,
    RawSample, Scheduling,
};
use rustc_hash::FxHashMap;

use super::Session;
use crate::switches::Switches;

/// No news is expected to be later than this.
const LONGEST_DELAY: u64 = 30_000_000_000;

#[derive(Default)]
pub(super) struct DotNet {
    processes: FxHashMap<u32, Managed>,
    scout: Option<Scout>,
    objects: ObjectBook,
    /// The switches as they were until each time.
    past: VecDeque<(u64, Switches)>,
}

struct Managed {
    link: Link,
    mender: Mender,
    /// News that is ahead of the kernel's events.
    early: VecDeque<News>,
    /// Our id for each thread's own, if the process is in another pid namespace.
    tids: Option<FxHashMap<u32, u32>>,
    /// The threads that have ended, and when.
    ended: FxHashMap<u32, (ThreadId, u64)>,
}

/// Whether this is .NET.
pub(super) fn is_dotnet(runtime: Option<Runtime>) -> bool {
    runtime.is_some_and(|it| it.kind == Kind::DotNet)
}

impl Session {
    fn dotnet_subject(&self) -> Option<Subject> {
        let subject = if self.sources.how.is_memory() { Subject::Heap } else { Subject::Names };
        Some(subject).filter(|_| !self.sources.how.is_trace())
    }

    /// Looks out for the runtimes that a program or its descendants may start. Where that fails they
    /// are still found by their mappings, a moment later.
    pub(super) fn scout_for_dotnet(&mut self, pid: u32) {
        if self.dotnet.scout.is_none() {
            self.dotnet.scout = self.dotnet_subject().and_then(|it| Scout::new(it).ok());
        }
        self.dotnet.scout.iter().for_each(|scout| drop(scout.watch(pid)));
    }

    /// Takes over the scout's links. A program that is a single file shows its runtime in no other way.
    pub(super) fn adopt_scouted(&mut self) {
        for pid in
            self.dotnet.scout.iter().flat_map(|it| it.met_before(self.now)).collect::<Vec<_>>()
        {
            match self.members.contains_key(&pid) {
                true => self.note_runtime(pid, Runtime { kind: Kind::DotNet, version: None }),
                false => self.stop_scouting(pid),
            }
        }
    }

    pub(super) fn stop_scouting(&mut self, pid: u32) {
        self.dotnet.scout.iter().for_each(|scout| scout.forget(pid));
    }

    pub(super) fn dotnet_found(&mut self, pid: u32) {
        let Some(subject) = self.dotnet_subject() else { return };
        let link = self.dotnet.scout.as_ref().and_then(|scout| scout.claim(pid));
        let link = link.unwrap_or_else(|| Link::open(pid, subject));
        let pairs = self.recorder.tids(pid).into_iter().filter_map(|it| Some((inner_pid(it)?, it)));
        let tids = inner_pid(pid).is_some_and(|it| it != pid).then(|| pairs.collect());
        let (mender, early, ended) = Default::default();
        self.dotnet.processes.insert(pid, Managed { link, mender, early, tids, ended });
        let stand_ins =
            Mapping { start: STAND_INS.start, end: STAND_INS.end, offset: 0, file: None };
        self.recorder.apply(Event {
            time: self.now,
            pid,
            tid: pid,
            kind: EventKind::Mapped(stand_ins),
        });
        self.leave_heap_to_runtime(pid, self.now);
    }

    /// In memory mode an attach is worth nothing without the runtime, and complete once that listens.
    pub(super) fn await_dotnet(&self, pid: u32) -> Result<()> {
        let process = self.dotnet.processes.get(&pid).filter(|_| self.sources.how.is_memory());
        process.map_or(Ok(()), |it| it.link.wait())
    }

    /// Looks at an event before the recorder does.
    pub(super) fn dotnet_event(&mut self, event: &mut Event) {
        let (pid, tid, time) = (event.pid, event.tid, event.time);
        if let Some((owner, RawSample { callers, .. })) = sample_in(event)
            && let Callers::Copied(copy) | Callers::Unfamiliar(copy, _) = callers
            && let Some(process) = self.dotnet.processes.get_mut(&owner)
        {
            process.mender.mend(copy.registers.pc(), copy.start, &mut copy.bytes, time);
        }
        let Some(Managed { mender, tids, ended, .. }) = self.dotnet.processes.get_mut(&pid) else {
            return;
        };
        match &mut event.kind {
            // The assemblies of a single file follow its ELF image.
            EventKind::Mapped(mapping) => {
                let offset = mapping.offset;
                mapping.file.take_if(|file| {
                    file.image.as_ref().is_some_and(|it| it.address_of_offset(offset).is_none())
                });
                mender.map(
                    mapping.start..mapping.end,
                    mapping.file.as_ref().is_none_or(|it| it.image.is_none()),
                );
            }
            _ if !self.sources.how.is_memory() => {}
            EventKind::Fork { .. } | EventKind::Named(_) => {
                ended.remove(&tid);
                tids.iter_mut().for_each(|tids| tids.extend(inner_pid(tid).map(|it| (it, tid))));
            }
            EventKind::Exit => {
                ended.extend(self.recorder.thread(pid, tid, time).map(|id| (tid, (id, time))))
            }
            _ => {}
        }
    }

    /// Called before a switch changes.
    pub(super) fn remember_switches(&mut self, time: u64) {
        if self.sources.how.is_memory() && !self.dotnet.processes.is_empty() {
            self.dotnet.past.push_back((time, self.switches.clone()));
        }
    }

    pub(super) fn tick_dotnet(&mut self) {
        let is_recent = |time: u64| time + LONGEST_DELAY > self.now;
        while self.dotnet.past.pop_front_if(|it| !is_recent(it.0)).is_some() {}
        self.dotnet.processes.values_mut().for_each(|it| it.ended.retain(|_, it| is_recent(it.1)));
        for pid in self.dotnet.processes.keys().copied().collect::<Vec<_>>() {
            self.write_news(pid, self.now);
        }
    }

    pub(super) fn flush_objects(&mut self) {
        self.dotnet.objects.write(self.recorder.writer());
    }

    /// Lets all the runtimes send their last news at once.
    pub(super) fn stop_dotnet(&mut self) {
        self.dotnet.scout = None;
        self.dotnet.processes.values().for_each(|it| it.link.stop());
    }

    pub(super) fn dotnet_left(&mut self, pid: u32) {
        self.dotnet.processes.get_mut(&pid).into_iter().for_each(|it| it.link.finish());
        self.write_news(pid, u64::MAX);
        self.dotnet.processes.remove(&pid);
        self.dotnet.scout.iter().for_each(|scout| scout.release(pid));
        let time = self.recorder.relative(self.now);
        self.dotnet.objects.end_process(pid, time, self.recorder.writer());
    }

    /// No more names are waited for than can have come by `patience`.
    fn write_news(&mut self, pid: u32, patience: u64) {
        let Some(process) = self.dotnet.processes.get_mut(&pid) else { return };
        let (mut due, mut code, mut list) = (Vec::new(), Vec::new(), Vec::new());
        for news in std::mem::take(&mut process.early).into_iter().chain(process.link.take()) {
            match news.time() {
                Some(time) if time > self.now || !process.early.is_empty() => {
                    process.early.push_back(news)
                }
                _ => due.push(news),
            }
        }
        for news in &due {
            if let News::Method(method) = news {
                process.mender.add(method.clone());
            }
        }
        code.extend(process.mender.settle(patience).into_iter().map(code_event));
        for news in due {
            match news {
                News::Method(method) => code.push(code_event(method)),
                News::Allocated(allocation) => drop(self.write_allocation(pid, allocation)),
                News::Reclaimed { time, generation, objects } => {
                    let (time, out) = (self.recorder.relative(time), self.recorder.writer());
                    self.dotnet.objects.reclaim(time, (pid, &objects), generation, out);
                }
                News::Collected(it) if !self.switches_at(it.start).is_process_on(pid) => {}
                News::Collected(it) => {
                    let at = |time| self.recorder.relative(time);
                    let pauses =
                        it.pauses.iter().map(|&(start, end)| (at(start), at(end))).collect();
                    list.push(Collection { start: at(it.start), end: at(it.end), pauses, ..it });
                }
                News::Limit(limit) => self.notice(format!("{} {limit}.", self.named(pid))),
            }
        }
        self.recorder.apply_code(pid, code);
        if !list.is_empty()
            && let Some(process) = self.recorder.process(pid)
        {
            self.recorder.writer().add(Collections { process, list });
        }
    }

    fn write_allocation(&mut self, pid: u32, allocation: Allocation) -> Option<()> {
        let callers = if allocation.is_whole() { Callers::None } else { Callers::Unknown };
        let Allocation { time, tid, number, class, size, interval, stack } = allocation;
        let Managed { tids, ended, .. } = self.dotnet.processes.get(&pid)?;
        let tid = tids.as_ref().map_or(tid, |tids| tids.get(&tid).copied().unwrap_or_default());
        self.switches_at(time).is_on(pid, tid).then_some(())?;
        let tid_if_alive = if self.recorder.has_thread(pid, tid) { tid } else { 0 };
        let thread = ended.get(&tid).map(|it| it.0);
        let thread = thread.or_else(|| self.recorder.thread(pid, tid_if_alive, time))?;
        let user = stack.iter().map(|address| (address.wrapping_sub(1), Found::ByTable)).collect();
        let sample = RawSample { cpu: 0, weight: 0, leaf: None, kernel: Vec::new(), user, callers };
        let block = Block { thread, stack: self.recorder.stack(pid, &sample), size, interval };
        let (time, out) = (self.recorder.relative(time), self.recorder.writer());
        self.dotnet.objects.allocate(time, (pid, number), class, block, out);
        self.samples += 1;
        Some(())
    }

    fn switches_at(&self, time: u64) -> &Switches {
        let past = &self.dotnet.past;
        past.get(past.partition_point(|it| it.0 <= time)).map_or(&self.switches, |it| &it.1)
    }
}

/// The stack that an event has, and the process whose it is.
fn sample_in(event: &mut Event) -> Option<(u32, &mut RawSample)> {
    match &mut event.kind {
        EventKind::Sample(sample) => Some((event.pid, sample)),
        EventKind::Scheduling(Scheduling::Left(halt) | Scheduling::FoundHalted(halt)) => {
            Some((event.pid, halt.stack.as_mut()?))
        }
        EventKind::Scheduling(Scheduling::Woken(Cause::Thread { pid, stack, .. })) => {
            Some((*pid, stack.as_mut()?))
        }
        _ => None,
    }
}

fn code_event(Method { since, start, size, name, assembly, .. }: Method) -> CodeEvent {
    let code = GeneratedCode::new(start, size, name, assembly);
    match since {
        Some(time) => CodeEvent { time, change: CodeChange::Loaded(code) },
        None => CodeEvent { time: 0, change: CodeChange::Listed(code) },
    }
}
