//! The metrics of thread states: off-CPU time by cause, and wall-clock time.

use perftap_format::GapCause;

use super::{Charge, Summand, samples};
use crate::model::{Profile, ThreadActivity, UseIndex};
use crate::query::{Metric, Scope};

pub(super) fn charges(
    metric: Metric,
    profile: &Profile,
    scope: &Scope,
    mut visit: impl FnMut(Charge),
) {
    let (schedule, range) = (&profile.schedule, scope.from..scope.to);
    let counted = ThreadActivity::ALL.map(|it| it != ThreadActivity::Running && metric.counts(it));
    // Copied out of the waits for cache locality.
    let leaf_stacks =
        schedule.waits.iter().map(|it| scope.has_wait(it).then_some(it.stack.leaf_stack));
    let leaf_stacks = Vec::from_iter(leaf_stacks);
    let lost = scope.object.is_none().then(|| profile.stacks.leaf_stack_of_gap(GapCause::Lost));
    for thread in schedule.threads().filter(|&thread| scope.has_thread(thread)) {
        for interval in schedule.lane(thread).intervals(&range) {
            if !counted[interval.activity as usize] {
                continue;
            }
            let (part, wait) = (interval.clipped(&range), interval.wait());
            let Some(node) = wait.map_or(lost, |id| leaf_stacks[id.0 as usize]) else { continue };
            let (time, length) = (part.start, part.length());
            visit(Charge {
                time,
                length,
                thread,
                node,
                weight: length,
                count: wait.is_some().into(),
                sampled: wait.is_some(),
            });
        }
        for (part, it) in schedule.summed_waits_in(thread, range.clone()) {
            let is_counted = counted[schedule.wait(it.wait).activity as usize];
            if let Some(node) = leaf_stacks[it.wait.index()].filter(|_| is_counted) {
                let (time, length) = (part.start, part.end - part.start);
                visit(Charge {
                    time,
                    length,
                    thread,
                    node,
                    weight: it.time,
                    count: it.count.into(),
                    sampled: true,
                });
            }
        }
    }
    if metric.counts(ThreadActivity::Running) && scope.object.is_none() {
        running_charges(profile, scope, visit);
    }
}

pub(super) fn indexed_charges(
    metric: Metric,
    profile: &Profile,
    scope: &Scope,
    mut visit: impl FnMut(Charge),
) {
    let Some(summed) = profile.schedule.indexed.as_ref().filter(|_| metric.is_timed()) else {
        return;
    };
    let mut threads = vec![None; profile.processes.len()];
    for thread in profile.schedule.threads().filter(|&it| scope.has_thread(it)) {
        threads[profile.threads[thread.index()].process.index()].get_or_insert(thread);
    }
    let (time, length) = (scope.from, scope.to.min(profile.duration) - scope.from);
    for (&(wait, process), stats) in &summed.by_wait {
        let wait = profile.schedule.wait(wait);
        if let Some(thread) = threads[process.index()].filter(|_| metric.counts(wait.activity)) {
            let (node, weight, count) = (wait.stack.leaf_stack, stats.time, stats.count);
            visit(Charge { time, length, thread, node, weight, count, sampled: true });
        }
    }
}

pub(super) fn summands(
    metric: Metric,
    profile: &Profile,
    scope: &Scope,
    mut visit: impl FnMut(Summand),
) {
    let Some(summed) = profile.schedule.indexed.as_ref().filter(|_| metric.is_timed()) else {
        return;
    };
    indexed_charges(metric, profile, scope, |it| {
        visit(Summand::OfStack { leaf_stack: it.node, weight: it.weight })
    });
    for (&(thread, activity), &(count, weight)) in &summed.by_thread {
        if scope.has_thread(thread) && metric.counts(activity) {
            visit(Summand::OfThread { thread, weight, count });
        }
    }
}

/// Distributes each thread's running time, which is known exactly, over its samples.
fn running_charges(profile: &Profile, scope: &Scope, mut visit: impl FnMut(Charge)) {
    let (schedule, range) = (&profile.schedule, scope.from..scope.to);
    let running = |thread| {
        schedule.lane(thread).times(&range)[ThreadActivity::Running]
            * u64::from(scope.has_thread(thread))
    };
    // For each thread: the time left to distribute, and the weight of the remaining samples.
    let mut left: Vec<_> = schedule.threads().map(|thread| (running(thread), 0)).collect();
    samples::charges(Metric::Cpu, UseIndex::Never, profile, scope, |sample| {
        left[sample.thread.index()].1 += sample.weight
    });
    samples::charges(Metric::Cpu, UseIndex::Never, profile, scope, |sample| {
        let (time, weights) = &mut left[sample.thread.index()];
        let weight =
            (u128::from(*time) * u128::from(sample.weight) / u128::from(*weights).max(1)) as u64;
        (*time, *weights) = (*time - weight, *weights - sample.weight);
        visit(Charge { weight, ..sample });
    });
    for (thread, (weight, _)) in schedule.threads().zip(left).filter(|it| it.1.0 > 0) {
        let (lifetime, node) = (
            schedule.lane(thread).lifetime(),
            profile.stacks.leaf_stack_of_gap(GapCause::Unsampled),
        );
        let time = lifetime.start.max(scope.from);
        visit(Charge {
            time,
            length: lifetime.end.min(scope.to) - time,
            thread,
            node,
            weight,
            count: 0,
            sampled: false,
        });
    }
}
