//! Reads a recording into a [`Profile`].

mod async_frames;
mod contents;
mod interval_blocks;
mod labels;
mod lanes;
mod locks;
mod merge;
mod schedule;
mod trace;
mod wrappers;

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, mpsc};
use std::{mem, panic, thread};

use perftap_format::calls::CallIndex;
use perftap_format::extract::Sums;
use perftap_format::{
    CallsHeader, End, Ending, IndexedReader, Joined, Nanos, OpenError, Reader, Record,
    RecordOrBlock, RecordPlace, Setup, StackId, StackNode, Task, WallClock, WallClocks,
};

pub use self::interval_blocks::IntervalUse;
pub(crate) use self::interval_blocks::{BlockChoice, IntervalBlocks};
use self::labels::LabelLoader;
use self::merge::Definitions;
use self::schedule::ScheduleLoader;
use crate::model::{
    CallCounter, Code, Contents, Heap, HeapKind, Lane, Process, Profile, RecordFile, Samples,
    Stacks, StoredMoves, Thread,
};
use crate::runtimes::HeapSource;

/// The name of the thread that stands for a whole process.
const UNKNOWN_THREAD: &str = "[unknown thread]";

/// The maximum number of records sent to the loader at once. A batch also ends with its chunk.
const BATCH: usize = 256;

impl Profile {
    /// Reads a recording, up to the point where it is truncated or damaged.
    pub fn load(input: impl Read + Send) -> Result<Self, OpenError> {
        let (mut loader, mut reader) = (Loader::new(), Reader::new(input)?);
        loader.read(&mut reader)?;
        Ok(loader.finish(reader.ending())?)
    }

    /// Like [`load`](Self::load), for `input` that reads `file` from its start. If that is a regular
    /// file, the bulk of its samples and calls is read from it again when it is needed. Also returns
    /// where its intervals are, and which of them have been read.
    pub(crate) fn load_indexed(
        file: &File,
        input: impl Read + Send,
    ) -> Result<(Self, IntervalBlocks, BlockChoice), OpenError> {
        let whole = |profile| (profile, IntervalBlocks::default(), BlockChoice::default());
        if !file.metadata()?.is_file() {
            return Self::load(input).map(whole);
        }
        let (mut loader, mut reader) =
            (Loader::new(), IndexedReader::new(Reader::new(input)?, file));
        loader.read(&mut reader)?;
        let file = Arc::new(RecordFile::new(file.try_clone()?, reader.inner().definitions()));
        let Self { file: own, samples, trace, .. } = &mut loader.profile;
        [*own, samples.file, trace.file] = [(); 3].map(|()| Some(file.clone()));
        let blocks = mem::take(&mut loader.interval_blocks);
        if !blocks.has_blocks() {
            return Ok(whole(loader.finish(reader.inner().ending())?));
        }
        // They belong to intervals that have not been read yet.
        let summed_waits = mem::take(&mut loader.schedule.schedule.summed_waits);
        let mut profile = loader.finish_without_locks(reader.inner().ending())?;
        profile.schedule.summed_waits = summed_waits;
        // Every query gets the same locks.
        let choice = blocks.choose(0..Nanos::MAX, IntervalUse::Sums);
        blocks.load(&mut profile, &choice)?;
        locks::mark_locks(&mut profile);
        Ok((profile, blocks, choice))
    }

    /// Reads several recordings, or the segments of histories, as one.
    pub fn join(mut recordings: Joined) -> Result<Self, OpenError> {
        let mut loader = Loader::new();
        loader.read(&mut recordings)?;
        // It tells of damaged files in notices.
        Ok(loader.finish(None)?)
    }

    /// Reads the records of a [`Slice`](perftap_format::extract::Slice).
    pub fn from_slice(records: Vec<Record>) -> io::Result<Self> {
        let mut loader = Loader::new();
        records.into_iter().for_each(|record| loader.add(record, None));
        // A stack's node takes at least a byte of a file.
        loader.profile.size_limits.file_size = loader.stacks.len() as u64;
        loader.finish(None)
    }

    /// Whether recordings that were made like this can be read as [`Sums`].
    pub fn can_be_summed(setup: &Setup) -> bool {
        contents::from_setup(Some(setup), &Heap::default()).0
            == Contents { samples: true, ..Contents::default() }
    }

    /// Reads the sums of many hosts.
    pub fn from_sums(sums: Sums) -> io::Result<Self> {
        let mut loader = Loader::new();
        sums.records.into_iter().for_each(|record| loader.add(record, None));
        loader.profile.samples.set_sums(sums.samples, &mut loader.leaf_stacks);
        loader.profile.size_limits.file_size = sums.whole_bytes;
        loader.profile.summed_hosts = Some(sums.hosts);
        loader.finish(None)
    }

