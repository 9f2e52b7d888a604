//! Builds one segment: assigns ids, deduplicates definitions, and batches records into chunks.

use std::hash::Hash;
use std::mem::take;

use rustc_hash::FxHashMap;

use crate::ids::*;
use crate::record::*;

/// A chunk is complete once it holds about this much.
const CHUNK_SIZE: usize = 1 << 20;

/// Roughly what a row of a batch adds to a chunk, text aside.
const ROW_SIZE: usize = 12;

/// Collects the records of a segment. It does no I/O: its owner takes the complete chunks.
///
/// Its tables grow with the distinct definitions, and are dropped with it.
#[derive(Default)]
pub struct SegmentBuilder {
    defined: Definitions,
    pub(crate) modules: Vec<Module>,
    pub(crate) frames: Batch<Frame>,
    pub(crate) stacks: Batch<StackNode>,
    pub(crate) files: Batch<SourceFile>,
    pub(crate) functions: Batch<Function>,
    pub(crate) resources: Batch<Resource>,
    pub(crate) waits: Batch<Wait>,
    wakers: Batch<Waker>,
    /// Kept so that a frame or a resource can be copied into the next segment with its name.
    pub(crate) latest_names: FxHashMap<FrameId, Vec<Call>>,
    pub(crate) resource_names: FxHashMap<ResourceId, String>,
    /// The processes that have been defined since they were last taken, with pid and parent's pid.
    new_processes: Vec<(ProcessId, u32, u32)>,
    names: Vec<FrameName>,
    samples: Vec<Sample>,
    intervals: Vec<Interval>,
    /// The definitions that go at the start of the next chunk.
    head: Vec<Record>,
    /// The records that define nothing, which go at its end.
    tail: Vec<Record>,
    chunk_size: usize,
    complete_chunks: Vec<Vec<Record>>,
}

/// Definitions of one kind: the intern table, and those not yet in a chunk.
pub(crate) struct Batch<T> {
    pub(crate) ids: FxHashMap<T, u32>,
    unwritten: Vec<T>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), unwritten: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Batch<T> {
    /// The definition's id, and whether it is new.
    fn intern(&mut self, definition: T, count: &mut u32) -> (u32, bool) {
        if let Some(&id) = self.ids.get(&definition) {
            return (id, false);
        }
        let id = next_id(count);
        self.unwritten.push(definition.clone());
        self.ids.insert(definition, id);
        (id, true)
    }
}

fn next_id(count: &mut u32) -> u32 {
    *count += 1;
    *count - 1
}

impl SegmentBuilder {
    /// Begins a recording.
    pub fn new(origin: Origin) -> Self {
        let mut builder = Self::default();
        builder.define(Record::Origin(origin));
        builder
    }

    /// Continues a recording that has these definitions.
    pub(crate) fn resume(defined: Definitions) -> Self {
        Self { defined, ..Self::default() }
    }

    /// Says what is being sampled.
    pub fn setup(&mut self, setup: Setup) {
        self.define(Record::Setup(setup));
    }

    /// Says what the system clock reads.
    pub fn wall_clock(&mut self, clock: WallClock) {
        self.define(Record::WallClock(clock));
    }

    /// Labels a process, or all that follow.
    pub fn labels(&mut self, labels: Labels) {
        self.define(Record::Labels(labels));
    }

    /// The id, the pid and the parent's pid of each process that has been defined since the last call.
    pub fn take_new_processes(&mut self) -> Vec<(ProcessId, u32, u32)> {
        take(&mut self.new_processes)
    }

    /// Defines a module.
    pub fn module(&mut self, module: Module) -> ModuleId {
        self.modules.push(module.clone());
        self.define(Record::Module(module));
        ModuleId(next_id(&mut self.defined.modules))
    }

    /// Defines a process.
    pub fn process(&mut self, process: Process) -> ProcessId {
        let id = ProcessId(next_id(&mut self.defined.processes));
        self.new_processes.push((id, process.pid, process.parent_pid));
        self.define(Record::Process(process));
        id
    }

