//! The states and wake-ups that timelines show.

use perftap_format::{Nanos, ThreadId};

use crate::model::Interval;
use crate::{Profile, Selection};

/// An interval of a selected thread.
pub(super) struct State {
    pub(super) thread: ThreadId,
    pub(super) interval: Interval,
    /// The CPU; or the system call, object, function and waker.
    pub(super) details: String,
    /// The preceding wake-up, if the waker is a selected thread.
    pub(super) wake_up: Option<WakeUp>,
}

/// One thread wakes another.
pub(super) struct WakeUp {
    /// Its number, counted from 1.
    pub(super) id: u64,
    pub(super) time: Nanos,
    pub(super) waker: ThreadId,
    pub(super) details: String,
}

/// The intervals in the selected time range, grouped by thread.
pub(super) fn states<'a>(selection: &'a Selection) -> impl Iterator<Item = State> + 'a {
    let (profile, range) = (selection.profile, selection.range());
    let intervals = selection.lanes().flat_map(move |(thread, lane)| {
        let range = range.clone();
        lane.intervals(&range).map(move |interval| (thread, interval.clipped(&range)))
    });
    let mut previous: Option<(ThreadId, Interval)> = None;
    intervals.zip(1..).map(move |((thread, interval), id)| {
        let before = previous.replace((thread, interval)).filter(|it| it.0 == thread);
        let wake_up = before.and_then(|it| it.1.waker).and_then(|waker| {
            let waker = profile.schedule.waker(waker);
            let place = waker
                .stack
                .function
                .map(|key| format!(" from {}", profile.code.function(key).display_name()));
            let details =
                format!("wakes {}{}", profile.thread_label(thread), place.unwrap_or_default());
            let waker = waker.thread().filter(|&waker| selection.scope.has_thread(waker))?;
            Some(WakeUp { id, time: interval.start, waker, details })
        });
        State { thread, interval, details: details(profile, &interval), wake_up }
    })
}

fn details(profile: &Profile, interval: &Interval) -> String {
    let wait = interval.wait().map(|id| profile.schedule.wait(id));
    let parts = [
        interval.cpu().map(|cpu| format!("on core {cpu}")),
        wait.and_then(|wait| wait.system_call.clone()),
        wait.and_then(|wait| {
            Some(format!("on {}", profile.schedule.resource_name(wait.resource?)))
        }),
        wait.and_then(|wait| {
            Some(format!("in {}", profile.code.function(wait.stack.function?).display_name()))
        }),
        interval.waker.map(|waker| format!("until woken by {}", profile.waker_label(waker))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
