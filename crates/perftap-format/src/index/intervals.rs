//! The sums of a block of intervals.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Interval, Nanos, Onset, ProcessId, State, ThreadId, WaitCategory, WaitId};

/// The index record of the chunks of intervals since the previous one. Each of their intervals is
/// either in `rows`, or in both `times` and, if it is a wait, `waits`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IntervalIndex {
    /// Whether the block is short, so that a reader can take it as a sample of the long ones.
    pub is_window: bool,
    /// The earliest time at which one of its intervals ends.
    pub first: Nanos,
    /// The latest.
    pub last: Nanos,
    /// The intervals that cannot be summed, by thread and time: each thread's first and last, which may
    /// be parts of longer ones, and those of a pause or a loss and after it.
    #[serde(with = "crate::intervals")]
    pub rows: Vec<Interval>,
    /// The runs of intervals between those, in the same order.
    pub times: Vec<ThreadTimes>,
    /// The waits in those runs.
    pub waits: Vec<WaitSum>,
}

/// Consecutive intervals of a thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadTimes {
    /// The index of the row that they follow. It names the thread, and ends where they start.
    pub after_row: u32,
    /// The time on a CPU.
    pub running: Nanos,
    /// The CPU that it has run on last.
    pub last_cpu: Option<u16>,
    /// The number and the time of the waits of each category.
    pub waiting: Vec<(WaitCategory, u32, Nanos)>,
}

/// The occurrences of one wait in one process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitSum {
    /// The wait.
    pub wait: WaitId,
    /// The process.
    pub process: ProcessId,
    /// How many there are.
    pub count: u32,
    /// Their total time.
    pub time: Nanos,
    /// The time of the longest.
    pub longest: Nanos,
}

impl ThreadTimes {
    /// Their total time.
    pub fn length(&self) -> Nanos {
        self.waiting.iter().fold(self.running, |sum, it| sum.saturating_add(it.2))
    }
}

/// The definitions that summing needs, by id.
#[derive(Default)]
pub(super) struct IntervalDefinitions {
    pub(super) processes: Vec<ProcessId>,
    pub(super) categories: Vec<WaitCategory>,
}

/// Sums the intervals of a block.
#[derive(Default)]
pub(super) struct IntervalSummer {
    pub(super) rows: usize,
    ends: Option<(Nanos, Nanos)>,
    threads: FxHashMap<ThreadId, ThreadSummer>,
    waits: FxHashMap<(WaitId, ProcessId), WaitSum>,
    unsummed: usize,
}

struct ThreadSummer {
    /// Its latest interval, which the next may continue.
    open: Interval,
    /// Where the one before that ends.
    end: Option<Nanos>,
    /// Each interval that is not summed, with the sums of those that follow it.
    parts: Vec<(Interval, ThreadTimes)>,
}

impl IntervalSummer {
    pub(super) fn add(&mut self, rows: &[Interval], defined: &IntervalDefinitions) {
        self.rows += rows.len();
        let ends = rows.iter().map(|it| (it.end, it.end)).chain(self.ends);
        self.ends = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        for mut rows in rows.chunk_by(|a, b| a.thread == b.thread) {
            let thread = self.threads.entry(rows[0].thread).or_insert_with(|| {
                let open = rows[0];
                rows = &rows[1..];
                ThreadSummer { open, end: None, parts: Vec::new() }
            });
            for row in rows {
                let open = thread.open;
                if row.onset == Onset::Continued
                    && row.start == open.end
                    && is_known(&open)
                    && is_known(row)
                {
                    thread.open = Interval { start: open.start, onset: open.onset, ..*row };
                    continue;
                }
                if !thread.sum_open(&mut self.waits, defined) {
                    thread.keep_open();
                    self.unsummed += 1;
                }
                (thread.end, thread.open) = (Some(open.end), *row);
            }
        }
    }

    /// How many sums and rows its index record will have.
    pub(super) fn sums(&self) -> usize {
        self.waits.len() + 2 * self.unsummed + self.threads.len()
    }

    pub(super) fn finish(self, is_window: bool) -> IntervalIndex {
        let (first, last) = self.ends.unwrap_or_default();
        let waits = self.waits.into_values().collect();
        let mut index = IntervalIndex { is_window, first, last, waits, ..Default::default() };
        index.waits.sort_unstable_by_key(|it| (it.wait, it.process));
        let mut threads = Vec::from_iter(self.threads.into_values());
        threads.sort_unstable_by_key(|it| it.open.thread);
        for mut thread in threads {
            thread.keep_open();
            for (row, times) in thread.parts {
                let times = ThreadTimes { after_row: index.rows.len() as u32, ..times };
                index.times.extend((times.length() > 0).then_some(times));
                index.rows.push(row);
            }
        }
        index
    }
}

fn is_known(interval: &Interval) -> bool {
    matches!(interval.state, State::Running { .. } | State::Waiting { .. })
}

impl ThreadSummer {
    fn keep_open(&mut self) {
        self.parts.push((
            self.open,
            ThreadTimes { after_row: 0, running: 0, last_cpu: None, waiting: Vec::new() },
        ));
    }

    /// Adds the open interval to the sums, if it is an ordinary one.
    fn sum_open(
        &mut self,
        waits: &mut FxHashMap<(WaitId, ProcessId), WaitSum>,
        defined: &IntervalDefinitions,
    ) -> bool {
        let Interval { start, end, thread, state, onset } = self.open;
        let is_ordinary = onset == Onset::Seen && self.end == Some(start) && start <= end;
        let Some((_, times)) = self.parts.last_mut().filter(|_| is_ordinary) else { return false };
        let time = end - start;
        match state {
            State::Paused | State::Lost => return false,
            // Readers drop an empty interval.
            _ if time == 0 => {}
            State::Running { cpu } => {
                (times.running, times.last_cpu) = (times.running + time, Some(cpu as u16))
            }
            State::Waiting { wait, .. } => {
                let defined =
                    (defined.categories.get(wait.index()), defined.processes.get(thread.index()));
                let (Some(&category), Some(&process)) = defined else { return false };
                match times.waiting.iter_mut().find(|it| it.0 == category) {
                    Some(sum) => (sum.1, sum.2) = (sum.1 + 1, sum.2 + time),
                    None => times.waiting.push((category, 1, time)),
                }
                let empty = WaitSum { wait, process, count: 0, time: 0, longest: 0 };
                let sum = waits.entry((wait, process)).or_insert(empty);
                (sum.count, sum.time) = (sum.count + 1, sum.time.saturating_add(time));
                sum.longest = sum.longest.max(time);
            }
        }
        true
    }
}
