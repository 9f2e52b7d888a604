//! Rewrites the ids and times in a segment's records.

use super::heap_slots::HeapSlots;
use crate::ids::*;
use crate::record::*;

/// For each kind of definition, the output's id for each id of the current segment.
pub(super) struct Translation {
    pub(super) modules: Vec<u32>,
    pub(super) frames: Vec<u32>,
    pub(super) stacks: Vec<u32>,
    pub(super) files: Vec<u32>,
    pub(super) functions: Vec<u32>,
    pub(super) processes: Vec<u32>,
    pub(super) threads: Vec<u32>,
    pub(super) counters: Vec<u32>,
    pub(super) event_types: Vec<u32>,
    pub(super) resources: Vec<u32>,
    pub(super) waits: Vec<u32>,
    pub(super) wakers: Vec<u32>,
    /// The time that becomes `offset`. Earlier times do too.
    pub(super) time_zero: Nanos,
    offset: Nanos,
    /// For native blocks and for managed objects, if the session's first segment is missing.
    slots: Option<[HeapSlots; 2]>,
    /// Nothing changes in a session's first segment.
    is_identity: bool,
}

impl Default for Translation {
    fn default() -> Self {
        let [modules, frames, files, functions, processes, threads] = Default::default();
        let [counters, event_types, resources, waits, wakers] = Default::default();
        Self {
            modules,
            frames,
            stacks: (0..StackId::FIRST.0).collect(),
            files,
            functions,
            processes,
            threads,
            counters,
            event_types,
            resources,
            waits,
            wakers,
            time_zero: 0,
            offset: 0,
            slots: None,
            is_identity: true,
        }
    }
}

/// Defines a method that translates an id in place, for each kind.
macro_rules! id_methods {
    ($($method:ident $table:ident $id:ty,)*) => {$(
        fn $method(&self, id: &mut $id) {
            id.0 = self.$table[id.index()];
        }
    )*};
}

impl Translation {
    id_methods! {
        module modules ModuleId,
        frame frames FrameId,
        stack stacks StackId,
        file files FileId,
        function functions FunctionId,
        process processes ProcessId,
        thread threads ThreadId,
        counter counters CounterId,
        event_type event_types EventTypeId,
        resource resources ResourceId,
        wait waits WaitId,
        waker wakers WakerId,
    }

    /// Prepares for a segment that continues no earlier one. It begins at `start` in its session, and
    /// at `offset` in the output.
    pub(super) fn begin_at(&mut self, start: Nanos, offset: Nanos) {
        self.restart_ids();
        (self.time_zero, self.offset) = (start, offset);
        self.slots.get_or_insert_default().iter_mut().for_each(HeapSlots::restart);
    }

    /// Prepares for the next segment.
    pub(super) fn restart_ids(&mut self) {
        let (time_zero, offset, slots) = (self.time_zero, self.offset, self.slots.take());
        *self = Self { time_zero, offset, slots, is_identity: false, ..Self::default() };
    }

    pub(super) fn apply(&mut self, record: &mut Record) {
        if !self.is_identity {
            self.code(record);
            self.activity(record);
            self.scheduling(record);
            self.agent_events(record);
        }
    }

    fn code(&self, record: &mut Record) {
        match record {
            Record::Frames(rows) => rows.iter_mut().for_each(|it| self.module(&mut it.module)),
            Record::Stacks(rows) => rows.iter_mut().for_each(|it| {
                self.stack(&mut it.parent);
                self.frame(&mut it.frame);
            }),
            Record::Functions(rows) => rows.iter_mut().for_each(|it| {
                self.module(&mut it.module);
                self.line(&mut it.source);
            }),
            Record::Names(rows) => rows.iter_mut().for_each(|it| {
                self.frame(&mut it.frame);
                for call in &mut it.calls {
                    self.function(&mut call.function);
                    self.line(&mut call.at);
                }
            }),
            _ => {}
        }
    }

