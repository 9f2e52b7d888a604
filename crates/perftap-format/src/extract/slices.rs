//! Cuts a session into slices of a few seconds while it is being recorded.
//!
//! A slice ends at a place in the stream of records, not at a time. So each record is in exactly one,
//! however late it was written, and a later reader of the same segment can go on from any.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;

use super::copier::{Copier, Source};
use super::live_heap::LiveHeap;
use super::tables::Tables;
use crate::*;

/// How long a slice waits for the names of its last frames.
const NAME_DELAY: Nanos = 2_000_000_000;

/// A slice ends early once its heap changes take this many bytes.
const MAX_HEAP_CHANGES: usize = 32 << 20;

/// A part of a session as a recording of its own. It has the samples, gaps, waits and allocations.
pub struct Slice {
    /// They are valid, and have the session's times. A block that was alive before the slice is
    /// allocated at time zero.
    pub records: Vec<Record>,
    /// What it covers. It begins after time zero.
    pub period: Range<Nanos>,
    /// How many records of its segment are in it, or came before it.
    pub position: u64,
}

/// Takes the records of segments as they are stored, and yields their slices.
#[derive(Default)]
pub struct Slicer {
    length: Nanos,
    tables: Tables,
    heap: LiveHeap,
    /// The records of the slice that has not ended yet.
    open: Vec<Record>,
    /// The size of their heap changes.
    open_size: usize,
    /// The slices that wait for names. Their records still have the segment's ids.
    closed: VecDeque<Slice>,
    /// Where the last slice has ended, and the latest time so far.
    start: Nanos,
    now: Nanos,
    position: u64,
    skipped: u64,
    /// When the last segment ended, if it said so.
    end: Option<Nanos>,
}

impl Slicer {
    /// Its slices are this long on average.
    pub fn new(length: Nanos) -> Self {
        Self { length: length.max(1), ..Self::default() }
    }

    /// Leaves out the slices up to this [`Slice::position`] of the segment that comes next.
    pub fn skip(&mut self, position: u64) {
        self.skipped = position;
    }

    /// Whether a record can change a slice. Leaving the others out changes only the positions.
    pub fn needs(record: &Record) -> bool {
        !matches!(
            record,
            Record::Calls(_)
                | Record::TransferCalls(_)
                | Record::LoggedEvent(_)
                | Record::Throws(_)
                | Record::CounterOverflows(_)
        )
    }

    /// Whether a record has cost, and defines nothing that later ones need.
    pub fn is_event(record: &Record) -> bool {
        use Record::*;
        matches!(
            record,
            Samples(_)
                | Gap(_)
                | CpuTime(_)
                | Intervals(_)
                | SummedWaits(_)
                | HeapChanges(_)
                | ObjectChanges(_)
        )
    }

    /// Takes a chunk whose events were dropped. It also returns the time that the chunk covers.
    pub fn add_without_events(&mut self, records: Vec<Record>) -> (Vec<Slice>, Nanos) {
        let (mut slices, start) = (self.flush(), self.now);
        // Which blocks were freed meanwhile is unknown.
        self.heap = LiveHeap::default();
        slices.extend(records.into_iter().flat_map(|it| self.add(it)));
        self.start = self.now;
        (slices, self.now.saturating_sub(start))
    }

    /// Takes the next valid record.
    pub fn add(&mut self, record: Record) -> Vec<Slice> {
        if self.position == 0 {
            self.begin_segment(&record);
        }
        self.position += 1;
        let mut is_due = false;
        match self.tables.add(record) {
            Some(Record::Progress(Progress { time })) => {
                self.now = self.now.max(time);
                is_due = time / self.length > self.start / self.length
                    || self.open_size > MAX_HEAP_CHANGES;
            }
            Some(Record::End(End { time, .. })) => {
                (self.now, self.end) = (self.now.max(time), Some(time))
            }
            Some(record) if Self::is_event(&record) || matches!(record, Record::Exit(_)) => {
                self.now = self.now.max(record.latest_time());
                if let Record::HeapChanges(changes) = &record {
                    self.open_size += changes.size();
                }
                match self.closed.back_mut().filter(|_| self.open.is_empty()) {
                    // It follows the samples that it accounts for. A slice without samples is not sent.
                    Some(last) if matches!(record, Record::CpuTime(_)) => {
                        last.records.push(record);
                        last.position = self.position;
                    }
                    _ => self.open.push(record),
                }
            }
            _ => {}
        }
        if self.position <= self.skipped {
            self.heap.apply(&take(&mut self.open));
            (self.start, self.open_size) = (self.now, 0);
        } else if is_due {
            self.close();
        }
        self.take_until(self.now.saturating_sub(NAME_DELAY))
    }

    /// Yields all that it holds, as when a session has gone quiet.
    pub fn flush(&mut self) -> Vec<Slice> {
        if !self.open.is_empty() {
            self.close();
        }
        self.take_until(Nanos::MAX)
    }

