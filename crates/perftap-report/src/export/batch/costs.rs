//! Spreads a selection's cost over intervals.

use std::ops::Range;

use perftap_format::{Nanos, ProcessId, ThreadId};
use rustc_hash::FxHashMap;

use crate::model::{AllocationEvent, LifetimeClass, ThreadActivity};
use crate::{Metric, Selection};

/// Over a longer time, the intervals get longer. A day has fewer of 10 s.
const MAX_INTERVALS: u64 = 10_000;

pub(super) struct Intervals {
    period: Range<Nanos>,
    length: Nanos,
    last: u32,
}

impl Intervals {
    /// The last one takes what is left over, if that is less than half of one.
    pub(super) fn new(period: Range<Nanos>, length: Nanos) -> Self {
        let whole = period.end - period.start;
        let length = length.min(whole).max(whole.div_ceil(MAX_INTERVALS)).max(1);
        Self { period, length, last: ((whole + length / 2) / length).saturating_sub(1) as u32 }
    }

    pub(super) fn period(&self, interval: u32) -> Range<Nanos> {
        let start = self.period.start + u64::from(interval) * self.length;
        start..if interval == self.last { self.period.end } else { start + self.length }
    }

    /// Divides all time at the starts of intervals, into at most this many parts.
    pub(super) fn parts(&self, count: u64) -> Vec<Range<Nanos>> {
        let step = u64::from(self.last + 1).div_ceil(count.max(1)) as usize;
        let starts = (0..=self.last).step_by(step).skip(1).map(|it| self.period(it).start);
        let edges = Vec::from_iter([0].into_iter().chain(starts).chain([Nanos::MAX]));
        edges.array_windows().map(|&[start, end]| start..end).collect()
    }

    fn at(&self, time: Nanos) -> u32 {
        (time.saturating_sub(self.period.start) / self.length).min(self.last.into()) as u32
    }

    /// Divides a weight among the intervals that a period overlaps. The parts add up exactly.
    fn spread(&self, start: Nanos, length: Nanos, weight: u64, mut add: impl FnMut(u32, u64)) {
        let (last, mut given) = (self.at(start + length.saturating_sub(1)), 0);
        for interval in self.at(start)..last {
            let covered = u128::from(self.period(interval).end - start);
            let so_far = (u128::from(weight) * covered / u128::from(length)) as u64;
            add(interval, so_far - std::mem::replace(&mut given, so_far));
        }
        add(last, weight - given);
    }
}

/// The value of one stack of some threads in one interval.
pub(super) struct Cost {
    pub(super) interval: u32,
    pub(super) owner: u32,
    pub(super) node: u32,
    pub(super) value: u64,
}

/// The costs of each sample type: one, or the objects and bytes that were allocated and that are in use.
/// Only a heap's are not limited to the `period`.
pub(super) fn of(
    selection: &Selection,
    period: Range<Nanos>,
    intervals: &Intervals,
    owner_of: impl Fn(ThreadId) -> u32,
) -> Vec<Vec<Cost>> {
    if selection.metric.is_of_heap() {
        return of_heap(selection, intervals, owner_of).into();
    }
    let mut sums = FxHashMap::<_, u64>::default();
    selection.for_each_charge_in(&selection.scope.narrowed(period), |it| {
        intervals.spread(it.time, it.length, it.weight, |interval, value| {
            *sums.entry((interval, owner_of(it.thread), it.node)).or_default() += value
        })
    });
    let cost = |((interval, owner, node), value)| Cost { interval, owner, node, value };
    vec![sums.into_iter().filter(|it| it.1 > 0).map(cost).collect()]
}

fn of_heap(
    selection: &Selection,
    intervals: &Intervals,
    owner_of: impl Fn(ThreadId) -> u32,
) -> [Vec<Cost>; 4] {
    // The objects and bytes that were allocated, and the change in those in use.
    let mut sums = FxHashMap::<_, [i64; 4]>::default();
    selection.profile.heap.replay(|it, event| {
        // A block from before the time range is still in use in it.
        let is_kept = selection.scope.has_thread(it.thread) && it.allocated_at < selection.scope.to;
        let node = selection.node_of(it.leaf_stack).filter(|_| is_kept);
        let (Some(node), [count, bytes]) = (node, [it.count, it.bytes].map(|it| it as i64)) else {
            return;
        };
        let first = intervals.at(it.allocated_at);
        let (interval, change) = match event {
            AllocationEvent::Allocated if it.allocated_at < intervals.period.start => {
                (first, [0, 0, count, bytes])
            }
            AllocationEvent::Allocated => (first, [count, bytes, count, bytes]),
            // What a process leaves behind counts in the interval in which it ends.
            AllocationEvent::Ended(lifetime, time, _) => {
                let is_kept = lifetime == LifetimeClass::Alive || time >= selection.scope.to;
                (intervals.at(time).max(first) + u32::from(is_kept), [0, 0, -count, -bytes])
            }
        };
        let sum = sums.entry((owner_of(it.thread), node, interval)).or_default();
        sum.iter_mut().zip(change).for_each(|(sum, change)| *sum += change);
    });
    let mut sums = Vec::from_iter(sums);
    sums.sort_unstable();
    let mut tables = [const { Vec::new() }; 4];
    for changes in sums.chunk_by(|a, b| (a.0.0, a.0.1) == (b.0.0, b.0.1)) {
        let mut values = [0; 4];
        for (index, &((owner, node, first), change)) in changes.iter().enumerate() {
            values = [change[0], change[1], values[2] + change[2], values[3] + change[3]];
            let next =
                changes.get(index + 1).map_or(first + 1, |it| it.0.2).min(intervals.last + 1);
            for (kind, &value) in values.iter().enumerate().filter(|it| *it.1 > 0) {
                let covered = first..if kind < 2 { first + 1 } else { next };
                tables[kind].extend(covered.map(|interval| Cost {
                    interval,
                    owner,
                    node,
                    value: value as u64,
                }));
            }
        }
    }
    tables
}

/// A quality figure that no stack tells, for each interval and resource: the CPU time by the kernel's
/// account, or the time for which the threads' states were lost.
pub(super) fn totals(
    selection: &Selection,
    part: Range<Nanos>,
    intervals: &Intervals,
    resource_of: &[u32],
) -> FxHashMap<(u32, u32), (&'static str, u64)> {
    let period = part.start.max(intervals.period.start)..part.end.min(intervals.period.end);
    let (profile, scope, mut totals) =
        (selection.profile, &selection.scope.narrowed(part), FxHashMap::default());
    let mut add = |key, process: ProcessId, period: Range<Nanos>, weight| {
        intervals.spread(period.start, period.end - period.start, weight, |interval, value| {
            totals.entry((interval, resource_of[process.index()])).or_insert((key, 0)).1 += value
        })
    };
    if selection.metric == Metric::Cpu && scope.whole_processes {
        let times = profile.cpu_times.iter().filter(|it| scope.overlaps(it.start, it.end));
        for it in times.filter(|it| scope.has_process(it.process)) {
            let period = it.start.max(scope.from)..it.end.min(scope.to);
            add("kernel_cpu", it.process, period, scope.clip(it.start, it.end, it.total));
        }
    } else if selection.metric.is_timed() {
        for thread in profile.schedule.threads().filter(|&it| scope.has_thread(it)) {
            let all = profile.schedule.lane(thread).intervals(&period);
            for it in all.filter(|it| it.activity == ThreadActivity::Lost) {
                let (part, process) =
                    (it.clipped(&period), profile.threads[thread.index()].process);
                add("lost_thread_time", process, part.start..part.end, part.length());
            }
        }
    }
    totals
}
