//! Critical path analysis: follows wake-ups backwards from the end of a period.

use std::ops::Range;

use perftap_format::{Nanos, ThreadId, WaitId};

use super::stats::is_idle;
use crate::Selection;
use crate::model::{Interval, Schedule, ThreadActivity};

/// A part of the critical path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The thread that the path is on.
    pub thread: ThreadId,
    /// The thread's interval, clipped to the part on the path. It is a wait only if no thread was
    /// the waker.
    pub interval: Interval,
    /// The wait in which a later thread on the path was blocked during this segment.
    pub blocked_wait: Option<WaitId>,
}

/// In a consistent recording, this many wake-ups lead from any wait to a thread that is not
/// blocked. If the wake-ups form a cycle, the path stays on the wait.
const MAX_HOPS: usize = 64;

/// Yields the segments from last to first. There may be millions, so they are not stored.
///
/// The path starts on a selected thread, and may continue through any thread of the session.
pub struct CriticalPath<'p> {
    schedule: &'p Schedule,
    from: Nanos,
    /// The path has been computed back to this time.
    time: Nanos,
    thread: Option<ThreadId>,
    /// For each thread, the index just past its interval at `time`. It only decreases.
    cursors: Vec<usize>,
    /// The waits that were followed to their wakers, and their starts.
    followed: Vec<(WaitId, Nanos)>,
    /// The result of the last search for a thread's creator.
    creator: Option<ThreadId>,
}

impl<'p> CriticalPath<'p> {
    /// The path that leads to the end of a selection's time. If waits were summed, it goes through each
    /// period in which none were.
    pub fn of(selection: &Selection<'p>) -> impl Iterator<Item = Segment> {
        selection.detailed_periods().into_iter().rev().flat_map(|it| Self::new(selection, it))
    }

    fn new(selection: &Selection<'p>, range: Range<Nanos>) -> Self {
        let (schedule, thread) = (&selection.profile.schedule, last_thread(selection, &range));
        Self {
            schedule,
            from: range.start,
            time: thread.map_or(0, |thread| schedule.lane(thread).lifetime().end.min(range.end)),
            thread,
            cursors: schedule
                .threads()
                .map(|thread| schedule.lane(thread).indices(&range).end)
                .collect(),
            followed: Vec::new(),
            creator: None,
        }
    }

    /// A thread's interval just before `time`, or its last one if it has ended by then.
    fn latest(&mut self, thread: ThreadId) -> Option<Interval> {
        let (lane, cursor) = (self.schedule.lane(thread), &mut self.cursors[thread.index()]);
        loop {
            let interval = lane.get(cursor.checked_sub(1)?);
            if interval.start < self.time {
                return Some(interval);
            }
            *cursor -= 1;
        }
    }

    /// Guesses which thread created the current one, since that is not recorded. The creator was
    /// running at the time, and is probably older than the other threads.
    fn find_creator(&mut self) -> Option<ThreadId> {
        let (schedule, time) = (self.schedule, self.time);
        let runs = |thread: ThreadId| {
            schedule
                .lane(thread)
                .at(time - 1)
                .is_some_and(|it| it.activity == ThreadActivity::Running)
        };
        if !self.creator.is_some_and(runs) {
            let older = schedule.threads().map(|thread| (thread, schedule.lane(thread).lifetime()));
            self.creator = older
                .filter(|(_, lifetime)| lifetime.start < time.min(lifetime.end))
                .max_by_key(|(thread, lifetime)| {
                    (runs(*thread), lifetime.end.min(time), std::cmp::Reverse(*thread))
                })
                .map(|it| it.0);
        }
        self.creator
    }

    /// Adds a thread's interval to the path, going back no further than `start`.
    fn take(&mut self, thread: ThreadId, interval: Interval, start: Nanos) -> Segment {
        while self.followed.pop_if(|(_, since)| *since >= self.time).is_some() {}
        let held = self.followed.last().copied();
        let start = start.max(self.from).max(held.map_or(0, |it| it.1));
        let interval = interval.clipped(&(start..self.time));
        self.time = interval.start;
        Segment { thread, interval, blocked_wait: held.map(|it| it.0) }
    }
}

impl Iterator for CriticalPath<'_> {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        let mut hops = 0;
        while self.time > self.from {
            let thread = self.thread?;
            let Some(interval) = self.latest(thread) else {
                self.thread = self.find_creator();
                self.time = self.time.min(self.schedule.lane(self.thread?).lifetime().end);
                continue;
            };
            let waker = interval.waker.and_then(|id| self.schedule.waker(id).thread());
            let waker = waker.filter(|&waker| waker != thread && hops < MAX_HOPS);
            let (Some(waker), Some(wait)) = (waker, interval.wait()) else {
                return Some(self.take(thread, interval, interval.start));
            };
            match self.latest(waker) {
                Some(theirs) if theirs.end >= self.time => {
                    // A wait that began later than this one can never be the innermost again.
                    while self.followed.pop_if(|(_, since)| *since >= interval.start).is_some() {}
                    self.followed.push((wait, interval.start));
                    (self.thread, hops) = (Some(waker), hops + 1);
                }
                // An exiting thread wakes its joiner shortly after its own last interval ends.
                theirs => return Some(self.take(thread, interval, theirs.map_or(0, |it| it.end))),
            }
        }
        None
    }
}

/// The busiest of the selected threads that live until about the end. A thread that only wakes
/// periodically in the background says nothing about the others.
fn last_thread(selection: &Selection, range: &Range<Nanos>) -> Option<ThreadId> {
    let schedule = &selection.profile.schedule;
    let lanes = selection.lanes().filter(|it| it.1.intervals(range).len() > 0);
    let end = lanes.clone().map(|(_, lane)| lane.lifetime().end.min(range.end)).max()?;
    let lasting = lanes.filter(|(_, lane)| lane.lifetime().end >= end - (end - range.start) / 1000);
    let effort = |&(thread, lane): &(ThreadId, &crate::model::Lane)| {
        let is_busy = |interval: &Interval| match interval.wait().map(|id| schedule.wait(id)) {
            Some(wait) => {
                wait.activity != ThreadActivity::Unknown && !is_idle(wait, interval, lane)
            }
            None => interval.activity == ThreadActivity::Running,
        };
        let busy: Nanos =
            lane.intervals(range).filter(is_busy).map(|it| it.clipped(range).length()).sum();
        let goes_on = lane
            .intervals(range)
            .next_back()
            .is_some_and(|it| is_busy(&it) && it.activity != ThreadActivity::Synchronization);
        (busy << u32::from(goes_on), std::cmp::Reverse(thread))
    };
    lasting.max_by_key(effort).map(|it| it.0)
}
