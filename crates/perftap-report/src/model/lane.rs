//! One thread's time as a chain of intervals, kept small and indexed: there may be tens of millions.

use std::ops::{Index, IndexMut, Range};

use perftap_format::{Nanos, WaitCategory, WaitId, WakerId};

/// What a thread does with its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    /// It runs on a core.
    Running,
    /// It waits for another thread or process.
    Synchronization,
    /// It waits for a file, pipe or socket.
    Io,
    /// It waits for time to pass.
    Sleep,
    /// It waits for memory.
    Paging,
    /// It is blocked for an unknown reason.
    Unknown,
    /// It could run, and waits for a core.
    Preempted,
    /// Its collection is off.
    Paused,
    /// Its records were lost.
    Lost,
}

impl Activity {
    /// Every activity, in the order in which views show them.
    pub const ALL: [Self; 9] = [
        Self::Running,
        Self::Synchronization,
        Self::Io,
        Self::Sleep,
        Self::Paging,
        Self::Unknown,
        Self::Preempted,
        Self::Paused,
        Self::Lost,
    ];

    /// Its name in views and exports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Synchronization => "synchronization",
            Self::Io => "io",
            Self::Sleep => "sleep",
            Self::Paging => "paging",
            Self::Unknown => "unknown",
            Self::Preempted => "preempted",
            Self::Paused => "paused",
            Self::Lost => "lost",
        }
    }

    /// Whether the thread could not have run, even with a core to spare.
    pub fn is_blocked(self) -> bool {
        (Self::Synchronization..=Self::Unknown).contains(&self)
    }

    /// Whether the thread has a core, or wants one.
    pub fn wants_core(self) -> bool {
        matches!(self, Self::Running | Self::Preempted)
    }
}

impl From<WaitCategory> for Activity {
    fn from(category: WaitCategory) -> Self {
        match category {
            WaitCategory::Synchronization => Self::Synchronization,
            WaitCategory::Io => Self::Io,
            WaitCategory::Sleep => Self::Sleep,
            WaitCategory::Paging => Self::Paging,
            WaitCategory::Preempted => Self::Preempted,
            WaitCategory::Unknown => Self::Unknown,
        }
    }
}

/// A length of time for each activity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times([Nanos; Activity::ALL.len()]);

impl Times {
    /// The time of all activities.
    pub fn total(&self) -> Nanos {
        self.0.iter().sum()
    }

    /// The time in which the thread was blocked.
    pub fn blocked(&self) -> Nanos {
        Activity::ALL.into_iter().filter(|it| it.is_blocked()).map(|it| self[it]).sum()
    }

    fn since(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] - earlier.0[index]))
    }
}

impl Index<Activity> for Times {
    type Output = Nanos;

    fn index(&self, activity: Activity) -> &Nanos {
        &self.0[activity as usize]
    }
}

impl IndexMut<Activity> for Times {
    fn index_mut(&mut self, activity: Activity) -> &mut Nanos {
        &mut self.0[activity as usize]
    }
}

impl std::iter::Sum for Times {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| {
            Self(std::array::from_fn(|it| sum.0[it] + part.0[it]))
        })
    }
}

/// A stretch of a thread's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    /// Its start.
    pub start: Nanos,
    /// The first moment after it.
    pub end: Nanos,
    /// What the thread was doing.
    pub activity: Activity,
    /// What ended it, if it is a wait and that is known.
    pub waker: Option<WakerId>,
    /// Whether the state is older than the interval: it began before the attach, or during a pause.
    pub began_earlier: bool,
    /// The core, or the wait.
    pub(super) detail: u32,
}

impl Interval {
    pub(super) fn lost(start: Nanos, end: Nanos) -> Self {
        Self { start, end, activity: Activity::Lost, waker: None, began_earlier: false, detail: 0 }
    }

    /// The core that the thread ran on.
    pub fn cpu(&self) -> Option<u32> {
        (self.activity == Activity::Running).then_some(self.detail)
    }

    /// Why and where it waited, for a core or for anything else.
    pub fn wait(&self) -> Option<WaitId> {
        let waits = self.activity.is_blocked() || self.activity == Activity::Preempted;
        waits.then_some(WaitId(self.detail))
    }

    /// Its length.
    pub fn length(&self) -> Nanos {
        self.end - self.start
    }

    /// Its part in a period that it overlaps.
    pub fn clipped(self, period: &Range<Nanos>) -> Self {
        Self { start: self.start.max(period.start), end: self.end.min(period.end), ..self }
    }
}

const BLOCK: usize = u128::BITS as usize;

