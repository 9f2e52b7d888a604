//! Writes a recording: assigns ids, deduplicates definitions, and batches records into chunks.

use std::hash::Hash;
use std::io::{self, Write};
use std::mem::take;

use rustc_hash::FxHashMap;

use crate::chunk::ChunkEncoder;
use crate::*;

/// A chunk is written, without waiting for a flush, once it holds about this much.
const CHUNK_SIZE: usize = 1 << 20;

/// Roughly what a row of a batch adds to a chunk, text aside.
const ROW_SIZE: usize = 12;

/// At this many stacks the writer clears its intern table and defines them again, so its memory
/// stays bounded.
const MAX_INTERNED_STACKS: usize = 900_000;

/// The same for waits and for wakers.
const MAX_INTERNED_WAITS: usize = 200_000;

/// Writes a recording. Nothing reaches the output until a chunk fills or [`flush`](Self::flush) is
/// called.
///
/// After a failed write it writes nothing more, so that the output stays a readable prefix. The
/// failure is returned by `flush`.
pub struct Writer<W> {
    output: W,
    encoder: ChunkEncoder,
    bytes_written: u64,
    failure: Option<io::Error>,
    defined: Definitions,
    frames: Batch<Frame>,
    stacks: Batch<StackNode>,
    files: Batch<SourceFile>,
    functions: Batch<Function>,
    names: Vec<FrameName>,
    samples: Vec<Sample>,
    resources: Batch<Resource>,
    waits: Batch<Wait>,
    wakers: Batch<Waker>,
    intervals: Vec<Interval>,
    /// Encoded definitions, which go at the start of the next chunk.
    head: Vec<u8>,
    /// Encoded records that define nothing, which go at its end.
    tail: Vec<u8>,
    batched_size: usize,
}

/// Definitions of one kind: the intern table, and those not yet written.
struct Batch<T> {
    ids: FxHashMap<T, u32>,
    unwritten: Vec<T>,
}

impl<T: Clone + Eq + Hash> Batch<T> {
    fn new() -> Self {
        Self { ids: FxHashMap::default(), unwritten: Vec::new() }
    }

    fn clear_at(&mut self, limit: usize) {
        if self.ids.len() >= limit {
            self.ids.clear();
        }
    }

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

impl<W: Write> Writer<W> {
    /// Begins a recording, and writes its header at once.
    pub fn new(mut output: W, origin: Origin) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        output.write_all(&header)?;
        let mut writer = Self::resume(output, Definitions::default())?;
        writer.bytes_written = header.len() as u64;
        writer.define(Record::Origin(origin));
        Ok(writer)
    }

    /// Appends after the last complete chunk of a recording that has these definitions.
    pub fn resume(output: W, defined: Definitions) -> io::Result<Self> {
        Ok(Self {
            output,
            encoder: ChunkEncoder::new()?,
            bytes_written: 0,
            failure: None,
            defined,
            frames: Batch::new(),
            stacks: Batch::new(),
            files: Batch::new(),
            functions: Batch::new(),
            names: Vec::new(),
            samples: Vec::new(),
            resources: Batch::new(),
            waits: Batch::new(),
            wakers: Batch::new(),
            intervals: Vec::new(),
            head: Vec::new(),
            tail: Vec::new(),
            batched_size: 0,
        })
    }

    /// Says what is being sampled.
    pub fn setup(&mut self, setup: Setup) {
        self.define(Record::Setup(setup));
    }

    /// Defines a module.
    pub fn module(&mut self, module: Module) -> ModuleId {
        self.define(Record::Module(module));
        ModuleId(next_id(&mut self.defined.modules))
    }

    /// Defines a process.
    pub fn process(&mut self, process: Process) -> ProcessId {
        self.define(Record::Process(process));
        ProcessId(next_id(&mut self.defined.processes))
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
        self.stacks.clear_at(MAX_INTERNED_STACKS);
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

    /// The id of a wait.
    pub fn wait(&mut self, wait: Wait) -> WaitId {
        self.waits.clear_at(MAX_INTERNED_WAITS);
        let size = ROW_SIZE + wait.system_call.as_ref().map_or(0, String::len);
        let (id, new) = self.waits.intern(wait, &mut self.defined.waits);
        self.grow(usize::from(new) * size);
        WaitId(id)
    }

    /// The id of a waker.
    pub fn waker(&mut self, waker: Waker) -> WakerId {
        self.wakers.clear_at(MAX_INTERNED_WAITS);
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
    pub fn add(&mut self, record: impl Into<Plain>) {
        wire::encode(&record.into().0, StackId::FIRST, &mut self.tail);
        self.grow(0);
    }

    /// Writes everything so far as a chunk.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_chunk();
        match &self.failure {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => self.output.flush(),
        }
    }

    /// How many bytes this writer has written.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// Flushes, and returns the output.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.output)
    }

    fn define(&mut self, record: Record) {
        wire::encode(&record, StackId::FIRST, &mut self.head);
        self.grow(0);
    }

    fn grow(&mut self, size: usize) {
        self.batched_size += size;
        if self.batched_size + self.head.len() + self.tail.len() >= CHUNK_SIZE {
            self.write_chunk();
        }
    }

    fn write_chunk(&mut self) {
        let first_stack = StackId(self.defined.stacks - self.stacks.unwritten.len() as u32);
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
        for record in batches.iter().flatten() {
            wire::encode(record, first_stack, &mut records);
        }
        // Only traced calls arrive at such a rate, and the traced threads block while we compress.
        let is_fast = self.tail.len() > CHUNK_SIZE / 4;
        records.append(&mut self.tail);
        self.batched_size = 0;
        if !records.is_empty() && self.failure.is_none() {
            self.failure = self.store(&records, is_fast).err();
        }
    }

    fn store(&mut self, records: &[u8], is_fast: bool) -> io::Result<()> {
        let chunk = self.encoder.pack(records, is_fast)?;
        self.output.write_all(&chunk)?;
        self.bytes_written += chunk.len() as u64;
        Ok(())
    }
}

fn batch<T>(rows: &mut Vec<T>, record: fn(Vec<T>) -> Record) -> Option<Record> {
    (!rows.is_empty()).then(|| record(take(rows)))
}

/// A record that defines nothing, as [`Writer::add`] takes it.
pub struct Plain(Record);

macro_rules! plain {
    ($($name:ident)*) => {$(
        impl From<$name> for Plain {
            fn from(body: $name) -> Self {
                Self(Record::$name(body))
            }
        }
    )*};
}

plain!(Gap CpuTime Rename Exit Switch Mark Span Readings LoggedEvent Notice Progress Coverage End);
plain!(Calls Skipped HeapChanges Wrappers ObjectChanges Collections);
plain!(EventUnit);
plain!(ResourceName Transfers CoreUse Throttling TransferCalls);
