//! Where the time of calls or spans has gone: by traced calls, or else by waits and samples.

use std::ops::Range;

use perftap_format::calls::{CallTime, CallVisitor};
use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::Call;
use crate::Selection;
use crate::model::WaitReason;
use crate::query::walk;

/// What a thread was doing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum State {
    Running,
    Waiting(WaitReason),
    /// The recording does not say why.
    OffCpu,
    /// Short waits and runs, of which only sums were recorded.
    Summed,
}

/// The time in each leaf stack, if that is known, and state.
pub(super) type Parts = FxHashMap<(Option<u32>, State), f64>;

impl State {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Summed => "summed",
            Self::Waiting(reason) => reason.name(),
            Self::OffCpu => "off-CPU",
        }
    }
}

/// The parts of each slow call, and the mean of those of the typical ones.
pub(super) fn of(selection: &Selection, slow: &[Call], typical: &[Call]) -> (Vec<Parts>, Parts) {
    let calls = Vec::from_iter(slow.iter().chain(typical));
    let mut parts = parts_of(selection, &calls);
    let mut mean = Parts::default();
    for (key, time) in parts.drain(slow.len()..).flatten() {
        *mean.entry(key).or_default() += time / typical.len() as f64;
    }
    (parts, mean)
}

pub(super) fn parts_of(selection: &Selection, calls: &[&Call]) -> Vec<Parts> {
    let (profile, mut parts) = (selection.profile, vec![Parts::default(); calls.len()]);
    let mut by_thread = FxHashMap::<ThreadId, Vec<(Range<Nanos>, usize)>>::default();
    for (index, call) in calls.iter().enumerate() {
        by_thread.entry(call.thread).or_default().push((call.period(), index));
    }
    by_thread.values_mut().for_each(|it| it.sort_unstable_by_key(|it| it.0.start));
    if profile.holds.calls {
        for thread in selection.traced_threads() {
            let Some(periods) = by_thread.get(&thread) else { continue };
            walk(profile, thread, &selection.scope, &mut Traced { periods, parts: &mut parts });
        }
        return parts;
    }
    let mut samples = FxHashMap::<ThreadId, Vec<_>>::default();
    let extent =
        calls.iter().map(|it| it.period()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    profile.samples.for_each_in(extent.unwrap_or_default(), |time, thread, leaf_stack, weight| {
        if by_thread.contains_key(&thread) {
            samples.entry(thread).or_default().push((time, leaf_stack, weight));
        }
    });
    samples.values_mut().for_each(|it| it.sort_unstable());
    for (call, parts) in calls.iter().zip(&mut parts) {
        let own = samples.get(&call.thread).map_or(&[][..], |all| {
            let index = |time| all.partition_point(|it| it.0 < time);
            &all[index(call.start)..index(call.end)]
        });
        add_sampled(selection, call, own, parts);
    }
    parts
}

fn add_sampled(
    selection: &Selection,
    call: &Call,
    samples: &[(Nanos, u32, u64)],
    parts: &mut Parts,
) {
    let (profile, period) = (selection.profile, call.period());
    let mut add = |key, time: f64| *parts.entry(key).or_default() += time;
    let mut running = 0;
    for interval in profile.schedule.lane(call.thread).intervals(&period) {
        let length = interval.clipped(&period).length();
        match interval.wait().map(|it| profile.schedule.wait(it)) {
            Some(wait) => {
                add((Some(wait.stack.leaf_stack), State::Waiting(wait.reason)), length as f64)
            }
            None if interval.is_summed() => add((None, State::Summed), length as f64),
            None => running += length * u64::from(interval.cpu().is_some()),
        }
    }
    let weight = samples.iter().map(|it| it.2).sum::<u64>();
    if !profile.holds.waits {
        running = weight.min(call.elapsed);
        add((None, State::OffCpu), (call.elapsed - running) as f64);
    }
    if weight == 0 {
        return add((None, State::Running), running as f64);
    }
    for &(_, leaf_stack, own) in samples {
        add((Some(leaf_stack), State::Running), running as f64 * own as f64 / weight as f64);
    }
}

struct Traced<'a> {
    /// Those that have not ended, by their start, each with its index in `parts`.
    periods: &'a [(Range<Nanos>, usize)],
    parts: &'a mut [Parts],
}

impl CallVisitor for Traced<'_> {
    fn enter(&mut self, _: Nanos, _: u32, _: bool) {}

    fn spend(&mut self, period: Range<Nanos>, leaf_stack: u32, time: CallTime) {
        while self.periods.first().is_some_and(|it| it.0.end <= period.start) {
            self.periods = &self.periods[1..];
        }
        for (own, index) in self.periods.iter().take_while(|it| it.0.start < period.end) {
            let common = period.end.min(own.end).saturating_sub(period.start.max(own.start));
            let share = common as f64 / (period.end - period.start).max(1) as f64;
            let state =
                if time.application < time.elapsed { State::OffCpu } else { State::Running };
            *self.parts[*index].entry((Some(leaf_stack), state)).or_default() +=
                time.elapsed as f64 * share;
        }
    }

    fn leave(&mut self, _: Nanos, _: bool) {}
}
