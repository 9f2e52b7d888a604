//! Validates that records refer only to what was defined before them.

use crate::index::{IntervalIndex, SampleIndex};
use crate::*;

/// About 146 years. Keeping times below it lets readers add two of them without overflow.
const MAX_TIME: Nanos = 1 << 62;

/// Linux supports at most 8,192 CPUs. A limit lets readers keep a table indexed by CPU.
const MAX_CPUS: u32 = 1 << 16;

/// Checks each record against those before it.
#[derive(Default)]
pub(crate) struct Validator {
    pub(crate) defined: Definitions,
    /// The sum of all weights so far. It fits in an `i64`, so any sum that a reader computes does
    /// too.
    weights: i64,
    cpu_time: i64,
    heap_slots: u32,
    object_slots: u32,
    has_records: bool,
    /// Whether the recording is a later segment of a session.
    is_segment: bool,
}

impl Validator {
    pub(crate) fn with(defined: Definitions) -> Self {
        Self { defined, ..Self::default() }
    }

    /// Whether the record is valid. If it is, its definitions are counted.
    pub(crate) fn validate(&mut self, record: &Record) -> bool {
        let is_first = !std::mem::replace(&mut self.has_records, true);
        match record {
            Record::Segment(_) if !is_first => false,
            Record::Segment(segment) => {
                // Earlier segments may have filled any slot.
                (self.heap_slots, self.object_slots, self.is_segment) = (u32::MAX, u32::MAX, true);
                segment.start < MAX_TIME
            }
            Record::Restated(record) => self.is_segment && self.validate(record),
            _ => self.is_valid(record) && self.count(record).is_some(),
        }
    }

    /// Counts a weight that is in no record. False if the sum gets too large.
    pub(crate) fn add_weight(&mut self, weight: u64) -> bool {
        add(&mut self.weights, weight).is_some()
    }

    /// Like [`validate`](Self::validate). Its three ways to sum the samples must agree.
    pub(crate) fn validate_sample_index(&mut self, index: &SampleIndex) -> bool {
        let SampleIndex { chunks, stacks, threads } = index;
        let by_time = total(chunks.iter().flat_map(|it| it.slices.as_flattened()).copied());
        chunks.iter().all(|it| it.first <= it.last && it.last < MAX_TIME && !it.slices.is_empty())
            && stacks.iter().all(|it| it.id.0 < self.defined.stacks)
            && threads.iter().all(|it| it.id.0 < self.defined.threads && it.count > 0)
            && by_time == total(stacks.iter().map(|it| it.weight))
            && by_time == total(threads.iter().map(|it| it.weight))
            && total(stacks.iter().map(|it| it.count.into()))
                == total(threads.iter().map(|it| it.count.into()))
            && self.add_weight(by_time)
    }

    /// Like [`validate`](Self::validate). Its sums by thread and by wait must agree.
    pub(crate) fn validate_interval_index(&mut self, index: &IntervalIndex) -> bool {
        let IntervalIndex { first, last, rows, times, waits, .. } = index;
        let fits = |it: &index::ThreadTimes| {
            let before = rows.get(it.after_row as usize);
            before.is_some_and(|row| {
                row.end >= *first && row.end.saturating_add(it.length()) <= *last
            })
        };
        let is_defined = |it: &index::WaitSum| {
            it.wait.0 < self.defined.waits && it.process.0 < self.defined.processes
        };
        first <= last
            && *last < MAX_TIME
            && rows.iter().all(|it| self.is_valid_interval(it) && it.end <= *last)
            && times.is_sorted_by(|a, b| a.after_row < b.after_row)
            && times.iter().all(fits)
            && waits.iter().all(is_defined)
            && total(waits.iter().map(|it| it.time))
                == total(times.iter().flat_map(|it| &it.waiting).map(|it| it.2))
            && self.add_weight(total(
                times.iter().map(|it| it.length()).chain(rows.iter().map(|it| it.end - it.start)),
            ))
    }

    pub(crate) fn is_valid_calls_header(&self, it: &CallsHeader) -> bool {
        it.thread.0 < self.defined.threads && it.end < MAX_TIME
    }