    fn activity(&self, record: &mut Record) {
        match record {
            Record::Process(it) => self.time(&mut it.start),
            Record::Thread(it) => self.at_process(&mut it.process, [&mut it.start]),
            Record::Samples(rows) => rows.iter_mut().for_each(|it| {
                self.at_thread(&mut it.thread, [&mut it.time]);
                self.stack(&mut it.stack);
            }),
            Record::Gap(it) => self.at_thread(&mut it.thread, [&mut it.start, &mut it.end]),
            Record::CpuTime(it) => self.at_process(&mut it.process, [&mut it.start, &mut it.end]),
            Record::Rename(it) => self.task(&mut it.task),
            Record::Exit(it) => {
                self.task(&mut it.task);
                self.time(&mut it.time);
            }
            Record::Switch(it) => {
                it.task.iter_mut().for_each(|task| self.task(task));
                self.time(&mut it.time);
            }
            Record::Mark(it) => {
                it.thread.iter_mut().for_each(|thread| self.thread(thread));
                self.time(&mut it.time);
            }
            Record::Span(it) => self.at_thread(&mut it.thread, [&mut it.start, &mut it.end]),
            Record::Readings(it) => {
                it.values.iter_mut().for_each(|(counter, _)| self.counter(counter));
                self.time(&mut it.time);
            }
            Record::LoggedEvent(it) => {
                self.at_thread(&mut it.thread, [&mut it.time]);
                self.event_type(&mut it.kind);
            }
            Record::Labels(it) => it.process.iter_mut().for_each(|it| self.process(it)),
            Record::WallClock(it) => {
                it.unix_time = it.unix_time.saturating_add(self.time_zero.saturating_sub(it.time));
                self.time(&mut it.time);
            }
            Record::Coverage(it) => it.is_whole_run &= self.slots.is_none(),
            Record::Progress(Progress { time }) | Record::End(End { time, .. }) => self.time(time),
            _ => {}
        }
    }

    fn scheduling(&self, record: &mut Record) {
        match record {
            Record::Resources(rows) => rows.iter_mut().for_each(|it| {
                if let Resource::Futex { process: Some(process), .. } = it {
                    self.process(process);
                }
            }),
            Record::ResourceName(it) => self.resource(&mut it.resource),
            Record::Waits(rows) => rows.iter_mut().for_each(|it| {
                self.stack(&mut it.stack);
                it.resource.iter_mut().for_each(|resource| self.resource(resource));
            }),
            Record::Wakers(rows) => rows.iter_mut().for_each(|it| {
                if let Waker::Thread { thread, stack } = it {
                    self.thread(thread);
                    self.stack(stack);
                }
            }),
            Record::Intervals(rows) => rows.iter_mut().for_each(|it| {
                self.at_thread(&mut it.thread, [&mut it.start, &mut it.end]);
                if let State::Waiting { wait, waker } = &mut it.state {
                    self.wait(wait);
                    waker.iter_mut().for_each(|waker| self.waker(waker));
                }
            }),
            Record::SummedWaits(it) => {
                self.at_thread(&mut it.thread, [&mut it.start, &mut it.end]);
                for SummedWait { wait, waker, .. } in &mut it.waits {
                    self.wait(wait);
                    waker.iter_mut().for_each(|waker| self.waker(waker));
                }
            }
            Record::Transfers(it) => self.transfers(it),
            Record::EstimatedTransfers(it) => {
                (it.start, it.end) = (self.shifted(it.start), self.shifted(it.end));
                it.sums.iter_mut().for_each(|it| self.transfers(it));
            }
            Record::TransferCalls(it) => {
                let (thread, resource) = (it.thread, it.resource);
                let mut new =
                    TransferCalls::new(thread, resource, it.operation, self.shifted(it.start()));
                it.calls()
                    .for_each(|it| new.push(TransferCall { time: self.shifted(it.time), ..it }));
                self.thread(&mut new.thread);
                self.resource(&mut new.resource);
                *it = new;
            }
            Record::GoroutineWaits(it) => {
                self.at_thread(&mut it.thread, [&mut it.start, &mut it.end]);
                it.stacks.iter_mut().for_each(|it| self.stack(&mut it.0));
            }
            Record::CoreUse(CoreUse { start, end, .. })
            | Record::Throttling(Throttling { start, end, .. }) => {
                [start, end].into_iter().for_each(|time| self.time(time));
            }
            _ => {}
        }
    }