    /// Yields the last slices of a segment. The next record is another segment's first.
    pub fn end_segment(&mut self) -> Vec<Slice> {
        let slices = self.flush();
        self.heap.end_segment(&take(&mut self.tables));
        (self.position, self.skipped) = (0, 0);
        slices
    }

    fn begin_segment(&mut self, first: &Record) {
        let start = if let Record::Segment(it) = first { Some(it.start) } else { None };
        // The frees in a missing segment are unknown.
        if take(&mut self.end).is_none_or(|end| start != Some(end)) {
            self.heap = LiveHeap::default();
        }
        (self.start, self.now) = (start.unwrap_or(0), start.unwrap_or(0));
    }

    fn close(&mut self) {
        // A pause before it is not a part of it.
        let first = self.open.first().map_or(self.now, Record::latest_time);
        let start = self.start.max(first.saturating_sub(self.length)).max(1);
        let (records, period) = (take(&mut self.open), start..self.now.max(start));
        self.closed.push_back(Slice { records, period, position: self.position });
        (self.start, self.open_size) = (self.now, 0);
    }

    fn take_until(&mut self, time: Nanos) -> Vec<Slice> {
        let mut slices = Vec::new();
        while let Some(slice) = self.closed.pop_front_if(|it| it.period.end <= time) {
            slices.push(self.extract(slice));
        }
        slices
    }

    fn extract(&mut self, Slice { records, period, position }: Slice) -> Slice {
        let (tables, mut to) = (&self.tables, Copier::default());
        let mut from = Source::new(tables);
        to.builder.define(Record::Origin(tables.origin.clone()));
        tables.setup.iter().for_each(|it| to.builder.setup(it.clone()));
        tables.clocks.iter().for_each(|it| to.builder.wall_clock(*it));
        tables.event_unit.iter().for_each(|it| to.builder.add(*it));
        tables.notices.iter().for_each(|it| to.builder.add(Notice { text: it.clone() }));
        self.heap.copy(&records, period.start, &mut from, &mut to);
        self.heap.apply(&records);
        records.into_iter().for_each(|it| copy(it, &mut from, &mut to));
        to.builder.add(End { time: period.end, cut_short: None });
        Slice { records: to.into_records(), period, position }
    }
}

fn copy(record: Record, from: &mut Source, to: &mut Copier) {
    match record {
        Record::Samples(rows) => rows.into_iter().for_each(|it| {
            let (thread, stack) = (from.thread(it.thread, to), from.stack(it.stack, to));
            to.builder.sample(Sample { thread, stack, ..it });
        }),
        Record::Gap(it) => {
            let thread = from.thread(it.thread, to);
            to.builder.add(Gap { thread, ..it });
        }
        Record::CpuTime(it) => {
            let process = from.process(it.process, to);
            to.builder.add(CpuTime { process, ..it });
        }
        Record::Exit(Exit { time, task }) => {
            from.copied_task(task).into_iter().for_each(|task| to.builder.add(Exit { time, task }))
        }
        Record::Intervals(rows) => rows.into_iter().for_each(|mut it| {
            it.thread = from.thread(it.thread, to);
            if let State::Waiting { wait, .. } = it.state {
                it.state = State::Waiting { wait: from.wait(wait, to), waker: None };
            }
            to.builder.interval(it);
        }),
        Record::SummedWaits(mut sums) => {
            sums.thread = from.thread(sums.thread, to);
            sums.waits
                .iter_mut()
                .for_each(|it| (it.wait, it.waker) = (from.wait(it.wait, to), None));
            to.builder.add(sums);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_without_its_events_is_a_hole_between_valid_slices() {
        let mut segment = SegmentBuilder::new(Origin::default());
        let process =
            segment.process(Process { pid: 1, parent_pid: 0, name: "a".into(), start: 0 });
        let threads = [1, 2, 2].map(|tid| Thread { process, tid, name: "a".into(), start: 0 });
        let mut thread = ThreadId(0);
        for (definition, time) in threads.into_iter().zip([10, 20, 30]) {
            // The last chunk refers to a thread that the one before defines.
            if time < 30 {
                thread = segment.thread(definition);
            }
            segment.sample(Sample { time, thread, stack: StackId::TRUNCATED, weight: 5, cpu: 0 });
            segment.add(Progress { time });
            segment.end_chunk();
        }
        let [first, mut second, third] = segment.take_chunks().try_into().unwrap();
        let mut slicer = Slicer::new(1000);
        first.into_iter().for_each(|it| assert!(slicer.add(it).is_empty()));
        second.retain(|it| !Slicer::is_event(it));
        let (mut slices, dropped) = slicer.add_without_events(second);
        slices.extend(third.into_iter().flat_map(|it| slicer.add(it)));
        slices.extend(slicer.flush());
        let periods = Vec::from_iter(slices.iter().map(|it| it.period.clone()));
        assert_eq!((periods, dropped), (vec![1..10, 20..30], 10));
    }
}
