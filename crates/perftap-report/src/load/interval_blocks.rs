//! Chooses which blocks of a large recording's intervals are read, and which are taken by their sums.

use std::io;
use std::ops::Range;

use perftap_format::index::IntervalIndex;
use perftap_format::{Interval, Nanos, RecordPlace, RecordReader, SummedWaits, contradicts_index};

use super::lanes::LaneBuilder;
use crate::model::{IndexedWaits, LoadedIntervals, Profile, WINDOWS, evenly_spaced};

/// With fewer windows than this in a time range, all of it is read.
const MIN_WINDOWS: usize = WINDOWS / 2;

/// A chart of this many blocks is drawn from their sums. Every other one is a window, which is too short
/// to see.
const MIN_BLOCKS_IN_CHART: usize = 96;

/// What an output needs of the intervals of concurrency mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalUse {
    /// Each thread's time in each state, over the time range, as finely as a chart shows it.
    Chart,
    /// Their sums by wait and process, and by thread and state, and some windows of them.
    Sums,
    /// Each one in the time range.
    InRange,
    /// Each one.
    All,
}

/// Which blocks are read. The others are taken by their sums.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct BlockChoice {
    /// By index in `sources`, ascending.
    read: Vec<usize>,
    /// The time range whose waits are summed, and the windows of it that are read.
    summed: Option<(Range<Nanos>, Vec<Range<Nanos>>)>,
}

impl BlockChoice {
    /// Whether its lanes can stand in for those of `wanted`, which was chosen for `usage`.
    pub(crate) fn covers(&self, wanted: &Self, usage: IntervalUse) -> bool {
        if usage != IntervalUse::Chart && self.summed.is_some() || wanted.summed.is_some() {
            return self == wanted;
        }
        wanted.read.iter().all(|it| self.read.binary_search(it).is_ok())
    }

    /// Whether its lanes take more memory than those of a chart.
    pub(crate) fn is_large(&self) -> bool {
        self.read.len() >= MIN_BLOCKS_IN_CHART
    }
}

/// Where a file has its intervals.
#[derive(Default)]
pub(crate) struct IntervalBlocks {
    sources: Vec<StoredIntervals>,
    /// It is asked for each record, of which there may be very many.
    has_blocks: bool,
}

enum StoredIntervals {
    Record(RecordPlace),
    Block(IntervalBlock),
}

struct IntervalBlock {
    /// The time in which its summed intervals lie.
    period: Range<Nanos>,
    is_window: bool,
    index: RecordPlace,
    chunks: Vec<RecordPlace>,
}

enum RecordToRead<'a> {
    /// With the latest time that it may tell of.
    Intervals(RecordPlace, Nanos),
    Index(&'a IntervalBlock),
}

enum DecodedRecord {
    Intervals(Vec<Interval>),
    Index(IntervalIndex),
}

impl IntervalBlock {
    fn overlaps(&self, range: &Range<Nanos>) -> bool {
        self.period.start < range.end && range.start < self.period.end
    }

    fn is_within(&self, range: &Range<Nanos>) -> bool {
        range.start <= self.period.start && self.period.end <= range.end
    }
}

impl IntervalBlocks {
    pub(super) fn add_record(&mut self, place: RecordPlace) {
        self.sources.push(StoredIntervals::Record(place));
    }

    pub(super) fn add_block(
        &mut self,
        sums: &IntervalIndex,
        index: RecordPlace,
        chunks: Vec<RecordPlace>,
    ) {
        let (period, is_window) = (sums.first..sums.last, sums.is_window);
        self.sources.push(StoredIntervals::Block(IntervalBlock {
            period,
            is_window,
            index,
            chunks,
        }));
        self.has_blocks = true;
    }

    pub(super) fn has_blocks(&self) -> bool {
        self.has_blocks
    }

    fn blocks(&self) -> impl Iterator<Item = (usize, &IntervalBlock)> + Clone {
        self.sources.iter().enumerate().filter_map(|(number, source)| match source {
            StoredIntervals::Block(block) => Some((number, block)),
            StoredIntervals::Record(_) => None,
        })
    }

