//! One .NET process: turns its runtime's events into records.

use std::collections::VecDeque;

use anyhow::Result;
use perftap_binary::unwind::Found;
use perftap_format::{Block, StackId, THROW_PREFIX, ThreadId, Throws};
use perftap_stacks::{
    Callers, CodeChange, CodeEvent, Event, EventKind, GeneratedCode, Mapping, RawSample,
};
use rustc_hash::FxHashMap;

use super::diagnostics::EventPipeClient;
use super::event::{Allocation, IlMap, MAX_STACK_DEPTH, Method, RuntimeEvent, Throw};
use super::osr::{OsrFrameFixup, PLACEHOLDER_ADDRESSES};
use super::pdb::{Pdb, PdbId};
use crate::jit::ProcessFs;
use crate::late_events::{ThreadIdMap, write_collections};
use crate::runtime::{Instance, InstanceContext};

const MAX_THROWS_IN_RECORD: usize = 16 << 10;

pub(super) struct DotNetProcess {
    client: EventPipeClient,
    osr_fixup: OsrFrameFixup,
    /// `None` for an assembly whose PDB was not found.
    pdbs: FxHashMap<PdbId, Option<Pdb>>,
    /// Runtime events that are ahead of the kernel's events.
    early: VecDeque<RuntimeEvent>,
    threads: ThreadIdMap,
}

impl Instance for DotNetProcess {
    /// Memory mode needs the runtime's events from the start.
    fn wait_until_ready(&self) -> Result<()> {
        if self.client.reports_heap() { self.client.wait() } else { Ok(()) }
    }

    fn event(&mut self, event: &mut Event, process: &mut InstanceContext) {
        self.threads.event(event, process);
        if let EventKind::Mapped(mapping) = &mut event.kind {
            self.map(mapping);
        }
    }

    fn fix_stack(&mut self, sample: &mut RawSample, time: u64, process: &mut InstanceContext) {
        if let Callers::Copied(copy) | Callers::MissingTables(copy, _) = &mut sample.callers {
            let (pid, recorder) = (process.pid, &*process.session.recorder());
            let read = |address, bytes: &mut [u8]| recorder.read_memory(pid, address, bytes);
            self.osr_fixup.fix_stack(copy.registers.pc(), copy.start, &mut copy.bytes, time, read);
        }
    }

    fn tick(&mut self, process: &mut InstanceContext) {
        let now = process.session.now();
        self.threads.tick(now);
        self.write_events(now, process);
    }

    fn has_late_events(&self) -> bool {
        true
    }

    fn forget_ids(&mut self) {
        self.threads.forget_ids();
    }

    fn stop(&mut self) {
        self.client.stop();
    }

    fn finish(&mut self, process: &mut InstanceContext) {
        self.client.finish();
        self.write_events(u64::MAX, process);
    }
}

impl DotNetProcess {
    pub(super) fn new(client: EventPipeClient, process: &mut InstanceContext) -> Self {
        let (pid, time, recorder) =
            (process.pid, process.session.now(), process.session.recorder());
        let kind = EventKind::Mapped(Mapping::new(PLACEHOLDER_ADDRESSES, 0, None));
        recorder.apply(Event { time, pid, tid: pid, kind });
        let (osr_fixup, pdbs, early) = Default::default();
        Self { client, osr_fixup, pdbs, early, threads: ThreadIdMap::new(process) }
    }

    fn map(&mut self, mapping: &mut Mapping) {
        // The assemblies of a single file follow its ELF image.
        let offset = mapping.offset;
        mapping.file.take_if(|file| {
            file.image.as_ref().is_some_and(|it| it.address_of_offset(offset).is_none())
        });
        let is_managed = mapping.file.as_ref().is_none_or(|it| it.image.is_none());
        self.osr_fixup.map(mapping.start..mapping.end, is_managed);
    }

