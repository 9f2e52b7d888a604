//! One thread's timeline as contiguous intervals, stored compactly with an index: there may be tens
//! of millions.

use std::ops::Range;

use perftap_format::calls::share_within;
use perftap_format::{Nanos, WakerId};

use super::{Interval, ThreadActivity, Times};

const BLOCK: usize = u128::BITS as usize;

/// Sentinel for an entry's `end` when its offset from the start of the block does not fit in 32
/// bits.
const END_OVERFLOW: u32 = u32::MAX;

/// An interval as it is stored.
#[derive(Clone, Copy)]
struct PackedInterval {
    /// Relative to the start of its block.
    end: u32,
    /// Four bits of activity, one for `began_earlier`, and the detail.
    code: u32,
}

impl PackedInterval {
    #[inline]
    fn activity(self) -> ThreadActivity {
        ThreadActivity::ALL[(self.code & 15) as usize]
    }

    #[inline]
    fn interval(self, start: Nanos, end: Nanos, waker: Option<WakerId>) -> Interval {
        let (began_earlier, detail) = (self.code & 16 != 0, self.code >> 5);
        Interval { start, end, activity: self.activity(), waker, began_earlier, detail }
    }
}

/// `BLOCK` consecutive intervals. Each block is allocated separately, so a lane grows without
/// copying.
struct Block {
    start: Nanos,
    entries: Vec<PackedInterval>,
    /// The absolute end times of the trailing entries whose `end` is [`END_OVERFLOW`].
    overflow_ends: Vec<Nanos>,
    times_before: Times,
    wakers_before: usize,
    /// A bit for each interval that has a waker.
    woken: u128,
}

impl Block {
    #[inline]
    fn end_of(&self, row: usize) -> Nanos {
        match self.entries[row].end {
            END_OVERFLOW => self.overflow_ends[row + self.overflow_ends.len() - self.entries.len()],
            end => self.start + u64::from(end),
        }
    }

    #[inline]
    fn start_of(&self, row: usize) -> Nanos {
        row.checked_sub(1).map_or(self.start, |before| self.end_of(before))
    }

    /// How many of the lane's wakers come before a row's.
    #[inline]
    fn rank(&self, row: usize) -> usize {
        self.wakers_before + (self.woken & ((1 << row) - 1)).count_ones() as usize
    }

    /// The number of its intervals that have ended by `time`, which must not be before its start.
    fn ended_by(&self, time: Nanos) -> usize {
        let near = &self.entries[..self.entries.len() - self.overflow_ends.len()];
        near.partition_point(|it| self.start + u64::from(it.end) <= time)
            + self.overflow_ends.partition_point(|&end| end <= time)
    }
}

/// A thread's intervals. None is empty, and each starts where the one before ends.
#[derive(Default)]
pub struct Lane {
    blocks: Vec<Block>,
    wakers: Vec<WakerId>,
    lifetime: Range<Nanos>,
    times: Times,
    /// The period of each [summed](Interval::summed) interval, and the times of all up to its end.
    summed: Vec<(Range<Nanos>, Times, SummedBy)>,
}

/// Why only the sums of some intervals are known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SummedBy {
    /// They were not read.
    Index,
    /// They were not recorded.
    Kernel,
}

impl Lane {
    #[inline(always)]
    pub(crate) fn push(&mut self, interval: Interval) {
        if self.blocks.last().is_none_or(|block| block.entries.len() == BLOCK) {
            self.add_block(interval.start);
        }
        let Some(block) = self.blocks.last_mut() else { return };
        if let Some(waker) = interval.waker {
            block.woken |= 1 << block.entries.len();
            self.wakers.push(waker);
        }
        let end = u32::try_from(interval.end - block.start).unwrap_or(END_OVERFLOW);
        if end == END_OVERFLOW {
            block.overflow_ends.push(interval.end);
        }
        let flags = interval.activity as u32 | u32::from(interval.began_earlier) << 4;
        block.entries.push(PackedInterval { end, code: flags | interval.detail << 5 });
        self.lifetime.end = interval.end;
        self.times[interval.activity] += interval.length();
    }

    /// Adds intervals of which only the times are known.
    pub(crate) fn push_summed(&mut self, start: Nanos, times: Times, last_cpu: Option<u16>) {
        let (end, before) = (start + times.total(), self.summed.last().map(|it| it.1));
        if start < end {
            self.push(Interval::summed(start, end, last_cpu));
            self.summed.push((
                start..end,
                before.into_iter().chain([times]).sum(),
                SummedBy::Index,
            ));
        }
    }

