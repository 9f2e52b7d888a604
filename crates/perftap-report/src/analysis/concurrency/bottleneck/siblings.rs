//! Finds the threads that began parts of one job together with another, and are done.

use std::ops::Range;

use perftap_format::{Nanos, ThreadId};

use crate::model::{Interval, Profile, WaitReason};

/// How many of a thread's intervals are searched for the start of its run.
const MAX_INTERVALS: usize = 1000;

/// What shows that two threads have begun parts of one job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ForkEvidence {
    AtOneTime,
    /// One thread has woken or created both, or has woken one and waits for the other.
    ByOneThread,
}

/// A period in which a thread did not block for long.
struct BusyPeriod {
    period: Range<Nanos>,
    /// The thread that has ended the wait before it.
    waker: Option<ThreadId>,
    next_wait: Option<Interval>,
}

/// The other workers whose last run began together with a thread's present one, with that run. A pool that is
/// short of jobs has no such pairs.
pub(super) fn finished_siblings(
    profile: &Profile,
    workers: &[ThreadId],
    thread: ThreadId,
    time: Nanos,
    start: ForkEvidence,
) -> Vec<(ThreadId, Range<Nanos>)> {
    const MIN_TOLERANCE: Nanos = 2_000_000;
    let schedule = &profile.schedule;
    let Some(own) = last_run(profile, thread, time) else { return Vec::new() };
    let tolerance = MIN_TOLERANCE.max((time - own.period.start) / 5);
    let others = workers.iter().filter(|&&it| {
        it != thread && schedule.lane(it).lifetime().end + tolerance > own.period.start
    });
    let runs = others.filter_map(|&it| Some((it, last_run(profile, it, time)?)));
    let siblings = runs.filter(|(_, other)| {
        // The last to reach a barrier does not block, and so has no start of its own.
        let reason = other.next_wait.and_then(|it| it.wait()).map(|it| schedule.wait(it).reason);
        let is_at_barrier = matches!(reason, Some(WaitReason::Barrier | WaitReason::Unknown));
        let is_together = other.period.start.abs_diff(own.period.start) <= tolerance;
        match start {
            ForkEvidence::AtOneTime => {
                is_together || is_at_barrier && other.period.start > own.period.start
            }
            ForkEvidence::ByOneThread => {
                let is_awaited = |by| waker_at(profile, by, time) == Some(thread);
                let is_forked = is_together && other.waker == own.waker
                    || other.period.start > own.period.start && other.waker.is_some_and(is_awaited);
                // Two threads that take one client's jobs in turn run equally long.
                is_forked && other.period.end - other.period.start < (time - own.period.start) / 2
            }
        }
    });
    siblings.map(|(thread, run)| (thread, run.period)).collect()
}

/// The workers that a thread has woken during its present run, each with the time since. A thread that
/// hands out the parts of a job may keep the longest for itself.
pub(super) fn woken_by(
    profile: &Profile,
    workers: &[ThreadId],
    thread: ThreadId,
    time: Nanos,
) -> Vec<(ThreadId, Range<Nanos>)> {
    let Some(own) = last_run(profile, thread, time) else { return Vec::new() };
    let is_by_thread = |it: &Interval| {
        it.waker.is_some_and(|it| profile.schedule.waker(it).thread() == Some(thread))
    };
    let woken = |other: ThreadId| {
        let earlier = profile.schedule.lane(other).intervals(&(own.period.start..time)).rev();
        let wait = earlier.take(MAX_INTERVALS).find(|it| it.end < time && is_by_thread(it))?;
        Some((other, wait.end..time))
    };
    workers.iter().filter_map(|&it| woken(it)).collect()
}

/// Whether another worker gets its next work from a thread that waits for this one.
pub(super) fn holds_up_next_job(
    profile: &Profile,
    workers: &[ThreadId],
    thread: ThreadId,
    time: Nanos,
) -> bool {
    let mut wakers = workers.iter().filter_map(|&it| waker_at(profile, it, time));
    wakers.any(|it| waker_at(profile, it, time) == Some(thread))
}

/// The thread that ends the wait in which another is at a time.
fn waker_at(profile: &Profile, thread: ThreadId, time: Nanos) -> Option<ThreadId> {
    profile.schedule.waker(profile.schedule.lane(thread).at(time)?.waker?).thread()
}

fn last_run(profile: &Profile, thread: ThreadId, time: Nanos) -> Option<BusyPeriod> {
    const MIN_WAIT: Nanos = 300_000;
    let schedule = &profile.schedule;
    let mut earlier =
        schedule.lane(thread).intervals(&(0..time + 1)).rev().take(MAX_INTERVALS).peekable();
    let next_wait = earlier.next_if(|it| it.activity.is_blocked());
    let is_short = |it: &Interval| {
        let is_lock = it.wait().is_some_and(|it| schedule.wait(it).reason == WaitReason::Lock);
        !it.activity.is_blocked() || it.length() < MIN_WAIT || is_lock
    };
    let run = std::iter::from_fn(|| earlier.next_if(is_short));
    let period = run.map(|it| it.start..it.end).reduce(|later, it| it.start..later.end)?;
    let waker = earlier.next().and_then(|it| schedule.waker(it.waker?).thread());
    Some(BusyPeriod { period, waker, next_wait })
}
