//! The critical path: what the end of a period depended on, found by following wake-ups back.

use perftap_format::{Nanos, ThreadId, WaitId};

use super::tally::is_idle;
use crate::Selection;
use crate::model::{Activity, Interval, Schedule};

/// A part of the critical path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The thread that the path is on.
    pub thread: ThreadId,
    /// Its time, cut to the part that is on the path. It is a wait only where no thread ended it.
    pub interval: Interval,
    /// The wait in which a later thread of the path was blocked meanwhile.
    pub holds_up: Option<WaitId>,
}

/// A sound recording needs no more hand-overs than this to get from a wait to a thread that is not
/// blocked; in one whose wake-ups form a ring the path stays with the wait.
const MOST_HOPS: usize = 64;

/// Yields the segments from the last to the first. There may be millions, so none is kept.
///
/// The path starts on a chosen thread, and goes on through any thread of the session.
pub struct CriticalPath<'p> {
    schedule: &'p Schedule,
    from: Nanos,
    /// The path is known from this moment on.
    time: Nanos,
    thread: Option<ThreadId>,
    /// For each thread, an index past its interval at `time`, which only moves back.
    cursors: Vec<usize>,
    /// The waits that were followed to their wakers, and their starts.
    followed: Vec<(WaitId, Nanos)>,
    /// The thread that last turned out to have started another.
    starter: Option<ThreadId>,
}

impl<'p> CriticalPath<'p> {
    /// The path that leads to the end of a selection's time.
    pub fn new(selection: &Selection<'p>) -> Self {
        let (schedule, range) = (&selection.profile.schedule, selection.range());
        let thread = last_thread(selection);
        Self {
            schedule,
            from: range.start,
            time: thread.map_or(0, |thread| schedule.lane(thread).life().end.min(range.end)),
            thread,
            cursors: schedule
                .threads()
                .map(|thread| schedule.lane(thread).indices(&range).end)
                .collect(),
            followed: Vec::new(),
            starter: None,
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

    /// Who started a thread is not recorded. It was running then, and is likely older than the others.
    fn find_starter(&mut self) -> Option<ThreadId> {
        let (schedule, time) = (self.schedule, self.time);
        let runs = |thread: ThreadId| {
            schedule.lane(thread).at(time - 1).is_some_and(|it| it.activity == Activity::Running)
        };
        if !self.starter.is_some_and(runs) {
            let older = schedule.threads().map(|thread| (thread, schedule.lane(thread).life()));
            self.starter = older
                .filter(|(_, life)| life.start < time.min(life.end))
                .max_by_key(|(thread, life)| {
                    (runs(*thread), life.end.min(time), std::cmp::Reverse(*thread))
                })
                .map(|it| it.0);
        }
        self.starter
    }

    /// Puts a thread's interval on the path, back to `start` at most.
    fn take(&mut self, thread: ThreadId, interval: Interval, start: Nanos) -> Segment {
        while self.followed.pop_if(|(_, since)| *since >= self.time).is_some() {}
        let held = self.followed.last().copied();
        let start = start.max(self.from).max(held.map_or(0, |it| it.1));
        let interval = interval.clipped(&(start..self.time));
        self.time = interval.start;
        Segment { thread, interval, holds_up: held.map(|it| it.0) }
    }
}

impl Iterator for CriticalPath<'_> {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        let mut hops = 0;
        while self.time > self.from {
            let thread = self.thread?;
            let Some(interval) = self.latest(thread) else {
                self.thread = self.find_starter();
                self.time = self.time.min(self.schedule.lane(self.thread?).life().end);
                continue;
            };
            let waker = interval.waker.and_then(|id| self.schedule.waker(id).thread());
            let waker = waker.filter(|&waker| waker != thread && hops < MOST_HOPS);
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
                // A thread wakes its joiner a moment after its own last interval.
                theirs => return Some(self.take(thread, interval, theirs.map_or(0, |it| it.end))),
            }
        }
        None
    }
}

/// Of the chosen threads that last until about the end, the one with the most to do: a thread that
/// merely ticks in the background says nothing about the others.
fn last_thread(selection: &Selection) -> Option<ThreadId> {
    let (schedule, range) = (&selection.profile.schedule, selection.range());
    let end = selection.lanes().map(|(_, lane)| lane.life().end.min(range.end)).max()?;
    let lasting =
        selection.lanes().filter(|(_, lane)| lane.life().end >= end - (end - range.start) / 1000);
    let effort = |&(thread, lane): &(ThreadId, &crate::model::Lane)| {
        let is_busy = |interval: &Interval| match interval.wait().map(|id| schedule.wait(id)) {
            Some(wait) => wait.activity != Activity::Unknown && !is_idle(wait, interval, lane),
            None => interval.activity == Activity::Running,
        };
        let busy: Nanos =
            lane.intervals(&range).filter(is_busy).map(|it| it.clipped(&range).length()).sum();
        let goes_on = lane
            .intervals(&range)
            .next_back()
            .is_some_and(|it| is_busy(&it) && it.activity != Activity::Synchronization);
        (busy << u32::from(goes_on), std::cmp::Reverse(thread))
    };
    lasting.max_by_key(effort).map(|it| it.0)
}