    /// Gives a pause the times that the kernel has summed for it, for each that `times_of` has some.
    pub(crate) fn fill_pauses(
        &mut self,
        starts: impl Iterator<Item = Nanos>,
        mut times_of: impl FnMut(Range<Nanos>) -> Option<Times>,
    ) {
        let mut before = Times::default();
        self.summed
            .iter_mut()
            .for_each(|it| it.1 = it.1.since(std::mem::replace(&mut before, it.1)));
        for start in starts {
            let pause =
                self.at(start).filter(|it| it.activity == ThreadActivity::Paused && it.is_hole());
            if let Some((it, times)) = pause.and_then(|it| Some((it, times_of(it.start..it.end)?)))
            {
                let index = self.ended_by(start);
                self.blocks[index / BLOCK].entries[index % BLOCK].code |=
                    Interval::summed(0, 0, None).detail << 5;
                self.summed.push((it.start..it.end, times, SummedBy::Kernel));
            }
        }
        self.summed.sort_by_key(|it| it.0.start);
        self.summed.iter_mut().fold(Times::default(), |before, it| {
            it.1 = [before, it.1].into_iter().sum();
            it.1
        });
    }

    /// The time that summed intervals take in a period.
    pub(crate) fn summed_time(&self, period: &Range<Nanos>, by: SummedBy) -> Nanos {
        let summed = self.summed.iter().filter(|it| it.2 == by);
        summed.map(|it| it.0.end.min(period.end).saturating_sub(it.0.start.max(period.start))).sum()
    }

    /// The longest stretch in a period whose intervals were taken by the sums in the file's index.
    pub fn longest_unread(&self, period: &Range<Nanos>) -> Option<Nanos> {
        let first = self.summed.partition_point(|it| it.0.end <= period.start);
        let within = self.summed[first..].iter().take_while(|it| it.0.start < period.end);
        within.filter(|it| it.2 == SummedBy::Index).map(|it| it.0.end - it.0.start).max()
    }

    /// Corrects the times until a moment, in which summed intervals count as paused. Within one, each
    /// activity is spread evenly.
    fn with_summed(&self, mut times: Times, time: Nanos) -> Times {
        let ended = self.summed.partition_point(|it| it.0.end <= time);
        let before = ended.checked_sub(1).map_or(Times::default(), |it| self.summed[it].1);
        let cut = self.summed.get(ended).filter(|it| it.0.start < time);
        times[ThreadActivity::Paused] -= before.total() + cut.map_or(0, |it| time - it.0.start);
        for activity in ThreadActivity::ALL {
            let part = |(period, until_end, _): &(Range<Nanos>, Times, _)| {
                share_within(0..time, period.clone(), until_end[activity] - before[activity])
            };
            times[activity] += before[activity] + cut.map_or(0, part);
        }
        times
    }

    #[cold]
    fn add_block(&mut self, start: Nanos) {
        // In a program with many threads, most never fill a block.
        let is_first = self.blocks.is_empty();
        if is_first {
            self.lifetime.start = start;
            self.blocks.reserve_exact(1);
        }
        self.blocks.push(Block {
            start,
            entries: Vec::with_capacity(if is_first { 0 } else { BLOCK }),
            overflow_ends: Vec::new(),
            times_before: self.times,
            wakers_before: self.wakers.len(),
            woken: 0,
        });
    }

    /// The time that it covers; empty for a thread without intervals.
    #[inline]
    pub fn lifetime(&self) -> Range<Nanos> {
        self.lifetime.clone()
    }

    /// The interval with an index that [`indices`](Self::indices) gave.
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Interval {
        let (block, row) = (&self.blocks[index / BLOCK], index % BLOCK);
        let is_woken = block.woken >> row & 1 == 1;
        let waker = if is_woken { self.wakers.get(block.rank(row)).copied() } else { None };
        block.entries[row].interval(block.start_of(row), block.end_of(row), waker)
    }

    /// How many intervals have ended by a given time.
    fn ended_by(&self, time: Nanos) -> usize {
        let last = self.blocks.partition_point(|block| block.start <= time).checked_sub(1);
        last.map_or(0, |last| last * BLOCK + self.blocks[last].ended_by(time))
    }

    /// The indices of the intervals that overlap a period.
    pub(crate) fn indices(&self, period: &Range<Nanos>) -> Range<usize> {
        if period.is_empty() || period.end <= self.lifetime.start || self.lifetime.is_empty() {
            return 0..0;
        }
        self.ended_by(period.start)..self.ended_by(period.end.min(self.lifetime.end) - 1) + 1
    }