/// The index entry for a run of `BLOCK` intervals.
struct Block {
    times_before: Times,
    wakers_before: usize,
    /// A bit for each interval that has a waker.
    woken: u128,
}

/// A thread's intervals. None is empty, and each starts where the one before ends.
#[derive(Default)]
pub struct Lane {
    /// Each interval's start, then the last one's end.
    edges: Vec<Nanos>,
    /// Four bits of activity, one for `began_earlier`, and the detail.
    codes: Vec<u32>,
    wakers: Vec<WakerId>,
    blocks: Vec<Block>,
    times: Times,
}

impl Lane {
    #[inline]
    pub(super) fn push(&mut self, interval: Interval) {
        let bit = self.codes.len() % BLOCK;
        if bit == 0 {
            self.blocks.push(Block {
                times_before: self.times,
                wakers_before: self.wakers.len(),
                woken: 0,
            });
            self.edges.extend(self.codes.is_empty().then_some(interval.start));
        }
        if let (Some(waker), Some(block)) = (interval.waker, self.blocks.last_mut()) {
            block.woken |= 1 << bit;
            self.wakers.push(waker);
        }
        self.edges.push(interval.end);
        self.codes.push(
            interval.activity as u32
                | u32::from(interval.began_earlier) << 4
                | interval.detail << 5,
        );
        self.times[interval.activity] += interval.length();
    }

    /// The time that it covers; empty for a thread without intervals.
    pub fn life(&self) -> Range<Nanos> {
        self.edges.first().map_or(0, |it| *it)..self.edges.last().map_or(0, |it| *it)
    }

    #[inline]
    fn activity(&self, index: usize) -> Activity {
        Activity::ALL[(self.codes[index] & 15) as usize]
    }

    /// The interval with an index that [`indices`](Self::indices) gave.
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Interval {
        let (block, bit) = (&self.blocks[index / BLOCK], 1 << (index % BLOCK));
        let rank = || block.wakers_before + (block.woken & (bit - 1)).count_ones() as usize;
        Interval {
            start: self.edges[index],
            end: self.edges[index + 1],
            activity: self.activity(index),
            waker: if block.woken & bit == 0 { None } else { self.wakers.get(rank()).copied() },
            began_earlier: self.codes[index] & 16 != 0,
            detail: self.codes[index] >> 5,
        }
    }

    /// The indices of the intervals that overlap a period.
    pub(crate) fn indices(&self, period: &Range<Nanos>) -> Range<usize> {
        if period.is_empty() || self.codes.is_empty() {
            return 0..0;
        }
        let first = self.edges[1..].partition_point(|&end| end <= period.start);
        first..self.edges[..self.codes.len()].partition_point(|&start| start < period.end)
    }

    /// The intervals that overlap a period, whole. Finding and counting them takes no scan.
    pub fn intervals(
        &self,
        period: &Range<Nanos>,
    ) -> impl ExactSizeIterator<Item = Interval> + DoubleEndedIterator + use<'_> {
        self.indices(period).map(|index| self.get(index))
    }

    /// The interval that holds a moment.
    pub fn at(&self, time: Nanos) -> Option<Interval> {
        self.life()
            .contains(&time)
            .then(|| self.get(self.edges.partition_point(|&edge| edge <= time) - 1))
    }

    /// The time of each activity in a period.
    pub fn times(&self, period: &Range<Nanos>) -> Times {
        self.slices(&[period.start, period.end.max(period.start)]).sum()
    }

    /// The time of each activity between each two of some ascending moments. The work grows with
    /// their number, not with that of the intervals.
    pub fn slices(&self, moments: &[Nanos]) -> impl Iterator<Item = Times> {
        let (life, mut index, mut before) = (self.life(), 0, Times::default());
        let mut until = move |time: Nanos| {
            if time >= life.end {
                return self.times;
            } else if time <= life.start {
                return Times::default();
            }
            if self.edges.get(index + BLOCK).is_some_and(|&edge| edge <= time) {
                let block = (self.edges.partition_point(|&edge| edge <= time) - 1) / BLOCK;
                (index, before) = (block * BLOCK, self.blocks[block].times_before);
            }
            while self.edges[index + 1] <= time {
                before[self.activity(index)] += self.edges[index + 1] - self.edges[index];
                index += 1;
            }
            let mut times = before;
            times[self.activity(index)] += time - self.edges[index];
            times
        };
        let mut previous = moments.first().map(|&time| until(time)).unwrap_or_default();
        moments.iter().skip(1).map(move |&time| {
            let times = until(time);
            times.since(std::mem::replace(&mut previous, times))
        })
    }
}
