//! Thread states, and the intervals that a thread spends in them.

use std::ops::{Index, IndexMut, Range};

use perftap_format::{Nanos, WaitCategory, WaitId, WakerId};

/// A thread's state: on-CPU, off-CPU for some reason, or not recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ThreadActivity {
    /// It runs on a CPU.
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
    /// It is runnable, and waits for a CPU.
    Preempted,
    /// Collection is paused for it.
    Paused,
    /// Its records were lost.
    Lost,
}

impl ThreadActivity {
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

    /// Whether the thread could not have run, even with an idle CPU.
    pub fn is_blocked(self) -> bool {
        (Self::Synchronization..=Self::Unknown).contains(&self)
    }

    /// Whether the thread is running or waiting for a CPU.
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Running | Self::Preempted)
    }
}

impl From<WaitCategory> for ThreadActivity {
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
pub struct Times([Nanos; ThreadActivity::ALL.len()]);

impl Times {
    /// The time of all activities.
    pub fn total(&self) -> Nanos {
        self.0.iter().sum()
    }

    /// The time in which the thread was blocked.
    pub fn blocked(&self) -> Nanos {
        ThreadActivity::ALL.into_iter().filter(|it| it.is_blocked()).map(|it| self[it]).sum()
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] - earlier.0[index]))
    }
}

impl Index<ThreadActivity> for Times {
    type Output = Nanos;

    fn index(&self, activity: ThreadActivity) -> &Nanos {
        &self.0[activity as usize]
    }
}

impl IndexMut<ThreadActivity> for Times {
    fn index_mut(&mut self, activity: ThreadActivity) -> &mut Nanos {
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

/// A period that a thread spent in one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    /// Its start.
    pub start: Nanos,
    /// Its end, exclusive.
    pub end: Nanos,
    /// What the thread was doing.
    pub activity: ThreadActivity,
    /// What ended it, if it is a wait and that is known.
    pub waker: Option<WakerId>,
    /// Whether the state is older than the interval: it began before the attach, or during a pause.
    pub began_earlier: bool,
    /// The CPU number or the wait ID, depending on `activity`. It is 0 for a hole.
    pub(crate) detail: u32,
}

impl Interval {
    pub(crate) fn lost(start: Nanos, end: Nanos) -> Self {
        Self {
            start,
            end,
            activity: ThreadActivity::Lost,
            waker: None,
            began_earlier: false,
            detail: 0,
        }
    }

    /// It stands for intervals of which only sums are known. Like a pause, it tells nothing about them.
    pub(super) fn summed(start: Nanos, end: Nanos, last_cpu: Option<u16>) -> Self {
        let detail = last_cpu.map_or(1, |cpu| u32::from(cpu) + 2);
        Self { activity: ThreadActivity::Paused, detail, ..Self::lost(start, end) }
    }

    /// Whether it stands for intervals of which only sums are known.
    pub fn is_summed(&self) -> bool {
        self.activity == ThreadActivity::Paused && self.detail > 0
    }

    /// Its name in timelines.
    pub(crate) fn name(&self) -> &'static str {
        if self.is_summed() { "summed" } else { self.activity.name() }
    }

    /// Whether the thread's states in it are missing from the recording.
    pub(crate) fn is_hole(&self) -> bool {
        self.activity >= ThreadActivity::Paused && self.detail == 0
    }

    /// The CPU that the thread ran on.
    pub fn cpu(&self) -> Option<u32> {
        (self.activity == ThreadActivity::Running).then_some(self.detail)
    }

    /// The same, or the last one in summed intervals.
    pub(crate) fn last_cpu(&self) -> Option<u32> {
        self.cpu()
            .or(self.detail.checked_sub(2).filter(|_| self.activity == ThreadActivity::Paused))
    }

    /// Why and where the thread was off-CPU, whether blocked or preempted.
    pub fn wait(&self) -> Option<WaitId> {
        let waits = self.activity.is_blocked() || self.activity == ThreadActivity::Preempted;
        waits.then_some(WaitId(self.detail))
    }

    /// Its length.
    pub fn length(&self) -> Nanos {
        self.end - self.start
    }

    /// The interval clipped to a period that it overlaps.
    pub fn clipped(self, period: &Range<Nanos>) -> Self {
        Self { start: self.start.max(period.start), end: self.end.min(period.end), ..self }
    }
}