    /// Defines a thread.
    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        self.define(Record::Thread(thread));
        ThreadId(next_id(&mut self.defined.threads))
    }

    /// Defines a counter.
    pub fn counter(&mut self, counter: Counter) -> CounterId {
        self.define(Record::Counter(counter));
        CounterId(next_id(&mut self.defined.counters))
    }

    /// Defines a logged tracepoint.
    pub fn event_type(&mut self, event_type: EventType) -> EventTypeId {
        self.define(Record::EventType(event_type));
        EventTypeId(next_id(&mut self.defined.event_types))
    }

    /// The id of a frame, and whether it is new and so has no name yet.
    pub fn frame(&mut self, frame: Frame) -> (FrameId, bool) {
        let (id, new) = self.frames.intern(frame, &mut self.defined.frames);
        self.grow(usize::from(new) * ROW_SIZE);
        (FrameId(id), new)
    }

    /// Defines a frame without deduplication, for code that its address does not identify uniquely.
    pub fn distinct_frame(&mut self, frame: Frame) -> FrameId {
        self.frames.unwritten.push(frame);
        let id = FrameId(next_id(&mut self.defined.frames));
        self.grow(ROW_SIZE);
        id
    }

    /// The id of the stack in which `parent` calls `frame`.
    pub fn stack(&mut self, parent: StackId, frame: FrameId) -> StackId {
        let (id, new) = self.stacks.intern(StackNode { parent, frame }, &mut self.defined.stacks);
        self.grow(usize::from(new) * ROW_SIZE);
        StackId(id)
    }

    /// The id of a source file.
    pub fn file(&mut self, file: SourceFile) -> FileId {
        let size = ROW_SIZE + file.path.len();
        let (id, new) = self.files.intern(file, &mut self.defined.files);
        self.grow(usize::from(new) * size);
        FileId(id)
    }

    /// The id of a function.
    pub fn function(&mut self, function: Function) -> FunctionId {
        let size = ROW_SIZE + function.name.as_ref().map_or(0, String::len);
        let (id, new) = self.functions.intern(function, &mut self.defined.functions);
        self.grow(usize::from(new) * size);
        FunctionId(id)
    }

    /// Names a frame. A name without calls is dropped.
    pub fn name(&mut self, name: FrameName) {
        if !name.calls.is_empty() {
            let size = ROW_SIZE * name.calls.len();
            self.latest_names.insert(name.frame, name.calls.clone());
            self.names.push(name);
            self.grow(size);
        }
    }

    /// Adds a sample.
    pub fn sample(&mut self, sample: Sample) {
        self.samples.push(sample);
        self.grow(ROW_SIZE);
    }

    /// The id of a resource, and whether it is new and so has no [`ResourceName`] yet.
    pub fn resource(&mut self, resource: Resource) -> (ResourceId, bool) {
        let size = match &resource {
            Resource::Futex { .. } => 0,
            Resource::File(name)
            | Resource::Pipe(name)
            | Resource::Socket(name)
            | Resource::Other(name) => name.len(),
        };
        let (id, new) = self.resources.intern(resource, &mut self.defined.resources);
        self.grow(usize::from(new) * (ROW_SIZE + size));
        (ResourceId(id), new)
    }

    /// Names a resource.
    pub fn name_resource(&mut self, name: ResourceName) {
        self.resource_names.insert(name.resource, name.name.clone());
        self.push(Record::ResourceName(name));
    }

    /// The id of a wait.
    pub fn wait(&mut self, wait: Wait) -> WaitId {
        let size = ROW_SIZE + wait.system_call.as_ref().map_or(0, String::len);
        let (id, new) = self.waits.intern(wait, &mut self.defined.waits);
        self.grow(usize::from(new) * size);
        WaitId(id)
    }

    /// The id of a waker.
    pub fn waker(&mut self, waker: Waker) -> WakerId {
        let (id, new) = self.wakers.intern(waker, &mut self.defined.wakers);
        self.grow(usize::from(new) * ROW_SIZE);
        WakerId(id)
    }

    /// Adds an interval of a thread's time.
    pub fn interval(&mut self, interval: Interval) {
        self.intervals.push(interval);
        self.grow(ROW_SIZE);
    }

    /// Adds a record that defines nothing: a gap, a mark, the end, and so on.
    pub fn add(&mut self, record: impl Into<DataRecord>) {
        self.push(record.into().0);
    }

    /// Repeats what an earlier segment has said, for those who read this one alone.
    pub fn restate(&mut self, record: impl Into<DataRecord>) {
        self.push(Record::Restated(Box::new(record.into().0)));
    }

    /// The number of its definitions, as a measure of the memory that it and its sink take.
    pub fn table_size(&self) -> usize {
        let it = &self.defined;
        let code = [it.modules, it.frames, it.stacks - StackId::FIRST.0, it.files, it.functions];
        let rest = [it.processes, it.threads, it.counters, it.resources, it.waits, it.wakers];
        code.into_iter().chain(rest).map(|count| count as usize).sum()
    }

    /// Whether [`Self::take_chunks`] has anything to return.
    #[inline]
    pub fn has_chunks(&self) -> bool {
        !self.complete_chunks.is_empty()
    }

    /// The chunks that have been completed since the last call.
    pub fn take_chunks(&mut self) -> Vec<Vec<Record>> {
        take(&mut self.complete_chunks)
    }

    /// Completes the current chunk, unless it is empty.
    pub fn end_chunk(&mut self) {
        let mut records = take(&mut self.head);
        self.intervals.sort_by_key(|interval| interval.thread);
        let batches = [
            batch(&mut self.frames.unwritten, Record::Frames),
            batch(&mut self.stacks.unwritten, Record::Stacks),
            batch(&mut self.files.unwritten, Record::Files),
            batch(&mut self.functions.unwritten, Record::Functions),
            batch(&mut self.names, Record::Names),
            batch(&mut self.samples, Record::Samples),
            batch(&mut self.resources.unwritten, Record::Resources),
            batch(&mut self.waits.unwritten, Record::Waits),
            batch(&mut self.wakers.unwritten, Record::Wakers),
            batch(&mut self.intervals, Record::Intervals),
        ];
        records.extend(batches.into_iter().flatten());
        records.append(&mut self.tail);
        self.chunk_size = 0;
        self.complete_chunks.extend((!records.is_empty()).then_some(records));
    }

    pub(crate) fn define(&mut self, record: Record) {
        let size = record.size();
        self.head.push(record);
        self.grow(size);
    }

    fn push(&mut self, record: Record) {
        let size = record.size();
        self.tail.push(record);
        self.grow(size);
    }

    #[inline]
    fn grow(&mut self, size: usize) {
        self.chunk_size += size;
        if self.chunk_size >= CHUNK_SIZE {
            self.end_chunk();
        }
    }
}

fn batch<T>(rows: &mut Vec<T>, record: fn(Vec<T>) -> Record) -> Option<Record> {
    (!rows.is_empty()).then(|| record(take(rows)))
}

/// A record that defines nothing, as [`SegmentBuilder::add`] takes it.
pub struct DataRecord(Record);

macro_rules! data_records {
    ($($name:ident)*) => {$(
        impl From<$name> for DataRecord {
            fn from(body: $name) -> Self {
                Self(Record::$name(body))
            }
        }
    )*};
}

data_records!(Gap CpuTime Rename Exit Switch Mark Span Readings LoggedEvent Notice Progress Coverage End);
data_records!(Calls Skipped CounterOverflows HeapChanges Wrappers ObjectChanges Collections Throws);
data_records!(EventUnit SummedWaits);
data_records!(Transfers CoreUse Throttling TransferCalls GoroutineWaits EstimatedTransfers);
