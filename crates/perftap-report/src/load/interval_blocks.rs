//! Chooses which blocks of a large recording's intervals are read, and which are taken by their sums.

use std::io;
use std::ops::Range;

use perftap_format::index::IntervalIndex;
use perftap_format::{Interval, Nanos, RecordPlace, RecordReader, contradicts_index};

use super::lanes::LaneBuilder;
use crate::model::{IndexedWaits, Profile, RecordFile, WINDOWS, evenly_spaced};

/// With fewer windows than this in a time range, all of it is read.
const MIN_WINDOWS: usize = WINDOWS / 2;

/// Where a file has its intervals.
#[derive(Default)]
pub(super) struct IntervalBlocks {
    sources: Vec<StoredIntervals>,
    /// It is asked for each record, of which there may be very many.
    has_blocks: bool,
    /// Those of the last [`load`](Self::load), by index in `sources`.
    read_blocks: Option<Vec<usize>>,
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

    /// Builds the lanes for a time range. With `may_sum`, only the blocks that the range cuts are read,
    /// and some windows.
    pub(super) fn load(
        &mut self,
        profile: &mut Profile,
        file: &RecordFile,
        range: Range<Nanos>,
        may_sum: bool,
    ) -> io::Result<()> {
        let windows = if may_sum { self.windows(&range) } else { Vec::new() };
        let is_read = |(number, block): &(usize, &IntervalBlock)| {
            block.overlaps(&range)
                && (windows.is_empty()
                    || !block.is_within(&range)
                    || windows.iter().any(|it| it.0 == *number))
        };
        let read_blocks = Vec::from_iter(self.blocks().filter(is_read).map(|it| it.0));
        let has_all = |loaded: &Vec<usize>| {
            windows.is_empty() && read_blocks.iter().all(|it| loaded.binary_search(it).is_ok())
        };
        if self.read_blocks.as_ref().is_some_and(has_all) && profile.schedule.indexed.is_none() {
            return Ok(());
        }
        let windows = Vec::from_iter(windows.into_iter().map(|it| it.1));
        let mut summed = (!windows.is_empty()).then(|| IndexedWaits::new(range.clone(), windows));
        profile.schedule.lanes = Vec::new();
        let mut lanes = LaneBuilder::default();
        lanes.activities = profile.schedule.waits.iter().map(|it| it.activity).collect();
        profile.threads.iter().for_each(|it| lanes.add_thread(it.start));
        file.read_each(&self.parts(&read_blocks, profile.duration), read, |part, decoded| match (
            part, decoded,
        ) {
            (_, DecodedRecord::Intervals(rows)) => lanes.add_intervals(&rows),
            (part, DecodedRecord::Index(index)) => {
                lanes.add_index(&index);
                if matches!(part, RecordToRead::Index(block) if block.is_within(&range)) {
                    summed.iter_mut().for_each(|it| it.add(&index));
                }
            }
        })?;
        let mut summed_waits = std::mem::take(&mut profile.schedule.summed_waits);
        profile.schedule.lanes = lanes.finish(profile, &mut summed_waits);
        (profile.schedule.summed_waits, profile.schedule.indexed) = (summed_waits, summed);
        self.read_blocks = Some(read_blocks);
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