    fn agent_events(&mut self, record: &mut Record) {
        match record {
            Record::Calls(it) => *it = self.calls(it),
            Record::HeapChanges(it) => *it = self.heap_changes(it, false),
            Record::ObjectChanges(it) => it.changes = self.heap_changes(&it.changes, true),
            Record::Wrappers(it) => it.0.iter_mut().for_each(|(stack, _)| self.stack(stack)),
            Record::CounterOverflows(all) => {
                all.list.iter_mut().for_each(|(thread, time)| self.at_thread(thread, [time]))
            }
            Record::Throws(all) => all.0.iter_mut().for_each(|it| {
                self.at_thread(&mut it.thread, [&mut it.time]);
                self.stack(&mut it.stack);
            }),
            Record::Collections(all) => {
                self.process(&mut all.process);
                for it in &mut all.list {
                    let pauses = it.pauses.iter_mut().flat_map(|(start, end)| [start, end]);
                    pauses.chain([&mut it.start, &mut it.end]).for_each(|time| self.time(time));
                }
            }
            _ => {}
        }
    }

    fn calls(&self, old: &Calls) -> Calls {
        let mut new = Calls::new(old.thread, self.shifted(old.start()), old.probe_cost);
        self.thread(&mut new.thread);
        new.dropped = old.dropped;
        for (time, mut change) in old.moves() {
            if let Move::Enter(stack) | Move::Rejoin(stack) = &mut change {
                self.stack(stack);
            }
            new.push(self.shifted(time), change);
        }
        new
    }

    fn heap_changes(&mut self, old: &HeapChanges, is_managed: bool) -> HeapChanges {
        let mut new = HeapChanges::new(self.shifted(old.start()));
        new.dropped = old.dropped;
        for (time, slot, mut change) in old.changes() {
            if let HeapChange::Allocate(block) = &mut change {
                self.thread(&mut block.thread);
                self.stack(&mut block.stack);
            }
            let slot = match &mut self.slots {
                Some(slots) => slots[usize::from(is_managed)].translate(slot, change),
                None => Some(slot),
            };
            slot.into_iter().for_each(|slot| new.push(self.shifted(time), slot, change));
        }
        new
    }

    fn transfers(&self, it: &mut Transfers) {
        self.at_thread(&mut it.thread, [&mut it.start, &mut it.end]);
        self.resource(&mut it.resource);
    }

    fn at_process<const N: usize>(&self, process: &mut ProcessId, times: [&mut Nanos; N]) {
        self.process(process);
        times.into_iter().for_each(|time| self.time(time));
    }

    fn at_thread<const N: usize>(&self, thread: &mut ThreadId, times: [&mut Nanos; N]) {
        self.thread(thread);
        times.into_iter().for_each(|time| self.time(time));
    }

    fn task(&self, task: &mut Task) {
        match task {
            Task::Process(id) => self.process(id),
            Task::Thread(id) => self.thread(id),
        }
    }

    fn line(&self, line: &mut Option<SourceLine>) {
        line.iter_mut().for_each(|line| self.file(&mut line.file));
    }

    fn time(&self, time: &mut Nanos) {
        *time = self.shifted(*time);
    }

    fn shifted(&self, time: Nanos) -> Nanos {
        time.saturating_sub(self.time_zero).saturating_add(self.offset)
    }
}
