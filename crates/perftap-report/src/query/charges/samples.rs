//! The metrics of samples, and of the gaps in which none were taken.

use super::{Charge, Summand};
use crate::model::{Profile, UseIndex};
use crate::query::{Metric, Scope};

pub(super) fn charges(
    metric: Metric,
    index: UseIndex,
    profile: &Profile,
    scope: &Scope,
    mut visit: impl FnMut(Charge),
) {
    profile.samples.for_each_excluding(
        index,
        scope.from..scope.to,
        |time, thread, node, weight| {
            if scope.has_thread(thread) {
                let weight = if metric == Metric::Samples { 1 } else { weight };
                visit(Charge { time, thread, node, length: 0, weight, count: 1, sampled: true });
            }
        },
    );
    for (thread, node, weight, count) in profile.samples.sums().filter(|it| scope.has_thread(it.0))
    {
        let weight = if metric == Metric::Samples { count } else { weight };
        visit(Charge { time: 0, thread, node, length: 0, weight, count, sampled: true });
    }
}

pub(super) fn block_summands(
    metric: Metric,
    profile: &Profile,
    scope: &Scope,
    mut visit: impl FnMut(Summand),
) {
    let cost = |count: u32, weight| if metric == Metric::Samples { count.into() } else { weight };
    for block in profile.samples.blocks_in(scope.from..scope.to) {
        for it in &block.stacks {
            visit(Summand::OfStack { leaf_stack: it.id, weight: cost(it.count, it.weight) });
        }
        for it in &block.threads {
            let (weight, count) = (cost(it.count, it.weight), it.count.into());
            visit(Summand::OfThread { thread: it.id, weight, count });
        }
    }
}

pub(super) fn goroutine_charges(profile: &Profile, scope: &Scope, mut visit: impl FnMut(Charge)) {
    for it in profile.schedule.goroutines.waits.iter().filter(|it| scope.has_thread(it.thread)) {
        let (weight, time) = (scope.clip(it.start, it.end, it.time), it.start.max(scope.from));
        if weight > 0 {
            let (thread, node) = (it.thread, it.leaf_stack);
            visit(Charge { time, length: 0, thread, node, weight, count: 1, sampled: true });
        }
    }
}

pub(super) fn throw_charges(profile: &Profile, scope: &Scope, mut visit: impl FnMut(Charge)) {
    for &(time, thread, node) in &profile.exceptions.throws {
        if scope.has_thread(thread) && (scope.from..scope.to).contains(&time) {
            visit(Charge { time, thread, node, length: 0, weight: 1, count: 1, sampled: true });
        }
    }
}

pub(super) fn gap_charges(profile: &Profile, scope: &Scope, mut visit: impl FnMut(Charge)) {
    for gap in profile.gaps.iter().filter(|gap| scope.has_thread(gap.thread)) {
        let weight = scope.clip(gap.start, gap.end, gap.weight);
        if weight > 0 {
            let (time, thread) = (gap.start.max(scope.from), gap.thread);
            let node = profile.stacks.leaf_stack_of_gap(gap.cause);
            let length = gap.end.min(scope.to) - time;
            visit(Charge { time, length, thread, node, weight, count: 0, sampled: false });
        }
    }
}