    /// The intervals that overlap a period, unclipped. Found and counted by binary search.
    #[inline]
    pub fn intervals(
        &self,
        period: &Range<Nanos>,
    ) -> impl ExactSizeIterator<Item = Interval> + DoubleEndedIterator + use<'_> {
        let indices = self.indices(period);
        Intervals { lane: self, indices, entries: &[], base: 0, start: 0, rank: 0, woken: 0 }
    }

    /// The interval that contains `time`.
    pub fn at(&self, time: Nanos) -> Option<Interval> {
        self.lifetime.contains(&time).then(|| self.get(self.ended_by(time)))
    }

    /// The time of each activity in a period.
    pub fn times(&self, period: &Range<Nanos>) -> Times {
        self.slices(&[period.start, period.end.max(period.start)]).sum()
    }

    /// The time in each activity between consecutive pairs of ascending timestamps. The cost is
    /// proportional to the number of timestamps, not of intervals.
    pub fn slices(&self, timestamps: &[Nanos]) -> impl Iterator<Item = Times> {
        // The interval that has been reached, its start, and the times before it.
        let (mut number, mut row, mut start, mut before) =
            (0, 0, self.lifetime.start, Times::default());
        let mut as_stored = move |time: Nanos| {
            if time >= self.lifetime.end {
                return self.times;
            } else if time <= self.lifetime.start {
                return Times::default();
            }
            let has_begun = |block: &Block| block.start <= time;
            if self.blocks.get(number + 1).is_some_and(has_begun) {
                number += match self.blocks.get(number + 2).is_some_and(has_begun) {
                    true => self.blocks[number + 1..].partition_point(has_begun),
                    false => 1,
                };
                let block = &self.blocks[number];
                (row, start, before) = (0, block.start, block.times_before);
            }
            let block = &self.blocks[number];
            while let end = block.end_of(row)
                && end <= time
            {
                before[block.entries[row].activity()] += end - start;
                (row, start) = (row + 1, end);
            }
            let mut times = before;
            times[block.entries[row].activity()] += time - start;
            times
        };
        let mut until = move |time| match self.summed.is_empty() {
            true => as_stored(time),
            false => self.with_summed(as_stored(time), time),
        };
        let mut previous = timestamps.first().map(|&time| until(time)).unwrap_or_default();
        timestamps.iter().skip(1).map(move |&time| {
            let times = until(time);
            times.since(std::mem::replace(&mut previous, times))
        })
    }
}

/// Iterates through a block sequentially, without a lookup per interval. Every sum over waits uses
/// this.
struct Intervals<'a> {
    lane: &'a Lane,
    indices: Range<usize>,
    /// The remaining entries of the block, and the time that their ends are relative to.
    entries: &'a [PackedInterval],
    base: Nanos,
    /// For the next interval: its start, the number of wakers before it, and the block's `woken`
    /// bits shifted to start at it.
    start: Nanos,
    rank: usize,
    woken: u128,
}

impl Iterator for Intervals<'_> {
    type Item = Interval;

    #[inline(always)]
    fn next(&mut self) -> Option<Interval> {
        let index = self.indices.next()?;
        let locate = || (&self.lane.blocks[index / BLOCK], index % BLOCK);
        if self.entries.is_empty() {
            let (block, row) = locate();
            (self.entries, self.base) = (&block.entries[row..], block.start);
            (self.start, self.rank) = (block.start_of(row), block.rank(row));
            self.woken = block.woken >> row;
        }
        let entry = *self.entries.split_off_first()?;
        let end = match entry.end {
            END_OVERFLOW => locate().0.end_of(locate().1),
            end => self.base + u64::from(end),
        };
        let is_woken = self.woken & 1 == 1;
        let waker = if is_woken { self.lane.wakers.get(self.rank).copied() } else { None };
        (self.rank, self.woken) = (self.rank + usize::from(is_woken), self.woken >> 1);
        Some(entry.interval(std::mem::replace(&mut self.start, end), end, waker))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl DoubleEndedIterator for Intervals<'_> {
    fn next_back(&mut self) -> Option<Interval> {
        self.indices.next_back().map(|index| self.lane.get(index))
    }
}

impl ExactSizeIterator for Intervals<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_of_any_length_come_back_as_they_went_in() {
        let mut random = fastrand::Rng::with_seed(1);
        for longest in [10, 1 << 26, 1 << 33] {
            let (mut lane, mut all, mut start) = (Lane::default(), Vec::new(), 5);
            for detail in 0..BLOCK as u32 * 4 {
                let length = if detail == 0 && longest > 1 << 32 {
                    END_OVERFLOW.into()
                } else {
                    random.u64(1..longest)
                };
                let (end, activity) = (start + length, ThreadActivity::ALL[random.usize(..9)]);
                let (waker, began_earlier) =
                    (random.bool().then_some(WakerId(detail)), random.bool());
                all.push(Interval { start, end, activity, waker, began_earlier, detail });
                lane.push(all[detail as usize]);
                start = end;
            }
            let mut moment =
                || (all[random.usize(..all.len())].end + random.u64(..3)).saturating_sub(1);
            let periods = (0..200).map(|_| moment()..moment());
            for period in periods.chain([0..5, 0..6, 0..start, start..start + 1, 0..Nanos::MAX]) {
                let overlaps = |it: &&Interval| it.start.max(period.start) < it.end.min(period.end);
                let wanted: Vec<_> = all.iter().filter(overlaps).copied().collect();
                assert_eq!(lane.intervals(&period).collect::<Vec<_>>(), wanted);
                assert!(lane.intervals(&period).rev().eq(wanted.iter().rev().copied()));
                let holds = |it: &&Interval| (it.start..it.end).contains(&period.start);
                assert_eq!(lane.at(period.start), all.iter().find(holds).copied());
                let mut times = Times::default();
                wanted.iter().for_each(|it| times[it.activity] += it.clipped(&period).length());
                assert_eq!(lane.times(&period), times);
            }
        }
    }
}
