//! Processes events, and writes the recording.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use perftap_binary::names::Search;
use perftap_format::{
    EventType, EventTypeId, Gap, LoggedEvent, Nanos, Origin, PreviousSegment, ProcessId,
    ResourceId, Sample, SegmentBuilder, Sink, StackId, ThreadId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::frames::Frames;
use crate::output::Output;
use crate::symbolizer::Symbolizer;
use crate::tasks::Process;
use crate::{
    Callers, CodeEvent, Event, EventKind, JitSymbolStats, Kernel, MemoryReader, RawSample,
    RuntimeUnwinder, SourceChecksums,
};

/// A segment is full once its tables have grown by this many entries. That is a little below the
/// size at which the hash table of stacks would double from 13 MB.
const MAX_TABLE_GROWTH: usize = 800_000;

/// Turns [`Event`]s, given in time order, into the segments of a recording.
///
/// Events of a process that was neither found nor forked from a known one are ignored.
pub struct Recorder {
    output: Output,
    /// The size of the segment's tables after its first flush, with what was copied into it.
    initial_table_size: Option<usize>,
    time_zero: u64,
    /// The time of the stacks that are being processed.
    now: u64,
    processes: FxHashMap<u32, Process>,
    frames: Frames,
    event_types: FxHashMap<String, EventTypeId>,
    unmapped_pids: FxHashSet<u32>,
}

impl Recorder {
    /// Begins a recording. Without `kernel`, all kernel frames of a sample become one, `[kernel]`.
    pub fn new(
        sink: impl Sink + 'static,
        origin: Origin,
        search: Search,
        kernel: Option<Kernel>,
    ) -> io::Result<Self> {
        Ok(Self {
            time_zero: origin.monotonic_time,
            now: origin.monotonic_time,
            output: Output::new(Box::new(sink), origin),
            initial_table_size: Some(0),
            processes: FxHashMap::default(),
            frames: Frames::new(Symbolizer::start(search)?, kernel),
            event_types: FxHashMap::default(),
            unmapped_pids: FxHashSet::default(),
        })
    }

    /// The current segment, for records that need no unwinding.
    #[inline]
    pub fn writer(&mut self) -> &mut SegmentBuilder {
        self.output.write_complete_chunks();
        &mut self.output.segment
    }

    /// How many bytes the sink has written.
    pub fn bytes_written(&self) -> u64 {
        self.output.bytes_written()
    }

    /// Whether the segment's tables have reached their limit.
    pub fn is_segment_full(&self) -> bool {
        let size = self.output.segment.table_size();
        self.initial_table_size.is_some_and(|initial| size >= initial + MAX_TABLE_GROWTH)
    }

    /// Ends the segment at `time`, drops its tables, and begins the next. The caller has written
    /// its own buffers. Names that are still to come go into the next segment.
    ///
    /// Every id that the caller holds is now invalid. It gets those of tasks anew, and copies
    /// stacks and waits from the result.
    pub fn next_segment(&mut self, time: u64) -> PreviousSegment {
        let mut unnamed = self.frames.symbolizer.pending_frames(&mut self.output.segment);
        unnamed.extend(self.processes.values().flat_map(|it| it.generated.unnamed_frames()));
        let mut previous = self.output.next_segment(self.relative(time), unnamed);
        self.frames.symbolizer.begin_segment(&mut previous, &mut self.output.segment);
        for process in self.processes.values_mut() {
            process.begin_segment(&mut previous, &mut self.output.segment);
        }
        self.frames.forget_ids();
        (self.event_types, self.initial_table_size) = Default::default();
        previous
    }

    /// An event's time as the recording counts it.
    #[inline]
    pub fn relative(&self, time: u64) -> Nanos {
        time.saturating_sub(self.time_zero)
    }

    /// Applies one event.
    pub fn apply(&mut self, Event { time, pid, tid, kind }: Event) {
        self.output.write_complete_chunks();
        if matches!(kind, EventKind::Sample(_) | EventKind::Fork { .. }) {
            self.advance(time);
        }
        let time = self.relative(time);
        match kind {
            EventKind::Found { parent_pid, name } => {
                self.replace(pid, Process::new(pid, parent_pid, name, time), time);
            }
            EventKind::Fork { parent_pid, parent_tid } => {
                self.fork(pid, tid, parent_pid, parent_tid, time)
            }
            EventKind::Exec(name) => self.exec(pid, name, time),
            EventKind::Named(name) => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.name_thread(tid, name, time, &mut self.output.segment);
                }
            }
            EventKind::Exit => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.end_thread(tid, time, &mut self.output.segment);
                }
            }
            EventKind::Mapped(mapping) => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.map(mapping, &mut self.output.segment);
                }
            }
            EventKind::Sample(sample) => self.sample(pid, tid, time, sample),
            EventKind::Missed { since, weight, cause } => {
                if let Some(thread) = self.thread_at(pid, tid, time) {
                    let start = self.relative(since).min(time);
                    self.output.segment.add(Gap { start, end: time, thread, cause, weight });
                }
            }
            EventKind::ExecDetails { .. }
            | EventKind::Scheduling(_)
            | EventKind::Overflow { .. }
            | EventKind::SwitchSample(..) => {}
            EventKind::Logged(event_type, values) => {
                if let Some(thread) = self.thread_at(pid, tid, time) {
                    let kind = self.event_type(&event_type);
                    self.output.segment.add(LoggedEvent { time, thread, kind, values });
                }
            }
        }
    }

    /// Advances the current time, which [`Self::stack`] uses.
    pub fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
    }

    /// Applies changes to the generated code of a known process.
    pub fn apply_code(&mut self, pid: u32, events: impl IntoIterator<Item = CodeEvent>) {
        let Some(Process { generated, .. }) = self.processes.get_mut(&pid) else { return };
        for event in events {
            generated.add(event);
            generated.advance(self.now, &mut self.frames.modules, &mut self.output.segment);
        }
    }

    /// Sets the reader of a known process's memory. Decoding its generated code shows where a
    /// function has no frame pointer of its own.
    pub fn set_memory_reader(&mut self, pid: u32, read: MemoryReader) {
        self.processes.entry(pid).and_modify(|it| it.generated.memory = Some(read));
    }

    /// Fills a buffer through the process's memory reader, and returns the number of bytes read.
    pub fn read_memory(&self, pid: u32, address: u64, bytes: &mut [u8]) -> usize {
        let memory = self.processes.get(&pid).and_then(|it| it.generated.memory.as_ref());
        memory.map_or(0, |read| read(address, bytes))
    }

    /// Adds the reader of a runtime's frames to a known process, until its next exec.
    pub fn add_unwinder(&mut self, pid: u32, unwinder: Box<dyn RuntimeUnwinder>) {
        self.processes.entry(pid).and_modify(|it| it.unwinders.push(unwinder));
    }

    /// Sets what gives the checksums of a known process's scripts.
    pub fn set_source_checksums(&mut self, pid: u32, checksums: SourceChecksums) {
        self.processes.entry(pid).and_modify(|it| it.source_checksums = Some(checksums));
    }

    /// Ends the stacks of a known process at its generated code, which keeps no frame pointers.
    pub fn distrust_frame_pointers(&mut self, pid: u32) {
        self.processes.entry(pid).and_modify(|it| it.generated.omits_frame_pointers = true);
    }

    /// The symbolization statistics of a known process's generated code. This applies all pending
    /// changes, even future ones, so call it only as the process leaves.
    pub fn finish_generated_code(&mut self, pid: u32) -> Option<JitSymbolStats> {
        let generated = &mut self.processes.get_mut(&pid)?.generated;
        generated.advance(u64::MAX, &mut self.frames.modules, &mut self.output.segment);
        Some(generated.outcome())
    }

    /// The stack in which `parent` calls a frame that is only a name.
    pub fn labelled_stack(&mut self, parent: StackId, name: &str) -> StackId {
        let frame = self.frames.label(name, &mut self.output.segment);
        self.output.segment.stack(parent, frame)
    }

    /// The stack that a thread of a known process has now.
    pub fn stack(&mut self, pid: u32, tid: u32, sample: &RawSample) -> StackId {
        self.processes.get_mut(&pid).map_or(StackId::TRUNCATED, |process| {
            self.frames.stack(sample, process, (tid, self.now), &mut self.output.segment).0
        })
    }

    /// A stack of managed frames alone, innermost first.
    pub fn managed_stack(
        &mut self,
        frames: &[Arc<crate::ManagedFrame>],
        is_whole: bool,
    ) -> StackId {
        let root = if is_whole { StackId::WHOLE } else { StackId::TRUNCATED };
        frames.iter().rfold(root, |parent, frame| {
            let frame = self.frames.managed_frame(frame, &mut self.output.segment);
            self.output.segment.stack(parent, frame)
        })
    }

    /// Names a resource after the global variable at an address of a process, if there is one.
    pub fn name_variable(&mut self, pid: u32, address: u64, resource: ResourceId) {
        if let Some(process) = self.processes.get(&pid) {
            self.frames.name_variable(&process.space, address, resource, &mut self.output.segment);
        }
    }

    /// When a thread of a known process joined the recording.
    pub fn thread_start(&self, pid: u32, tid: u32) -> Option<Nanos> {
        self.processes.get(&pid)?.thread_start(tid)
    }

    /// Lets a thread of a known process join later, unless it is in the recording already.
    pub fn delay_thread_start(&mut self, pid: u32, tid: u32, start: Nanos) {
        self.processes.entry(pid).and_modify(|it| it.delay_thread_start(tid, start));
    }

    pub(crate) fn traced_frame(
        &mut self,
        number: u32,
        function: Option<crate::TracedCode>,
    ) -> perftap_format::FrameId {
        match function {
            Some(crate::TracedCode::Function(it)) => {
                self.frames.traced(it, &mut self.output.segment)
            }
            Some(crate::TracedCode::Method(it)) => {
                self.frames.traced_method(number, it, &mut self.output.segment)
            }
            None => self.frames.label("[unknown]", &mut self.output.segment),
        }
    }

    /// The id of a known process.
    pub fn process(&mut self, pid: u32) -> Option<ProcessId> {
        Some(self.processes.get_mut(&pid)?.id(&mut self.output.segment))
    }

    /// The id of a process that the current segment has defined.
    pub fn defined_process(&self, pid: u32) -> Option<ProcessId> {
        self.processes.get(&pid)?.defined_id()
    }

    /// How many CPUs the machine had at the start.
    pub fn cpus(&self) -> usize {
        self.output.origin.cpus as usize
    }

    /// The id of a thread of a known process.
    pub fn thread(&mut self, pid: u32, tid: u32, time: u64) -> Option<ThreadId> {
        self.thread_at(pid, tid, self.relative(time))
    }

    /// The name of a known process.
    pub fn name(&self, pid: u32) -> Option<&str> {
        self.processes.get(&pid).map(Process::name)
    }

    /// The parent that a known process had when it became known.
    pub fn parent_pid(&self, pid: u32) -> Option<u32> {
        self.processes.get(&pid).map(Process::parent_pid)
    }

    /// The start of the executable mapping that holds an address.
    pub fn mapping_start(&self, pid: u32, address: u64) -> Option<u64> {
        Some(self.processes.get(&pid)?.space.find(address)?.start)
    }

    /// Whether a known process has mapped Go code.
    pub fn has_go_code(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|it| it.space.has_go_code())
    }

    /// Gives a known process another name.
    pub fn rename(&mut self, pid: u32, name: String) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.rename(name, &mut self.output.segment);
        }
    }

    /// Takes the name that a program gives to one of its threads, or with a `tid` of 0 to itself.
    /// Only the first is kept.
    pub fn set_own_name(&mut self, pid: u32, tid: u32, name: String, time: u64) {
        let time = self.relative(time);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.set_own_name(tid, name, time, &mut self.output.segment);
        }
    }

    /// The threads of a known process.
    pub fn tids(&self, pid: u32) -> Vec<u32> {
        self.processes.get(&pid).into_iter().flat_map(Process::tids).collect()
    }

    /// Whether a known process has this thread.
    pub fn has_thread(&self, pid: u32, tid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.has_thread(tid))
    }

    /// Whether the last thread of a known process has ended.
    pub fn has_ended(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.ended.is_some())
    }

    /// Records that a process has left the recording, and forgets it.
    pub fn close(&mut self, pid: u32, time: u64) {
        let time = self.relative(time);
        if let Some(process) = self.processes.remove(&pid) {
            process.close(time, &mut self.output.segment);
        }
    }

    /// The processes that, since the last call, ran in memory which no mapping accounts for.
    pub fn take_unmapped_pids(&mut self) -> FxHashSet<u32> {
        std::mem::take(&mut self.unmapped_pids)
    }

    /// Passes new frames on to be named, and writes the names that are ready. Call it often.
    pub fn poll_symbolizer(&mut self) {
        self.frames.symbolizer.poll(&mut self.output.segment);
    }

    /// Writes the buffered records, and releases files that are no longer mapped.
    pub fn flush(&mut self) -> io::Result<()> {
        self.poll_symbolizer();
        self.frames.modules.sweep();
        self.initial_table_size.get_or_insert(self.output.segment.table_size());
        self.output.flush()
    }

    /// Waits up to `timeout` for pending names. Returns whether every frame has its name.
    pub fn wait_for_names(&mut self, timeout: Duration) -> bool {
        self.frames.symbolizer.wait(timeout, &mut self.output.segment)
    }

    fn thread_at(&mut self, pid: u32, tid: u32, time: Nanos) -> Option<ThreadId> {
        Some(self.processes.get_mut(&pid)?.thread_id(tid, time, &mut self.output.segment))
    }

    fn replace(&mut self, pid: u32, process: Process, time: Nanos) {
        if let Some(old) = self.processes.insert(pid, process) {
            old.close(time, &mut self.output.segment);
        }
    }

    fn fork(&mut self, pid: u32, tid: u32, parent_pid: u32, parent_tid: u32, time: Nanos) {
        let Some(parent) = self.processes.get_mut(&parent_pid) else { return };
        let thread_name = parent.thread_name(parent_tid).to_owned();
        if pid == parent_pid {
            return parent.name_thread(tid, thread_name, time, &mut self.output.segment);
        }
        let mut child = Process::new(pid, parent_pid, parent.name().to_owned(), time);
        parent.generated.advance(self.now, &mut self.frames.modules, &mut self.output.segment);
        (child.space, child.generated) = (parent.space.clone(), parent.generated.fork());
        child.name_thread(tid, thread_name, time, &mut self.output.segment);
        self.replace(pid, child, time);
    }

    fn exec(&mut self, pid: u32, name: String, time: Nanos) {
        let Some(old) = self.processes.get(&pid) else { return };
        let mut process = Process::new(pid, old.parent_pid(), name.clone(), time);
        process.loading = true;
        process.name_thread(pid, name, time, &mut self.output.segment);
        self.replace(pid, process, time);
    }

    fn sample(&mut self, pid: u32, tid: u32, time: Nanos, mut sample: RawSample) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if process.loading {
            let stackless = sample.user.is_empty()
                && matches!(&sample.callers, Callers::Copied(copy) if copy.bytes.is_empty());
            if sample.kernel.is_empty() {
                process.loading = false;
            } else if stackless {
                (sample.user, sample.callers) = (Vec::new(), Callers::None);
            }
        }
        let (stack, has_unmapped_pc) =
            self.frames.stack(&sample, process, (tid, self.now), &mut self.output.segment);
        if has_unmapped_pc {
            self.unmapped_pids.insert(pid);
        }
        let thread = process.thread_id(tid, time, &mut self.output.segment);
        self.output.segment.sample(Sample {
            time,
            thread,
            stack,
            weight: sample.weight,
            cpu: sample.cpu,
        });
    }

    fn event_type(&mut self, event_type: &Arc<EventType>) -> EventTypeId {
        if let Some(&id) = self.event_types.get(&event_type.name) {
            return id;
        }
        let id = self.output.segment.event_type(EventType::clone(event_type));
        self.event_types.insert(event_type.name.clone(), id);
        id
    }
}
