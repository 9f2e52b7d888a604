//! Whom a slow call waited for, and what that thread did meanwhile.

use std::ops::Range;

use perftap_format::calls::{CallTime, CallVisitor};
use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::breakdown::{self, State};
use super::{Call, Excess};
use crate::Selection;
use crate::model::{FunctionKey, OwnPaths};
use crate::names::starts_with_any;
use crate::query::walk;

/// A trace has no wake-ups. These pairs of name prefixes are of the calls that wait, and that end the wait.
const WAKING_CALLS: [(&[&str], &[&str]); 4] = [
    (&["pthread_mutex_lock", "pthread_mutex_timedlock"], &["pthread_mutex_unlock"]),
    (&["pthread_rwlock_rdlock", "pthread_rwlock_wrlock"], &["pthread_rwlock_unlock"]),
    (
        &["pthread_cond_wait", "pthread_cond_timedwait"],
        &["pthread_cond_signal", "pthread_cond_broadcast"],
    ),
    (&["sem_wait", "sem_timedwait"], &["sem_post"]),
];

const MAX_QUEUE_LENGTH: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) struct WakerActivity {
    pub(crate) thread: ThreadId,
    /// The program's function in which it spent the most of that time.
    pub(crate) function: Option<FunctionKey>,
}

pub(super) fn of(
    selection: &Selection,
    calls: &[Call],
    excesses: &[Option<Excess>],
    paths: &mut OwnPaths,
) -> Vec<Option<WakerActivity>> {
    let waits = calls
        .iter()
        .zip(excesses)
        .map(|(call, excess)| Some((call, excess.filter(|it| it.state != State::Running)?)));
    let wakers = match selection.profile.holds.calls {
        true => traced_wakers(selection, &Vec::from_iter(waits)),
        false => waits
            .map(|it| it.and_then(|(call, excess)| recorded_waker(selection, call, excess)))
            .collect(),
    };
    let mut parts =
        breakdown::parts_of(selection, &Vec::from_iter(wakers.iter().flatten())).into_iter();
    let mut describe = |waker: &Call| {
        let mut times = FxHashMap::<_, f64>::default();
        for ((leaf_stack, _), time) in parts.next().into_iter().flatten() {
            *times.entry(leaf_stack.and_then(|it| paths.function(it))).or_default() += time;
        }
        let function = times.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        WakerActivity { thread: waker.thread, function: function.and_then(|it| it.0) }
    };
    wakers.iter().map(|it| it.as_ref().map(&mut describe)).collect()
}

fn during(thread: ThreadId, Range { start, end }: Range<Nanos>) -> Call {
    Call { elapsed: end - start, thread, start, end }
}

/// The waker of the longest wait at the excess's stack, during that wait.
fn recorded_waker(selection: &Selection, call: &Call, excess: Excess) -> Option<Call> {
    let (schedule, period) = (&selection.profile.schedule, call.period());
    let waits = schedule.lane(call.thread).intervals(&period).map(|it| it.clipped(&period));
    let waits = waits
        .filter(|it| it.wait().map(|it| schedule.wait(it).stack.leaf_stack) == excess.leaf_stack);
    let longest = waits.max_by_key(|it| it.length())?;
    let mut found = during(schedule.waker(longest.waker?).thread()?, longest.start..longest.end);
    // In a queue for a lock, each is woken by the one before it, which has mostly waited itself.
    for _ in 0..MAX_QUEUE_LENGTH {
        let period = found.period();
        let waits = schedule.lane(found.thread).intervals(&period).map(|it| it.clipped(&period));
        let longest =
            waits.max_by_key(|it| it.length()).filter(|it| it.length() > found.elapsed / 2);
        let Some((waker, wait)) =
            longest.and_then(|it| Some((schedule.waker(it.waker?).thread()?, it)))
        else {
            break;
        };
        found = during(waker, wait.start..wait.end);
    }
    Some(found)
}

/// The thread that made the last matching call during each wait, if no other made one during it.
fn traced_wakers(selection: &Selection, waits: &[Option<(&Call, Excess)>]) -> Vec<Option<Call>> {
    let (profile, code) = (selection.profile, selection.code());
    let name = |key| code.function(key).name.trim_start_matches('_');
    let wanted = |wait: &Option<(&Call, Excess)>| {
        let (call, excess) = (*wait)?;
        let pair = WAKING_CALLS
            .iter()
            .find(|it| excess.leaf.is_some_and(|leaf| starts_with_any(name(leaf), it.0)))?;
        let mut longest =
            LongestWait { period: call.period(), leaf_stack: excess.leaf_stack?, found: 0..0 };
        walk(profile, call.thread, &selection.scope, &mut longest);
        Some((call.thread, longest.found, pair.1))
    };
    // Each takes a pass over its thread's calls.
    const MAX_WAITS: usize = 10;
    let wanted = Vec::from_iter(waits.iter().take(MAX_WAITS).map(wanted));
    let mut wakers = vec![Vec::new(); waits.len()];
    for thread in selection.traced_threads().filter(|_| wanted.iter().any(Option::is_some)) {
        selection.for_each_call(thread, |call, is_exit| {
            for (wanted, wakers) in wanted.iter().zip(&mut wakers).filter(|_| !is_exit) {
                let Some((waiter, period, names)) = wanted else { continue };
                if thread != *waiter
                    && period.contains(&call.start)
                    && starts_with_any(name(call.function), names)
                {
                    wakers.push(during(thread, period.start..call.start));
                }
            }
        });
    }
    let only = |mut wakers: Vec<Call>| {
        wakers.pop().filter(|last| wakers.iter().all(|it| it.thread == last.thread))
    };
    wakers.into_iter().map(only).collect()
}

struct LongestWait {
    period: Range<Nanos>,
    leaf_stack: u32,
    found: Range<Nanos>,
}

impl CallVisitor for LongestWait {
    fn enter(&mut self, _: Nanos, _: u32, _: bool) {}

    fn spend(&mut self, period: Range<Nanos>, leaf_stack: u32, _: CallTime) {
        let is_longer = period.end - period.start > self.found.end - self.found.start;
        if leaf_stack == self.leaf_stack && self.period.contains(&period.start) && is_longer {
            self.found = period;
        }
    }

    fn leave(&mut self, _: Nanos, _: bool) {}
}
