//! Intervals as columns. With each thread's rows adjacent, only the lengths take much space.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::columns::Columns;
use crate::*;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct IntervalColumns {
    runs: Vec<Run>,
    lengths: Vec<u64>,
    /// Two bits for the state and two for the onset.
    tags: Vec<u8>,
    /// An entry for each running interval.
    cpus: Vec<u32>,
    /// An entry for each waiting interval.
    waits: Vec<u32>,
    /// Likewise: the id plus one, or 0 for none.
    wakers: Vec<u32>,
}

/// Rows of one thread, each of which starts where the one before ended.
#[derive(Serialize, Deserialize)]
struct Run {
    thread: ThreadId,
    start: Nanos,
    rows: u32,
}

const ONSETS: [Onset; 3] = [Onset::Seen, Onset::Earlier, Onset::Continued];

impl Columns for IntervalColumns {
    type Row = Interval;

    fn from_rows(rows: &[Interval]) -> Self {
        let mut columns = Self::default();
        for run in rows.chunk_by(|a, b| a.thread == b.thread && a.end == b.start) {
            let Interval { thread, start, .. } = run[0];
            columns.runs.push(Run { thread, start, rows: run.len() as u32 });
        }
        for row in rows {
            columns.lengths.push(row.end.wrapping_sub(row.start));
            let state = match row.state {
                State::Running { cpu } => {
                    columns.cpus.push(cpu);
                    0
                }
                State::Waiting { wait, waker } => {
                    columns.waits.push(wait.0);
                    columns.wakers.push(waker.map_or(0, |waker| waker.0 + 1));
                    1
                }
                State::Paused => 2,
                State::Lost => 3,
            };
            columns.tags.push(state | (row.onset as u8) << 2);
        }
        columns
    }

    fn into_rows(self) -> Option<Vec<Interval>> {
        let mut rows = Vec::with_capacity(self.tags.len());
        let mut cells = self.lengths.into_iter().zip(self.tags);
        let mut cpus = self.cpus.into_iter();
        let mut waits = self.waits.into_iter().zip(self.wakers);
        for Run { thread, mut start, rows: count } in self.runs {
            for _ in 0..count {
                let (length, tag) = cells.next()?;
                let state = match tag & 3 {
                    0 => State::Running { cpu: cpus.next()? },
                    1 => {
                        let (wait, waker) = waits.next()?;
                        let waker = waker.checked_sub(1).map(WakerId);
                        State::Waiting { wait: WaitId(wait), waker }
                    }
                    2 => State::Paused,
                    _ => State::Lost,
                };
                let (end, onset) =
                    (start.checked_add(length)?, *ONSETS.get(usize::from(tag >> 2))?);
                rows.push(Interval { start, end, thread, state, onset });
                start = end;
            }
        }
        Some(rows)
    }
}

/// For a field that holds intervals.
pub(crate) fn serialize<S: Serializer>(rows: &[Interval], to: S) -> Result<S::Ok, S::Error> {
    IntervalColumns::from_rows(rows).serialize(to)
}

pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<Interval>, D::Error> {
    let rows = IntervalColumns::deserialize(from)?.into_rows();
    rows.ok_or_else(|| D::Error::custom("its columns do not fit together"))
}