    fn empty() -> Self {
        Self {
            origin: Default::default(),
            wall_clocks: Default::default(),
            setup: None,
            holds: Default::default(),
            agent_setup: None,
            duration: 0,
            partial: None,
            notices: vec![],
            code: Code::default(),
            processes: vec![],
            threads: vec![],
            marks: vec![],
            spans: vec![],
            pauses_and_resumes: vec![],
            counters: vec![],
            readings: vec![],
            event_types: vec![],
            events: vec![],
            stacks: Stacks::new(&[], &[], &[]),
            size_limits: Default::default(),
            samples: Samples::default(),
            file: None,
            schedule: Default::default(),
            trace: Default::default(),
            coverage: None,
            event_unit: None,
            heap: Default::default(),
            exceptions: Default::default(),
            gaps: vec![],
            cpu_times: vec![],
            summed_hosts: None,
        }
    }
}

/// The reader's overflow check on weights does not cover lost time.
fn check_thread_time(profile: &Profile, lanes: &[Lane]) -> io::Result<()> {
    let mut lifetimes = lanes.iter().map(Lane::lifetime);
    let traced = profile.duration.checked_mul(profile.trace.thread_count());
    match lifetimes
        .try_fold(0i64, |sum, lifetime| sum.checked_add_unsigned(lifetime.end - lifetime.start))
        .zip(traced.and_then(|it| i64::try_from(it).ok()))
    {
        Some(_) => Ok(()),
        None => Err(io::Error::other("damaged: its threads' time adds up to centuries")),
    }
}

/// A source of validated records.
trait Records: Send {
    fn next_entry(&mut self) -> Option<io::Result<RecordOrBlock>>;
    fn whole_bytes(&self) -> u64;
}

impl<R: Read + Send> Records for Reader<R> {
    fn next_entry(&mut self) -> Option<io::Result<RecordOrBlock>> {
        Some(self.next()?.map(|it| RecordOrBlock::Record(it, None)))
    }

    fn whole_bytes(&self) -> u64 {
        self.whole_bytes()
    }
}

impl<R: Read + Send> Records for IndexedReader<'_, R> {
    fn next_entry(&mut self) -> Option<io::Result<RecordOrBlock>> {
        self.next()
    }

    fn whole_bytes(&self) -> u64 {
        self.inner().whole_bytes()
    }
}

impl Records for Joined {
    fn next_entry(&mut self) -> Option<io::Result<RecordOrBlock>> {
        Some(self.next()?.map(|it| RecordOrBlock::Record(it, None)))
    }

    fn whole_bytes(&self) -> u64 {
        self.whole_bytes()
    }
}

struct Loader {
    labels: LabelLoader,
    wall_clocks: Vec<WallClock>,
    profile: Profile,
    code: Definitions,
    stacks: Vec<StackNode>,
    leaf_stacks: Vec<StackId>,
    end: Option<End>,
    wrappers: Option<Vec<(StackId, u8)>>,
    schedule: ScheduleLoader,
    interval_blocks: IntervalBlocks,
    /// The file's, while it covers all calls.
    call_index: Option<CallIndex>,
}

impl Loader {
    fn new() -> Self {
        Self {
            labels: LabelLoader::default(),
            wall_clocks: vec![],
            profile: Profile::empty(),
            code: Definitions::default(),
            stacks: vec![],
            leaf_stacks: vec![],
            end: None,
            wrappers: None,
            schedule: ScheduleLoader::default(),
            interval_blocks: IntervalBlocks::default(),
            call_index: None,
        }
    }

    /// Decoding and storing records take about equally long, so they run on separate threads.
    /// Storing stays on this thread, because the C library grows other threads' heaps one page at a
    /// time.
    fn read(&mut self, reader: &mut impl Records) -> io::Result<()> {
        thread::scope(|scope| {
            let (sender, batches) = mpsc::sync_channel(2);
            let decoder = thread::Builder::new().spawn_scoped(scope, || decode(reader, sender))?;
            batches.into_iter().flatten().for_each(|entry| self.add_entry(entry));
            decoder.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        })?;
        self.profile.size_limits.file_size = reader.whole_bytes();
        Ok(())
    }