    /// Writes the events that are due. OSR placeholders are resolved as of `names_time`.
    fn write_events(&mut self, names_time: u64, process: &mut InstanceContext) {
        let (pid, due, mut list) = (process.pid, self.take_due(process.session.now()), Vec::new());
        let (mut code, mut throws) = (Vec::new(), Vec::new());
        let placeholders = self.osr_fixup.resolve_placeholders(names_time).into_iter();
        for event in placeholders.map(RuntimeEvent::Method).chain(due) {
            match event {
                RuntimeEvent::Method(method) => {
                    code.push(self.code_event(method, process.files.process_fs()))
                }
                RuntimeEvent::Thrown(it) => throws.extend(self.throw(it, process)),
                RuntimeEvent::Allocated(it) => _ = self.write_allocation(it, process),
                RuntimeEvent::Reclaimed { time, generation, objects: numbers } => {
                    let recorder = process.session.recorder();
                    let time = recorder.relative(time);
                    process.objects.reclaim(time, (pid, &numbers), generation, recorder.writer());
                }
                RuntimeEvent::Collected(it) => list.push(it),
                RuntimeEvent::Notice(limit) => {
                    let name = process.session.recorder().name(pid).unwrap_or_default();
                    let text = format!("{name} (pid {pid}) {limit}.");
                    process.session.notice(text);
                }
            }
        }
        let recorder = process.session.recorder();
        recorder.apply_code(pid, code);
        for batch in throws.chunks(MAX_THROWS_IN_RECORD) {
            recorder.writer().add(Throws(batch.into()));
        }
        write_collections(list, process);
    }

    /// Takes the events up to `now`, and passes their methods to the OSR fixup.
    fn take_due(&mut self, now: u64) -> Vec<RuntimeEvent> {
        let mut due = Vec::new();
        for event in std::mem::take(&mut self.early).into_iter().chain(self.client.take()) {
            if let RuntimeEvent::Method(method) = &event {
                self.osr_fixup.add(method);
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
        Allocation { time, tid, number, class, size, interval, stack }: Allocation,
        process: &mut InstanceContext,
    ) -> Option<()> {
        let (thread, stack) = self.thread_and_stack(time, tid, &stack, process)?;
        let recorder = process.session.recorder();
        let (time, block) = (recorder.relative(time), Block { thread, stack, size, interval });
        process.objects.allocate(
            time,
            (process.pid, number),
            Some(class),
            block,
            recorder.writer(),
        );
        process.session.count_allocation();
        Some(())
    }

    fn throw(&self, throw: Throw, process: &mut InstanceContext) -> Option<perftap_format::Throw> {
        let (thread, stack) =
            self.thread_and_stack(throw.time, throw.tid, &throw.stack, process)?;
        let recorder = process.session.recorder();
        let stack = recorder.labelled_stack(stack, &format!("{THROW_PREFIX}{}", throw.class));
        Some(perftap_format::Throw { time: recorder.relative(throw.time), thread, stack })
    }

    /// `None` if the thread was not recorded at that time.
    fn thread_and_stack(
        &self,
        time: u64,
        inner_tid: u32,
        stack: &[u64],
        process: &mut InstanceContext,
    ) -> Option<(ThreadId, StackId)> {
        let (pid, thread) = (process.pid, self.threads.find(inner_tid, time, process)?);
        let user = stack.iter().map(|address| (address.wrapping_sub(1), Found::ByTable)).collect();
        let sample = RawSample::unwound(user, stack.len() < MAX_STACK_DEPTH);
        Some((thread, process.session.recorder().stack(pid, pid, &sample)))
    }

    fn code_event(&mut self, method: Method, files: &ProcessFs) -> CodeEvent {
        let Method { since, start, size, name, assembly, il_map, .. } = method;
        let mut code = GeneratedCode::new(start, size, name, assembly);
        if let Some(IlMap { pdb_id, token, offsets }) = il_map
            && let Some(pdb) = self
                .pdbs
                .entry(pdb_id)
                .or_insert_with(|| Pdb::find((*code.module).as_ref(), pdb_id, files))
            && let Some(first) = pdb.first_line(token)
        {
            (code.lines, code.source) = (pdb.lines(token, &offsets, &first), Some(first));
        }
        match since {
            Some(time) => CodeEvent { time, change: CodeChange::Loaded(code) },
            None => CodeEvent { time: 0, change: CodeChange::Listed(code) },
        }
    }
}