    fn is_valid_interval(&self, it: &Interval) -> bool {
        let defined = &self.defined;
        let is_valid_state = match it.state {
            State::Running { cpu } => cpu < MAX_CPUS,
            State::Waiting { wait, waker } => {
                wait.0 < defined.waits && waker.is_none_or(|id| id.0 < defined.wakers)
            }
            State::Paused | State::Lost => true,
        };
        it.thread.0 < defined.threads && it.start <= it.end && it.end < MAX_TIME && is_valid_state
    }

    /// Whether a record refers only to what is defined. It is not counted.
    pub(crate) fn is_valid(&self, record: &Record) -> bool {
        let defined = &self.defined;
        let thread = |id: ThreadId| id.0 < defined.threads;
        let process = |id: ProcessId| id.0 < defined.processes;
        let task = |task: Task| match task {
            Task::Process(id) => process(id),
            Task::Thread(id) => thread(id),
        };
        let line = |at: Option<SourceLine>| at.is_none_or(|at| at.file.0 < defined.files);
        let call = |call: &Call| call.function.0 < defined.functions && line(call.at);
        let resource = |id: ResourceId| id.0 < defined.resources;
        let valid_time = |time: Nanos| time < MAX_TIME;
        let valid_period = |start: Nanos, end: Nanos| start <= end && valid_time(end);
        let transfers = |it: &Transfers| {
            thread(it.thread) && resource(it.resource) && valid_period(it.start, it.end)
        };
        match record {
            Record::Origin(_)
            | Record::Setup(_)
            | Record::Module(_)
            | Record::Files(_)
            | Record::Counter(_)
            | Record::EventType(_)
            | Record::Skipped(_)
            | Record::Coverage(_)
            | Record::EventUnit(_)
            | Record::Notice(_) => true,
            Record::Segment(_) | Record::Restated(_) => false,
            Record::WallClock(it) => valid_time(it.time) && it.unix_time < 1 << 63,
            Record::Labels(it) => it.process.is_none_or(process),
            Record::Frames(rows) => rows.iter().all(|frame| frame.module.0 < defined.modules),
            Record::Stacks(rows) => rows.iter().all(|node| node.frame.0 < defined.frames),
            Record::Functions(rows) => {
                rows.iter().all(|it| it.module.0 < defined.modules && line(it.source))
            }
            Record::Names(rows) => rows.iter().all(|it| {
                it.frame.0 < defined.frames && !it.calls.is_empty() && it.calls.iter().all(call)
            }),
            Record::Process(it) => valid_time(it.start),
            Record::Thread(it) => process(it.process) && valid_time(it.start),
            Record::Samples(rows) => rows
                .iter()
                .all(|it| thread(it.thread) && it.stack.0 < defined.stacks && valid_time(it.time)),
            Record::Gap(it) => thread(it.thread) && valid_period(it.start, it.end),
            Record::CpuTime(it) => {
                process(it.process) && valid_period(it.start, it.end) && it.system <= it.total
            }
            Record::Rename(it) => task(it.task),
            Record::Exit(it) => task(it.task) && valid_time(it.time),
            Record::Switch(it) => it.task.is_none_or(task) && valid_time(it.time),
            Record::Mark(it) => it.thread.is_none_or(thread) && valid_time(it.time),
            Record::Span(it) => thread(it.thread) && valid_period(it.start, it.end),
            Record::Readings(it) => {
                let reading =
                    |(id, value): &(CounterId, f64)| id.0 < defined.counters && value.is_finite();
                valid_time(it.time) && it.values.iter().all(reading)
            }
            Record::LoggedEvent(it) => {
                thread(it.thread) && it.kind.0 < defined.event_types && valid_time(it.time)
            }
            Record::Progress(it) => valid_time(it.time),
            Record::End(it) => valid_time(it.time),
            Record::Resources(rows) => rows.iter().all(|it| match it {
                Resource::Futex { process: owner, .. } => owner.is_none_or(process),
                _ => true,
            }),
            Record::Waits(rows) => rows
                .iter()
                .all(|it| it.stack.0 < defined.stacks && it.resource.is_none_or(resource)),
            Record::Wakers(rows) => rows.iter().all(|it| match *it {
                Waker::Thread { thread: id, stack } => thread(id) && stack.0 < defined.stacks,
                _ => true,
            }),
            Record::Intervals(rows) => rows.iter().all(|it| self.is_valid_interval(it)),
            Record::SummedWaits(it) => {
                let is_defined = |it: &SummedWait| {
                    it.wait.0 < defined.waits && it.waker.is_none_or(|id| id.0 < defined.wakers)
                };
                thread(it.thread)
                    && valid_period(it.start, it.end)
                    && it.waits.iter().all(is_defined)
            }
            Record::ResourceName(it) => resource(it.resource),
            Record::Transfers(it) => transfers(it),
            Record::EstimatedTransfers(it) => {
                valid_period(it.start, it.end) && it.sums.iter().all(transfers)
            }
            Record::TransferCalls(it) => {
                thread(it.thread) && resource(it.resource) && valid_time(it.end()) && it.is_valid()
            }
            Record::Calls(it) => {
                self.is_valid_calls_header(&it.header()) && it.is_valid(defined.stacks)
            }
            Record::HeapChanges(it) => valid_time(it.end()),
            Record::Wrappers(it) => it.0.iter().all(|it| it.0.0 < defined.stacks),
            Record::ObjectChanges(it) => valid_time(it.changes.end()),
            Record::Collections(all) => {
                let is_valid = |it: &Collection| {
                    let is_within = |&(start, end): &(Nanos, Nanos)| {
                        it.start <= start && start <= end && end <= it.end
                    };
                    valid_period(it.start, it.end) && it.pauses.iter().all(is_within)
                };
                process(all.process) && all.list.iter().all(is_valid)
            }
            Record::CounterOverflows(all) => {
                all.list.iter().all(|it| thread(it.0) && valid_time(it.1))
            }
            Record::Throws(all) => all
                .0
                .iter()
                .all(|it| thread(it.thread) && valid_time(it.time) && it.stack.0 < defined.stacks),
            Record::GoroutineWaits(it) => {
                let has_stacks = it.stacks.iter().all(|it| it.0.0 < defined.stacks);
                thread(it.thread) && valid_period(it.start, it.end) && has_stacks
            }
            Record::CoreUse(it) => valid_period(it.start, it.end),
            Record::Throttling(it) => valid_period(it.start, it.end),
        }
    }

