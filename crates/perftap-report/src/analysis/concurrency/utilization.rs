//! CPU utilization over time.

use std::ops::Range;

use perftap_format::Nanos;

use super::slice_edges;
use crate::Selection;
use crate::model::{Schedule, ThreadActivity};

/// Utilization in one slice of time. The values are mean numbers of CPUs or threads over the
/// collected time: two half-busy CPUs count as one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Its start.
    pub start: Nanos,
    /// Its end, exclusive.
    pub end: Nanos,
    /// The part of the slice in which at least one thread's state is known.
    pub collected: Nanos,
    /// CPUs that ran the selected threads.
    pub target: f64,
    /// Selected threads that were runnable but waiting for a CPU.
    pub runnable: f64,
    /// CPUs that ran anything else; `None` if that was not recorded.
    pub others: Option<f64>,
    /// Idle CPUs; `None` if that was not recorded.
    pub idle: Option<f64>,
    /// CPUs' worth of time that a cgroup quota throttled.
    pub throttled: f64,
}

/// CPU utilization in equal slices of the selected time range.
pub fn utilization(selection: &Selection, slices: usize) -> Vec<Usage> {
    let (schedule, edges) = (&selection.profile.schedule, slice_edges(&selection.range(), slices));
    let mut usage: Vec<_> =
        edges.windows(2).map(|it| Usage { start: it[0], end: it[1], ..Usage::default() }).collect();
    for period in collected_periods(schedule, &selection.range()) {
        overlaps(&edges, period)
            .for_each(|(index, part)| usage[index].collected += part.end - part.start);
    }
    let length = |slice: &Usage| slice.collected.max(1) as f64;
    for (_, lane) in selection.lanes() {
        for (slice, times) in usage.iter_mut().zip(lane.slices(&edges)) {
            slice.target += times[ThreadActivity::Running] as f64 / length(slice);
            slice.runnable += times[ThreadActivity::Preempted] as f64 / length(slice);
        }
    }
    let threads = ThreadTimes::new(schedule, &edges);
    // For each slice: the time covered by readings, the total CPU time, and the idle CPU time.
    let mut read = vec![(0.0, 0.0, 0.0); usage.len()];
    for it in schedule.cpu_usage.iter().filter(|it| it.start < it.end) {
        // A CPU can have been idle only while no target ran on it.
        let all = |part: &Range<Nanos>| (part.end - part.start) as f64 * f64::from(it.cores);
        let free = |part: &Range<Nanos>| (all(part) - threads.running(part)).max(0.0);
        for (index, part) in overlaps(&edges, it.start..it.end) {
            read[index].0 += (part.end - part.start) as f64;
            read[index].1 += all(&part);
            read[index].2 += it.idle as f64 * free(&part) / free(&(it.start..it.end)).max(1.0);
        }
    }
    let is_known = |it: &(&mut Usage, (f64, f64, f64))| it.0.collected > 0 && it.1.0 > 0.0;
    for (slice, (time, all, idle)) in usage.iter_mut().zip(read).filter(is_known) {
        // The readings are coarser than the intervals, so the intervals win where they disagree.
        let free = (all / time - slice.target).max(0.0);
        let idle = (idle / time).min(free);
        (slice.idle, slice.others) = (Some(idle), Some(free - idle));
    }
    for it in schedule.throttling.iter().filter(|it| it.start < it.end) {
        // A quota throttles threads only while they are runnable.
        for (index, part) in overlaps(&edges, it.start..it.end) {
            let share = threads.preempted(&part) / threads.preempted(&(it.start..it.end)).max(1.0);
            usage[index].throttled += it.throttled as f64 * share / length(&usage[index]);
        }
    }
    usage
}

/// The slices that a period overlaps, each with its part of the period.
fn overlaps(edges: &[Nanos], period: Range<Nanos>) -> impl Iterator<Item = (usize, Range<Nanos>)> {
    let Range { start, end } = period;
    let first = edges[1..].partition_point(|&edge| edge <= start);
    let later = edges.windows(2).enumerate().skip(first).take_while(move |(_, it)| it[0] < end);
    later.map(move |(index, it)| (index, it[0].max(start)..it[1].min(end)))
}

/// The periods around a range in which some thread was neither paused nor lost, in order.
fn collected_periods(schedule: &Schedule, range: &Range<Nanos>) -> Vec<Range<Nanos>> {
    let mut periods = Vec::new();
    for lane in schedule.threads().map(|thread| schedule.lane(thread)) {
        let (times, Range { mut start, end }) = (lane.times(range), lane.lifetime());
        if times[ThreadActivity::Paused] + times[ThreadActivity::Lost] > 0 {
            for hole in lane.intervals(range).filter(|it| it.is_hole()) {
                periods.push(std::mem::replace(&mut start, hole.end)..hole.start);
            }
        }
        periods.push(start..end);
    }
    periods.retain(|it| !it.is_empty());
    periods.sort_unstable_by_key(|it| it.start);
    periods.dedup_by(|next, merged| {
        let joins = next.start <= merged.end;
        merged.end = if joins { merged.end.max(next.end) } else { merged.end };
        joins
    });
    periods
}

/// Cumulative running and preempted time of all threads, at each boundary of a slice or of a
/// reading's period.
struct ThreadTimes {
    timestamps: Vec<Nanos>,
    sums: Vec<[Nanos; 2]>,
}

impl ThreadTimes {
    fn new(schedule: &Schedule, edges: &[Nanos]) -> Self {
        let periods = schedule.cpu_usage.iter().map(|it| [it.start, it.end]);
        let periods = periods.chain(schedule.throttling.iter().map(|it| [it.start, it.end]));
        let periods = periods.filter(|it| overlaps(edges, it[0]..it[1]).next().is_some());
        let mut timestamps: Vec<_> = periods.flatten().chain(edges.iter().copied()).collect();
        timestamps.sort_unstable();
        timestamps.dedup();
        let mut sums = vec![[0; 2]; timestamps.len()];
        for lane in schedule.threads().map(|thread| schedule.lane(thread)) {
            let first =
                timestamps.partition_point(|&it| it <= lane.lifetime().start).saturating_sub(1);
            let steps = sums[first + 1..].iter_mut().zip(&timestamps[first..]);
            let steps = steps.take_while(|(_, start)| **start < lane.lifetime().end);
            for ((sum, _), times) in steps.zip(lane.slices(&timestamps[first..])) {
                *sum = [
                    sum[0] + times[ThreadActivity::Running],
                    sum[1] + times[ThreadActivity::Preempted],
                ];
            }
        }
        for index in 1..sums.len() {
            sums[index] = [0, 1].map(|kind| sums[index - 1][kind] + sums[index][kind]);
        }
        Self { timestamps, sums }
    }

    fn running(&self, period: &Range<Nanos>) -> f64 {
        self.between(period, 0)
    }

    fn preempted(&self, period: &Range<Nanos>) -> f64 {
        self.between(period, 1)
    }

    fn between(&self, period: &Range<Nanos>, kind: usize) -> f64 {
        let until = |time| self.sums[self.timestamps.partition_point(|&it| it < time)][kind];
        (until(period.end) - until(period.start)) as f64
    }
}
