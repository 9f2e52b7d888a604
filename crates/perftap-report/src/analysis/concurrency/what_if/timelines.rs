//! The intervals and samples that are replayed.

use std::ops::Range;

use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use crate::Selection;
use crate::analysis::concurrency::slice_edges;
use crate::model::{Interval, Profile, Schedule, ThreadActivity, WINDOWS, WaitReason};

/// Of a recording with more intervals than this, evenly spaced windows are replayed end to end.
const MAX_INTERVALS: usize = 400_000;
/// A thread that waits again this soon after a timeout has only checked its condition.
const MAX_CHECK: Nanos = 200_000;

/// Every thread of the session, since a selected one may wait for any.
pub(super) struct Timelines {
    pub(super) threads: Vec<Timeline>,
    /// The length of all windows, which begin at zero.
    pub(super) length: Nanos,
    pub(super) is_complete: bool,
}

#[derive(Default)]
pub(super) struct Timeline {
    pub(super) intervals: Vec<Interval>,
    /// The time and the leaf stack of each, in order.
    pub(super) samples: Vec<(Nanos, u32)>,
    /// The time in which its state is known.
    pub(super) observed: Nanos,
    /// The thread that has started it, if it starts here.
    pub(super) creator: Option<ThreadId>,
}

impl Timelines {
    pub(super) fn of(selection: &Selection) -> Self {
        let (profile, schedule) = (selection.profile, &selection.profile.schedule);
        let windows = windows(schedule, selection.sampled_periods());
        let mut threads = Vec::from_iter(schedule.threads().map(|_| Timeline::default()));
        let mut length = 0;
        for window in &windows {
            let shift = |time: Nanos| time - window.start + length;
            for (thread, timeline) in schedule.threads().zip(&mut threads) {
                for interval in schedule.lane(thread).intervals(window) {
                    let waker = interval.waker.filter(|_| interval.end <= window.end);
                    let part = interval.clipped(window);
                    let (start, end) = (shift(part.start), shift(part.end));
                    timeline.push(Interval { start, end, waker, ..part }, profile);
                }
            }
            profile.samples.for_each_in(window.clone(), |time, thread, leaf_stack, _| {
                threads[thread.index()].samples.push((shift(time), leaf_stack))
            });
            length += window.end - window.start;
        }
        threads.iter_mut().for_each(|it| it.samples.sort_unstable());
        let mut timelines = Self { threads, length, is_complete: windows == [selection.range()] };
        timelines.find_creators(profile);
        timelines
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ThreadId, &Timeline)> + Clone {
        (0..).map(ThreadId).zip(&self.threads).filter(|it| !it.1.intervals.is_empty())
    }

    /// Creators are not recorded. One was running at the time, in the same process or in its parent.
    fn find_creators(&mut self, profile: &Profile) {
        const MAX_CANDIDATES: usize = 256;
        let mut by_pid = FxHashMap::<u32, Vec<ThreadId>>::default();
        let mut order = Vec::from_iter(self.iter().map(|(id, it)| (it.lifetime().start, id)));
        order.sort_unstable();
        for (start, thread) in order {
            let process = profile.process_of(thread);
            let is_new = !self.threads[thread.index()].intervals[0].began_earlier
                || by_pid.contains_key(&process.pid);
            let older = by_pid.get(&process.pid).or_else(|| by_pid.get(&process.parent_pid));
            let older = older.filter(|_| is_new && start > 0).into_iter().flatten();
            // A program's last thread has ended when the one that its exec starts begins.
            let was_running = |it: &&ThreadId| {
                let intervals = &self.threads[it.index()].intervals;
                let before = intervals.partition_point(|it| it.start < start).checked_sub(1);
                before.is_some_and(|index| {
                    intervals[index].activity.is_runnable()
                        && intervals[index].end + MAX_CHECK >= start
                })
            };
            let creator = older.take(MAX_CANDIDATES).find(was_running).copied();
            self.threads[thread.index()].creator = creator;
            by_pid.entry(process.pid).or_default().push(thread);
        }
    }
}

impl std::ops::Index<ThreadId> for Timelines {
    type Output = Timeline;

    fn index(&self, thread: ThreadId) -> &Timeline {
        &self.threads[thread.index()]
    }
}