    fn count(&mut self, record: &Record) -> Option<()> {
        let defined = &mut self.defined;
        let (count, added) = match record {
            Record::Module(_) => (&mut defined.modules, 1),
            Record::Frames(rows) => (&mut defined.frames, rows.len()),
            Record::Stacks(rows) => (&mut defined.stacks, rows.len()),
            Record::Files(rows) => (&mut defined.files, rows.len()),
            Record::Functions(rows) => (&mut defined.functions, rows.len()),
            Record::Process(_) => (&mut defined.processes, 1),
            Record::Thread(_) => (&mut defined.threads, 1),
            Record::Counter(_) => (&mut defined.counters, 1),
            Record::EventType(_) => (&mut defined.event_types, 1),
            Record::Resources(rows) => (&mut defined.resources, rows.len()),
            Record::Waits(rows) => (&mut defined.waits, rows.len()),
            Record::Wakers(rows) => (&mut defined.wakers, rows.len()),
            Record::Intervals(rows) => {
                return rows.iter().try_for_each(|it| add(&mut self.weights, it.end - it.start));
            }
            Record::Samples(rows) => {
                return rows.iter().try_for_each(|sample| add(&mut self.weights, sample.weight));
            }
            Record::HeapChanges(it) => {
                let (slots, bytes) = it.check(defined, self.heap_slots)?;
                self.heap_slots = slots;
                return add(&mut self.weights, bytes);
            }
            Record::ObjectChanges(it) => {
                let (slots, bytes) = it.changes.check(defined, self.object_slots)?;
                self.object_slots = slots;
                return add(&mut self.weights, bytes);
            }
            Record::Collections(all) => {
                return all.list.iter().try_for_each(|it| add(&mut self.weights, it.paused()));
            }
            Record::GoroutineWaits(it) => {
                return it.stacks.iter().try_for_each(|it| add(&mut self.weights, it.1));
            }
            Record::SummedWaits(it) => {
                return it.waits.iter().try_for_each(|it| add(&mut self.weights, it.time));
            }
            Record::Gap(gap) => return add(&mut self.weights, gap.weight),
            Record::CpuTime(cpu) => return add(&mut self.cpu_time, cpu.total),
            _ => return Some(()),
        };
        *count = count.checked_add(added as u32)?;
        Some(())
    }
}

fn add(sum: &mut i64, value: u64) -> Option<()> {
    *sum = sum.checked_add_unsigned(value)?;
    Some(())
}

fn total(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}
