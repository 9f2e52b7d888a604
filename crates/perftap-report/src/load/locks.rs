//! Tells a lock by its behaviour, whatever it is built from: threads take turns.
//!
//! Each waits at one place until another, which has waited there too, ends its own turn. A pipeline
//! differs in that its wake-ups go one way. A thread pool and a barrier differ in that the work is not
//! done in the call that both waits and wakes.

use std::cmp::Reverse;
use std::ops::Range;

use perftap_format::{Nanos, Resource, ResourceId, ThreadId, WaitId, WakerId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{FrameKind, FunctionKey, OwnPath, OwnPaths, Profile, Site, Wait, WaitReason};

/// Of more intervals than this, evenly spaced ones are examined.
const MAX_INTERVALS: usize = 200_000;
const MIN_HANDOFFS: usize = 6;
/// Only the objects with the most waiting are examined.
const MAX_OBJECTS: usize = 32;
/// The most turns of one object whose stacks are compared.
const MAX_TURNS: usize = 60;
/// How many of the waker's intervals a turn is traced back.
const MAX_TURN_INTERVALS: usize = 200;

/// What a lock is known by. A runtime may park each waiter on a futex of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Object {
    Resource(ResourceId),
    WaitedForIn(FunctionKey),
}

/// A wait that another thread has ended.
#[derive(Clone, Copy)]
struct Handoff {
    wait: WaitId,
    wakee: ThreadId,
    waker: ThreadId,
    release: WakerId,
    start: Nanos,
    end: Nanos,
}

/// Gives the reason [`WaitReason::Lock`] to the waits that behave like one.
pub(super) fn mark_locks(profile: &mut Profile) {
    if profile.schedule.waits.is_empty() {
        return;
    }
    let mut paths = OwnPaths::new(profile);
    let objects = Vec::from_iter(profile.schedule.waits.iter().map(|it| {
        let function = paths.of(it.stack.leaf_stack).innermost();
        function.filter(|_| may_be_lock(it)).map_or([None; 2], |f| objects_of(profile, it, f))
    }));
    let mut found = Vec::from_iter(handoffs(profile, &objects));
    found.retain(|it| it.1.len() >= MIN_HANDOFFS);
    found.sort_by_cached_key(|it| (Reverse(time_of(&it.1)), it.0));
    // The same function may wait elsewhere for something else, such as time to pass.
    let mut locks = FxHashSet::default();
    for (object, handoffs) in
        found.into_iter().filter(|it| is_mutual(it.0, &it.1)).take(MAX_OBJECTS)
    {
        let has_object = |wait: WaitId| objects[wait.index()].contains(&Some(object));
        if has_turns(profile, object, &handoffs, has_object, &mut paths) {
            locks.extend(
                handoffs.iter().map(|it| (object, profile.schedule.wait(it.wait).stack.leaf_stack)),
            );
        }
    }
    for (wait, objects) in profile.schedule.waits.iter_mut().zip(objects) {
        if objects.into_iter().flatten().any(|it| locks.contains(&(it, wait.stack.leaf_stack))) {
            wait.reason = WaitReason::Lock;
        }
    }
}

fn time_of(handoffs: &[Handoff]) -> u128 {
    handoffs.iter().map(|it| u128::from(it.end - it.start)).sum()
}

fn may_be_lock(wait: &Wait) -> bool {
    use WaitReason::*;
    matches!(wait.reason, Condition | Semaphore | Parked | Poll | Transfer | Unknown)
}

fn objects_of(profile: &Profile, wait: &Wait, function: FunctionKey) -> [Option<Object>; 2] {
    let resource = wait.resource.map(|id| &profile.schedule.resources[id.index()].0);
    let is_futex = matches!(resource, Some(Resource::Futex { .. }));
    [wait.resource.map(Object::Resource), is_futex.then_some(Object::WaitedForIn(function))]
}

fn handoffs(profile: &Profile, objects: &[[Option<Object>; 2]]) -> FxHashMap<Object, Vec<Handoff>> {
    let (schedule, mut found) = (&profile.schedule, FxHashMap::<_, Vec<_>>::default());
    let indices = |thread| schedule.lane(thread).indices(&(0..Nanos::MAX));
    let all: usize = schedule.threads().map(|it| indices(it).len()).sum();
    let mut random = fastrand::Rng::with_seed(1);
    let stride = all.div_ceil(MAX_INTERVALS).max(1);
    for wakee in schedule.threads() {
        let Range { end, .. } = indices(wakee);
        // A fixed stride would fall into step with the cycle of running, blocked and woken.
        for index in (0..end).step_by(stride).map(|it| (it + random.usize(..stride)).min(end - 1)) {
            let interval = schedule.lane(wakee).get(index);
            let Some((wait, release)) = interval.wait().zip(interval.waker) else { continue };
            let Some(waker) = schedule.waker(release).thread() else { continue };
            let (start, end) = (interval.start, interval.end);
            for &object in objects[wait.index()].iter().flatten() {
                let handoff = Handoff { wait, wakee, waker, release, start, end };
                found.entry(object).or_default().push(handoff);
            }
        }
    }
    found
}