    fn add_entry(&mut self, entry: RecordOrBlock) {
        let latest = match entry {
            RecordOrBlock::Record(record, place) => return self.add(record, place),
            RecordOrBlock::Samples(index, places) => {
                self.profile.samples.add_block(index, places, &mut self.leaf_stacks)
            }
            RecordOrBlock::Intervals(index, place, chunks) => {
                self.interval_blocks.add_block(&index, place, chunks);
                index.last
            }
            RecordOrBlock::Calls(header, place) => {
                self.add_calls(header, StoredMoves::InFile(place));
                header.end
            }
            RecordOrBlock::CallIndex(index) => return self.call_index = Some(index),
        };
        self.profile.duration = self.profile.duration.max(latest);
    }

    fn add_calls(&mut self, header: CallsHeader, moves: StoredMoves) {
        self.profile.trace.add(header, moves);
        self.call_index = None;
    }

    fn add(&mut self, record: Record, place: Option<RecordPlace>) {
        let leaf_stacks = &mut self.leaf_stacks;
        let (profile, schedule) = (&mut self.profile, &mut self.schedule.schedule);
        profile.duration = profile.duration.max(record.latest_time());
        match record {
            Record::Origin(origin) => profile.origin = origin,
            Record::Setup(setup) => profile.setup = Some(setup),
            Record::WallClock(clock) => self.wall_clocks.push(clock),
            Record::Labels(labels) => self.labels.add(labels, &mut profile.processes),
            Record::Module(module) => self.code.modules.push(module),
            Record::Frames(rows) => {
                self.code.frames.extend(rows.into_iter().map(|it| (it, vec![])))
            }
            Record::Stacks(rows) => self.stacks.extend(rows),
            Record::Files(rows) => self.code.files.extend(rows),
            Record::Functions(rows) => self.code.functions.extend(rows),
            Record::Names(rows) => {
                rows.into_iter()
                    .for_each(|name| self.code.frames[name.frame.index()].1 = name.calls);
            }
            Record::Process(perftap_format::Process { pid, parent_pid, name, start }) => {
                let labels = self.labels.of_new_process();
                profile.processes.push(Process { pid, parent_pid, name, start, end: None, labels });
            }
            Record::Thread(perftap_format::Thread { process, tid, name, start }) => {
                let name = if tid == 0 { UNKNOWN_THREAD.into() } else { name };
                profile.threads.push(Thread { process, tid, name, start, end: None });
                self.schedule.lanes.add_thread(start);
            }
            Record::Counter(counter) => profile.counters.push(counter),
            Record::EventType(kind) => profile.event_types.push(kind),
            Record::Samples(rows) => profile.samples.extend(&rows, leaf_stacks),
            Record::Gap(gap) => profile.gaps.push(gap),
            Record::CpuTime(time) => profile.cpu_times.push(time),
            Record::Rename(rename) => match rename.task {
                Task::Process(id) => profile.processes[id.index()].name = rename.name,
                Task::Thread(id) => profile.threads[id.index()].name = rename.name,
            },
            Record::Exit(exit) => match exit.task {
                Task::Process(id) => profile.processes[id.index()].end = Some(exit.time),
                Task::Thread(id) => profile.threads[id.index()].end = Some(exit.time),
            },
            Record::Switch(switch) => profile.pauses_and_resumes.push(switch),
            Record::Mark(mark) => profile.marks.push(mark),
            Record::Span(span) => profile.spans.push(span),
            Record::Readings(readings) => profile.readings.push(readings),
            Record::LoggedEvent(event) => profile.events.push(event),
            Record::Notice(notice) => profile.notices.push(notice.text),
            Record::Resources(rows) => {
                schedule.resources.extend(rows.into_iter().map(|it| (it, None)))
            }
            Record::ResourceName(it) => schedule.resources[it.resource.index()].1 = Some(it.name),
            Record::Waits(rows) => self.schedule.add_waits(rows),
            Record::Wakers(rows) => self.schedule.wakers.extend(rows),
            Record::Intervals(rows) => {
                place.into_iter().for_each(|it| self.interval_blocks.add_record(it));
                if !self.interval_blocks.has_blocks() {
                    self.schedule.lanes.add_intervals(&rows);
                }
            }
            Record::Transfers(it) if schedule.transfer_calls.is_empty() => {
                schedule.transfers.push(it)
            }
            Record::Transfers(_) => {}
            Record::TransferCalls(it) => {
                schedule.transfers.clear();
                schedule.transfer_calls.push(it);
            }
            Record::EstimatedTransfers(it) => schedule.estimated_transfers.push(it),
            Record::SummedWaits(it) => schedule.summed_waits.push(it),
            Record::GoroutineWaits(it) => schedule.goroutines.add(it, leaf_stacks),
            Record::CoreUse(it) => schedule.cpu_usage.push(it),
            Record::Throttling(it) => schedule.throttling.push(it),
            Record::Calls(it) => self.add_calls(it.header(), StoredMoves::InMemory(Box::new(it))),
            Record::CounterOverflows(it) => CallCounter::add(&mut profile.trace.counters, it),
            Record::Skipped(it) => profile.trace.skipped.push(it),
            Record::HeapChanges(it) => profile.heap.add(it, HeapKind::Native, leaf_stacks),
            Record::Wrappers(it) => self.wrappers.get_or_insert_default().extend(it.0),
            Record::ObjectChanges(it) => {
                profile.heap.add(it.changes, HeapKind::Managed(it.generation), leaf_stacks)
            }
            Record::Collections(it) => profile.heap.collections.push(it),
            Record::Throws(it) => profile.exceptions.add(it, leaf_stacks),
            Record::Coverage(it) => profile.coverage = Some(it),
            Record::EventUnit(it) => profile.event_unit = Some(it),
            Record::Progress(_) | Record::Segment(_) | Record::Restated(_) => {}
            Record::End(end) => self.end = Some(end),
        }
    }