    /// The blocks that must be read for a time range.
    pub(crate) fn choose(&self, range: Range<Nanos>, usage: IntervalUse) -> BlockChoice {
        let range = if usage == IntervalUse::All { 0..Nanos::MAX } else { range };
        let windows = if usage == IntervalUse::Sums { self.windows(&range) } else { Vec::new() };
        let is_read = |(number, block): &(usize, &IntervalBlock)| {
            block.overlaps(&range)
                && (windows.is_empty()
                    || !block.is_within(&range)
                    || windows.iter().any(|it| it.0 == *number))
        };
        let mut read = Vec::from_iter(self.blocks().filter(is_read).map(|it| it.0));
        if usage == IntervalUse::Chart && read.len() >= MIN_BLOCKS_IN_CHART {
            read.clear();
        }
        let windows = Vec::from_iter(windows.into_iter().map(|it| it.1));
        BlockChoice { read, summed: (!windows.is_empty()).then_some((range, windows)) }
    }

    /// Builds the lanes from the chosen blocks and the sums of the others. `summed_waits` are the kernel's.
    pub(crate) fn read(
        &self,
        profile: &Profile,
        choice: &BlockChoice,
        mut summed_waits: Vec<SummedWaits>,
    ) -> io::Result<LoadedIntervals> {
        let mut indexed =
            choice.summed.clone().map(|(range, windows)| IndexedWaits::new(range, windows));
        let mut lanes = LaneBuilder::default();
        lanes.activities = profile.schedule.waits.iter().map(|it| it.activity).collect();
        profile.threads.iter().for_each(|it| lanes.add_thread(it.start));
        let file = profile.file.as_ref().expect("only a file has blocks");
        let parts = self.parts(&choice.read, profile.duration);
        file.read_each(&parts, read, |part, decoded| match (part, decoded) {
            (_, DecodedRecord::Intervals(rows)) => lanes.add_intervals(&rows),
            (part, DecodedRecord::Index(index)) => {
                lanes.add_index(&index);
                if let (RecordToRead::Index(block), Some(indexed)) = (part, &mut indexed)
                    && block.is_within(&indexed.range)
                {
                    indexed.add(&index);
                }
            }
        })?;
        let lanes = lanes.finish(profile, &mut summed_waits);
        super::check_thread_time(profile, &lanes)?;
        Ok(LoadedIntervals { lanes, indexed, summed_waits, cpus: Default::default() })
    }

    /// Replaces a profile's lanes.
    pub(crate) fn load(&self, profile: &mut Profile, choice: &BlockChoice) -> io::Result<()> {
        let summed_waits = profile.schedule.replace_intervals(Default::default()).summed_waits;
        let intervals = self.read(profile, choice, summed_waits)?;
        profile.schedule.replace_intervals(intervals);
        Ok(())
    }

    /// Evenly spaced windows of a range, each with its index in `sources`; none if it has too few.
    fn windows(&self, range: &Range<Nanos>) -> Vec<(usize, Range<Nanos>)> {
        let is_usable =
            |it: &IntervalBlock| it.is_window && it.is_within(range) && !it.period.is_empty();
        let all = Vec::from_iter(
            self.blocks().filter(|it| is_usable(it.1)).map(|it| (it.0, it.1.period.clone())),
        );
        if all.len() < MIN_WINDOWS { Vec::new() } else { evenly_spaced(&all) }
    }

    fn parts(&self, read_blocks: &[usize], duration: Nanos) -> Vec<RecordToRead<'_>> {
        let mut parts = Vec::new();
        for (number, source) in self.sources.iter().enumerate() {
            match source {
                StoredIntervals::Record(place) => {
                    parts.push(RecordToRead::Intervals(*place, duration))
                }
                StoredIntervals::Block(block) if read_blocks.binary_search(&number).is_ok() => {
                    parts.extend(
                        block
                            .chunks
                            .iter()
                            .map(|&it| RecordToRead::Intervals(it, block.period.end)),
                    )
                }
                StoredIntervals::Block(block) => parts.push(RecordToRead::Index(block)),
            }
        }
        parts
    }
}

fn read(reader: &mut RecordReader, part: &RecordToRead) -> io::Result<DecodedRecord> {
    match *part {
        RecordToRead::Index(block) => reader.interval_index(block.index).map(DecodedRecord::Index),
        RecordToRead::Intervals(place, latest) => {
            let rows = Some(reader.intervals(place)?)
                .filter(|rows| rows.iter().all(|it| it.end <= latest));
            rows.map(DecodedRecord::Intervals).ok_or_else(contradicts_index)
        }
    }
}