/// Whether most of the waiting is among threads that wake each other, directly or in a ring.
///
/// Threads that wait on one object need no ring: an unfair lock lets each finish before the next begins.
fn is_mutual(object: Object, handoffs: &[Handoff]) -> bool {
    if let Object::Resource(_) = object {
        let wakees = FxHashSet::from_iter(handoffs.iter().map(|it| it.wakee));
        let by_wakees =
            Vec::from_iter(handoffs.iter().copied().filter(|it| wakees.contains(&it.waker)));
        return time_of(&by_wakees) > time_of(handoffs) / 4;
    }
    const MAX_ROUNDS: usize = 64;
    // A pipeline's wake-ups go the other way a few times, when a stage has been stalled.
    const MAX_RATIO: usize = 20;
    let mut counts = FxHashMap::<ThreadId, [usize; 2]>::default();
    for it in handoffs {
        counts.entry(it.waker).or_default()[0] += 1;
        counts.entry(it.wakee).or_default()[1] += 1;
    }
    let takes_turns =
        |thread| matches!(counts[&thread], [a, b] if a.max(b) <= MAX_RATIO * a.min(b));
    let mut kept = handoffs.to_vec();
    kept.retain(|it| takes_turns(it.waker) && takes_turns(it.wakee));
    for _ in 0..MAX_ROUNDS {
        let wakers = FxHashSet::from_iter(kept.iter().map(|it| it.waker));
        let (wakees, count) = (FxHashSet::from_iter(kept.iter().map(|it| it.wakee)), kept.len());
        kept.retain(|it| wakers.contains(&it.wakee) && wakees.contains(&it.waker));
        if kept.len() == count {
            return time_of(&kept) > time_of(handoffs) / 2;
        }
    }
    false
}

/// Whether the wakers spend the time before each handoff in the call that waits and wakes.
fn has_turns(
    profile: &Profile,
    object: Object,
    handoffs: &[Handoff],
    has_object: impl Fn(WaitId) -> bool,
    paths: &mut OwnPaths,
) -> bool {
    let (schedule, mut fitting, mut known) = (&profile.schedule, 0, 0);
    for handoff in handoffs.iter().step_by(handoffs.len().div_ceil(MAX_TURNS)) {
        let lane = schedule.lane(handoff.waker);
        let mut earlier = lane.intervals(&(0..handoff.end)).rev().take(MAX_TURN_INTERVALS);
        let acquisition = earlier.find(|it| {
            let is_woken = it.waker.is_some_and(|it| schedule.waker(it).thread().is_some());
            is_woken && it.wait().is_some_and(&has_object)
        });
        let start = acquisition.map_or(0, |it| it.end).max(handoff.start).min(handoff.end);
        let Some(turn) = stack_during(profile, handoff.waker, start..handoff.end) else { continue };
        let release = paths.of(schedule.waker(handoff.release).stack.leaf_stack);
        let acquire = schedule.wait(acquisition.and_then(|it| it.wait()).unwrap_or(handoff.wait));
        let is_condition = acquire.reason == WaitReason::Condition;
        let [acquire, turn] = [acquire.stack.leaf_stack, turn].map(|it| paths.of(it));
        let holder = |path: &OwnPath| path.holder(&release).map(|it| it.1);
        // At a barrier, the call that waits is the one that wakes.
        let is_one_call = acquire.len() == release.len()
            && acquire.sites().iter().zip(release.sites()).all(|it| std::ptr::eq(*it.0, *it.1))
            && acquire
                .sites()
                .last()
                .is_some_and(|it| it.address.is_some() && is_native(profile, it));
        // A thread's main loop pops from a queue, works and pushes, as if it took and released a lock.
        let is_queue = acquire.holder(&release).is_some_and(|(depth, _)| {
            let waits_in_callee = depth + 1 < acquire.len();
            waits_in_callee
                && (matches!(object, Object::WaitedForIn(_)) || is_condition && depth == 0)
        });
        known += 1;
        fitting += usize::from(
            !is_one_call
                && !is_queue
                && holder(&acquire).is_some()
                && holder(&acquire) == holder(&turn),
        );
    }
    fitting * 2 > known && fitting >= MIN_HANDOFFS / 2
}

fn is_native(profile: &Profile, site: &Site) -> bool {
    profile.code.kind(site.function) == FrameKind::Native
}

/// The stack of a thread in the middle of a period, or that of a sample in it.
fn stack_during(profile: &Profile, thread: ThreadId, period: Range<Nanos>) -> Option<u32> {
    let middle = period.start.midpoint(period.end);
    let interval = profile.schedule.lane(thread).at(middle)?;
    if interval.activity.is_blocked() {
        return Some(profile.schedule.wait(interval.wait()?).stack.leaf_stack);
    }
    let mut nearest = None;
    profile.samples.for_each_in(period, |time, of, leaf_stack, _| {
        let sample = Some((time.abs_diff(middle), leaf_stack));
        if of == thread && (nearest.is_none() || sample < nearest) {
            nearest = sample;
        }
    });
    nearest.map(|it| it.1)
}
