//! The states and wake-ups that timelines show.

use perftap_format::{ThreadId, WakerId};

use crate::model::Interval;
use crate::{Profile, Selection};

/// An interval of a selected thread.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub(super) interval: Interval,
    /// The wake-up at its start, if the waker is a selected thread.
    pub(super) wake_up: Option<WakeUp>,
}

/// One thread wakes another.
#[derive(Clone, Copy)]
pub(super) struct WakeUp {
    pub(super) waker: ThreadId,
    wakee: ThreadId,
    id: WakerId,
}

/// A thread's intervals in the selected time range. There are none if it is not selected.
pub(super) fn states<'a>(
    selection: &'a Selection,
    thread: ThreadId,
) -> impl Iterator<Item = State> + 'a {
    let (schedule, scope) = (&selection.profile.schedule, &selection.scope);
    let range = if scope.has_thread(thread) { selection.range() } else { 0..0 };
    let mut previous_waker = None;
    schedule.lane(thread).intervals(&range).map(move |interval| {
        let interval = interval.clipped(&range);
        let wake_up = std::mem::replace(&mut previous_waker, interval.waker).and_then(|id| {
            let waker = schedule.waker(id).thread().filter(|&it| scope.has_thread(it))?;
            Some(WakeUp { waker, wakee: thread, id })
        });
        State { interval, wake_up }
    })
}

impl WakeUp {
    pub(super) fn details(self, profile: &Profile) -> String {
        let function = profile.schedule.waker(self.id).stack.function;
        let place =
            function.map(|key| format!(" from {}", profile.code.function(key).display_name()));
        format!("wakes {}{}", profile.thread_label(self.wakee), place.unwrap_or_default())
    }
}

/// The CPU; or the system call, object, function and waker.
pub(super) fn details(profile: &Profile, interval: &Interval) -> String {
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