impl Timeline {
    pub(super) fn lifetime(&self) -> Range<Nanos> {
        let ends = self.intervals.first().zip(self.intervals.last());
        ends.map_or(0..0, |(first, last)| first.start..last.end)
    }

    /// Whether one wait takes most of its time and lasts until about its end, as when a thread has only
    /// set the program up.
    pub(super) fn is_done_early(&self) -> bool {
        let Range { start, end } = self.lifetime();
        let mut last =
            self.intervals.iter().rev().take_while(|it| it.end >= end - (end - start) / 10);
        last.any(|it| it.activity.is_blocked() && it.length() > (end - start) / 2)
    }

    /// Whether it exits at about this time, so that a wake-up by it ends a join.
    pub(super) fn is_ending(&self, time: Nanos) -> bool {
        const MAX_EXIT_DELAY: Nanos = 1_000_000;
        self.lifetime().end <= time.saturating_add(MAX_EXIT_DELAY)
    }

    pub(super) fn samples_in(&self, period: &Range<Nanos>) -> &[(Nanos, u32)] {
        let index = |time| self.samples.partition_point(|it| it.0 < time);
        &self.samples[index(period.start)..index(period.end.max(period.start))]
    }

    /// The parts of its intervals in a period.
    pub(super) fn during(&self, period: Range<Nanos>) -> impl Iterator<Item = Interval> {
        let first = self.intervals.partition_point(|it| it.end <= period.start);
        let later = self.intervals[first..].iter().take_while(move |it| it.start < period.end);
        later.map(move |it| it.clipped(&period))
    }

    /// A wait that times out and is repeated until a thread ends it becomes one wait for that thread.
    fn push(&mut self, mut interval: Interval, profile: &Profile) {
        let schedule = &profile.schedule;
        if interval.activity < ThreadActivity::Paused {
            self.observed += interval.length();
        }
        // A runtime's scheduler waits for work in several ways.
        let stack = |it: &Interval| {
            let stack = schedule.wait(it.wait()?).stack;
            Some(stack.leaf_stack)
                .filter(|_| !stack.function.is_some_and(|it| profile.code.is_system(it)))
        };
        let is_by_thread = |it: &Interval| it.waker.and_then(|id| schedule.waker(id).thread());
        let is_lock =
            interval.wait().is_some_and(|it| schedule.wait(it).reason == WaitReason::Lock);
        while is_by_thread(&interval).is_some() || is_lock && interval.waker.is_none() {
            let is_check = |it: &&Interval| match it.activity {
                ThreadActivity::Running => it.length() < MAX_CHECK,
                activity => activity == ThreadActivity::Preempted,
            };
            let checks = self.intervals.iter().rev().take(4).take_while(is_check).count();
            let Some(index) = self.intervals.len().checked_sub(checks + 1) else { break };
            let earlier = self.intervals[index];
            if !is_timeout(&earlier, schedule) || stack(&earlier) != stack(&interval) {
                break;
            }
            self.intervals.truncate(index);
            (interval.start, interval.began_earlier) = (earlier.start, earlier.began_earlier);
        }
        self.intervals.push(interval);
    }
}

pub(super) fn is_timeout(interval: &Interval, schedule: &Schedule) -> bool {
    interval.waker.is_some_and(|it| schedule.waker(it).cause == perftap_format::Waker::Timer)
}

/// The middle of each period, or of equal parts of the only one.
fn windows(schedule: &Schedule, mut periods: Vec<Range<Nanos>>) -> Vec<Range<Nanos>> {
    let count = |period| schedule.threads().map(move |it| schedule.lane(it).indices(period).len());
    let all: usize = periods.iter().flat_map(count).sum();
    if all <= MAX_INTERVALS {
        return periods;
    }
    if let [range] = &periods[..] {
        periods =
            slice_edges(range, WINDOWS).array_windows().map(|&[start, end]| start..end).collect();
    }
    let middle = |Range { start, end }: Range<Nanos>| {
        let margin =
            ((end - start) as f64 * (1.0 - MAX_INTERVALS as f64 / all as f64) / 2.0) as u64;
        start + margin..end - margin
    };
    periods.into_iter().map(middle).collect()
}