    fn finish(self, ending: Option<Ending>) -> io::Result<Profile> {
        let mut profile = self.finish_without_locks(ending)?;
        check_thread_time(&profile, &profile.schedule.lanes)?;
        locks::mark_locks(&mut profile);
        Ok(profile)
    }

    fn finish_without_locks(mut self, ending: Option<Ending>) -> io::Result<Profile> {
        let mut profile = self.profile;
        profile.wall_clocks = WallClocks::new(&profile.origin, self.wall_clocks);
        (profile.holds, profile.agent_setup) =
            contents::from_setup(profile.setup.as_ref(), &profile.heap);
        trace::finish(&mut profile.trace, self.call_index, &self.stacks, &mut self.leaf_stacks)?;
        profile.holds.exceptions = !profile.exceptions.throws.is_empty();
        async_frames::rearrange(&mut self.code, &mut self.stacks);
        self.schedule.add_stacks(&mut self.code, &mut self.stacks, &mut self.leaf_stacks);
        let traced = profile.trace.leaf_stacks.indices().map(|index| self.leaf_stacks[index]);
        self.code.drop_inlined_calls(traced, &self.stacks);
        let (mut code, frame_sites) = self.code.merge();
        if let Some(wrappers) = &self.wrappers {
            wrappers::mark_wrappers(wrappers, &self.stacks, &frame_sites, &mut code);
        }
        profile.size_limits.check(&self.stacks, &frame_sites, &code)?;
        (profile.code, profile.stacks) =
            (code, Stacks::new(&self.stacks, &frame_sites, &self.leaf_stacks));

        profile.heap.finish(HeapSource::of(profile.code.modules.iter().map(|it| &*it.name)));
        if profile.holds.heap {
            wrappers::strip_allocator_frames(&mut profile);
            wrappers::infer_wrappers(&mut profile, self.wrappers.is_some());
        }
        profile.partial = match (self.end, ending) {
            (Some(End { cut_short: Some(reason), .. }), _) => Some(reason),
            (_, Some(Ending::Damaged)) => Some("the rest of the file is damaged".into()),
            (None, _) => Some("it is still being written, or was cut off".into()),
            (_, Some(Ending::Cut)) => Some("the end of the file is missing".into()),
            _ => None,
        };
        let mut said = rustc_hash::FxHashSet::default();
        profile.notices.retain(|notice| said.insert(notice.clone()));
        profile.marks.sort_by_key(|mark| mark.time);
        profile.spans.sort_by_key(|span| span.start);
        profile.pauses_and_resumes.sort_by_key(|switch| switch.time);
        profile.readings.sort_by_key(|readings| readings.time);
        profile.events.sort_by_key(|event| event.time);
        profile.schedule = self.schedule.finish(&profile);
        Ok(profile)
    }
}

/// Sends the records in batches, since each send may wake a thread.
fn decode(
    reader: &mut impl Records,
    sender: mpsc::SyncSender<Vec<RecordOrBlock>>,
) -> io::Result<()> {
    let (mut batch, mut sent_at) = (Vec::new(), 0);
    while let Some(entry) = reader.next_entry() {
        batch.push(entry?);
        if batch.len() == BATCH || sent_at != reader.whole_bytes() {
            sent_at = reader.whole_bytes();
            sender.send(mem::take(&mut batch)).map_err(io::Error::other)?;
        }
    }
    sender.send(batch).map_err(io::Error::other)
}
