//! One .NET process: turns its runtime's events into records.

use std::collections::VecDeque;

use perftap_binary::unwind::Found;
use perftap_format::{Block, Collection, Collections, ThreadId};
use perftap_proc as proc;
use perftap_runtimes::dotnet::{Allocation, EventPipeClient, Method, OsrFrameFixup, RuntimeEvent};
use perftap_stacks::{
    CodeChange, CodeEvent, GeneratedCode, ManagedObjectTable, Mapping, RawSample,
};
use rustc_hash::FxHashMap;

use super::history::History;
use crate::observer::Context;

pub(super) struct DotNetProcess {
    pid: u32,
    pub(super) client: EventPipeClient,
    pub(super) osr_fixup: OsrFrameFixup,
    /// Runtime events that are ahead of the kernel's events.
    early: VecDeque<RuntimeEvent>,
    /// Maps each thread's namespace-local tid to ours, if the process is in another pid namespace.
    tids: Option<FxHashMap<u32, u32>>,
    /// The threads that have ended, and when.
    ended: FxHashMap<u32, (ThreadId, u64)>,
}

impl DotNetProcess {
    pub(super) fn new(pid: u32, client: EventPipeClient, context: &Context) -> Self {
        let pairs = context.recorder.tids(pid).into_iter().filter_map(with_inner_id);
        let tids = proc::inner_id(pid).is_some_and(|it| it != pid).then(|| pairs.collect());
        let (osr_fixup, early, ended) = Default::default();
        Self { pid, client, osr_fixup, early, tids, ended }
    }

    pub(super) fn map(&mut self, mapping: &mut Mapping) {
        // The assemblies of a single file follow its ELF image.
        let offset = mapping.offset;
        mapping.file.take_if(|file| {
            file.image.as_ref().is_some_and(|it| it.address_of_offset(offset).is_none())
        });
        let is_managed = mapping.file.as_ref().is_none_or(|it| it.image.is_none());
        self.osr_fixup.map(mapping.start..mapping.end, is_managed);
    }

    pub(super) fn begin_thread(&mut self, tid: u32) {
        self.ended.remove(&tid);
        self.tids.iter_mut().for_each(|tids| tids.extend(with_inner_id(tid)));
    }

    pub(super) fn end_thread(&mut self, tid: u32, time: u64, context: &mut Context) {
        let thread = context.recorder.thread(self.pid, tid, time);
        self.ended.extend(thread.map(|id| (tid, (id, time))));
    }

    /// Forgets the threads that ended before a time.
    pub(super) fn forget_before(&mut self, time: u64) {
        self.ended.retain(|_, it| it.1 > time);
    }

    /// Writes the events that are due. OSR placeholders are resolved as of `names_time`.
    pub(super) fn write_events(
        &mut self,
        names_time: u64,
        objects: &mut ManagedObjectTable,
        history: &History,
        context: &mut Context,
    ) {
        let (pid, due, mut list) = (self.pid, self.take_due(context.now), Vec::new());
        let mut code = Vec::from_iter(
            self.osr_fixup.resolve_placeholders(names_time).into_iter().map(code_event),
        );
        for event in due {
            match event {
                RuntimeEvent::Method(method) => code.push(code_event(method)),
                RuntimeEvent::Allocated(it) => {
                    self.write_allocation(it, objects, history, context);
                }
                RuntimeEvent::Reclaimed { time, generation, objects: numbers } => {
                    let (time, out) = (context.recorder.relative(time), context.recorder.writer());
                    objects.reclaim(time, (pid, &numbers), generation, out);
                }
                RuntimeEvent::Collected(it)
                    if !history.at(it.start, &context.enable_state).is_process_on(pid) => {}
                RuntimeEvent::Collected(it) => {
                    let at = |time| context.recorder.relative(time);
                    let pauses =
                        it.pauses.iter().map(|&(start, end)| (at(start), at(end))).collect();
                    list.push(Collection { start: at(it.start), end: at(it.end), pauses, ..it });
                }
                RuntimeEvent::Notice(limit) => {
                    context.notice(format!("{} {limit}.", context.named(pid)))
                }
            }
        }
        context.recorder.apply_code(pid, code);
        if !list.is_empty()
            && let Some(process) = context.recorder.process(pid)
        {
            context.recorder.writer().add(Collections { process, list });
        }
    }

    /// Takes the events up to `now`, and passes their methods to the OSR fixup.
    fn take_due(&mut self, now: u64) -> Vec<RuntimeEvent> {
        let mut due = Vec::new();
        for event in std::mem::take(&mut self.early).into_iter().chain(self.client.take()) {
            if let RuntimeEvent::Method(method) = &event {
                self.osr_fixup.add(method.clone());
            }
            match event.time() {
                Some(time) if time > now || !self.early.is_empty() => self.early.push_back(event),
                _ => due.push(event),
            }
        }
        due
    }

    fn write_allocation(
        &self,
        allocation: Allocation,
        objects: &mut ManagedObjectTable,
        history: &History,
        Context { recorder, enable_state, samples, .. }: &mut Context,
    ) -> Option<()> {
        let (pid, is_whole) = (self.pid, allocation.is_whole());
        let Allocation { time, tid, number, class, size, interval, stack } = allocation;
        let tid =
            self.tids.as_ref().map_or(tid, |tids| tids.get(&tid).copied().unwrap_or_default());
        history.at(time, enable_state).is_on(pid, tid).then_some(())?;
        let tid_if_alive = if recorder.has_thread(pid, tid) { tid } else { 0 };
        let thread = self.ended.get(&tid).map(|it| it.0);
        let thread = thread.or_else(|| recorder.thread(pid, tid_if_alive, time))?;
        let user = stack.iter().map(|address| (address.wrapping_sub(1), Found::ByTable)).collect();
        let stack = recorder.stack(pid, &RawSample::unwound(user, is_whole));
        let (time, block) = (recorder.relative(time), Block { thread, stack, size, interval });
        objects.allocate(time, (pid, number), class, block, recorder.writer());
        *samples += 1;
        Some(())
    }
}

fn with_inner_id(tid: u32) -> Option<(u32, u32)> {
    Some((proc::inner_id(tid)?, tid))
}

fn code_event(Method { since, start, size, name, assembly, .. }: Method) -> CodeEvent {
    let code = GeneratedCode::new(start, size, name, assembly);
    match since {
        Some(time) => CodeEvent { time, change: CodeChange::Loaded(code) },
        None => CodeEvent { time: 0, change: CodeChange::Listed(code) },
    }
}
