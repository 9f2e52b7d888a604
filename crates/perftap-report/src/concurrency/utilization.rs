//! Cores in use over time.

use std::ops::Range;

use perftap_format::Nanos;

use super::slice_edges;
use crate::Selection;
use crate::model::{Activity, Schedule};

/// A slice of time. Its figures are mean numbers of cores or threads, over the time that was
/// collected: two half-busy cores count as one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Its start.
    pub start: Nanos,
    /// The first moment after it.
    pub end: Nanos,
    /// For how much of it any thread's state is known.
    pub collected: Nanos,
    /// Cores that ran the chosen threads.
    pub target: f64,
    /// Chosen threads that waited for a core.
    pub runnable: f64,
    /// Cores that ran anything else; `None` where the recording does not tell.
    pub others: Option<f64>,
    /// Idle cores, likewise.
    pub idle: Option<f64>,
    /// Cores that a CPU quota held back.
    pub throttled: f64,
}

/// The use of the cores in equal slices of the chosen time.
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
            slice.target += times[Activity::Running] as f64 / length(slice);
            slice.runnable += times[Activity::Preempted] as f64 / length(slice);
        }
    }
    let threads = ThreadTimes::new(schedule, &edges);
    // For each slice: the time that readings cover, and the time of all cores and of the idle ones.
    let mut read = vec![(0.0, 0.0, 0.0); usage.len()];
    for it in schedule.core_use.iter().filter(|it| it.start < it.end) {
        // A core can have been idle only while no target ran on it.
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
        // The readings are coarser than the intervals, so they give way where the two disagree.
        let free = (all / time - slice.target).max(0.0);
        let idle = (idle / time).min(free);
        (slice.idle, slice.others) = (Some(idle), Some(free - idle));
    }
    for it in schedule.throttling.iter().filter(|it| it.start < it.end) {
        // A quota holds threads back only while they wait for a core.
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
        let (times, Range { mut start, end }) = (lane.times(range), lane.life());
        if times[Activity::Paused] + times[Activity::Lost] > 0 {
            for hole in lane.intervals(range).filter(|it| it.activity >= Activity::Paused) {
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

/// The running and preempted time of all threads, up to each edge of a slice or of a reading's period.
struct ThreadTimes {
    moments: Vec<Nanos>,
    sums: Vec<[Nanos; 2]>,
}

impl ThreadTimes {
    fn new(schedule: &Schedule, edges: &[Nanos]) -> Self {
        let periods = schedule.core_use.iter().map(|it| [it.start, it.end]);
        let periods = periods.chain(schedule.throttling.iter().map(|it| [it.start, it.end]));
        let periods = periods.filter(|it| overlaps(edges, it[0]..it[1]).next().is_some());
        let mut moments: Vec<_> = periods.flatten().chain(edges.iter().copied()).collect();
        moments.sort_unstable();
        moments.dedup();
        let mut sums = vec![[0; 2]; moments.len()];
        for lane in schedule.threads().map(|thread| schedule.lane(thread)) {
            let first = moments.partition_point(|&it| it <= lane.life().start).saturating_sub(1);
            let steps = sums[first + 1..].iter_mut().zip(&moments[first..]);
            let steps = steps.take_while(|(_, start)| **start < lane.life().end);
            for ((sum, _), times) in steps.zip(lane.slices(&moments[first..])) {
                *sum = [sum[0] + times[Activity::Running], sum[1] + times[Activity::Preempted]];
            }
        }
        for index in 1..sums.len() {
            sums[index] = [0, 1].map(|kind| sums[index - 1][kind] + sums[index][kind]);
        }
        Self { moments, sums }
    }

    fn running(&self, period: &Range<Nanos>) -> f64 {
        self.between(period, 0)
    }

    fn preempted(&self, period: &Range<Nanos>) -> f64 {
        self.between(period, 1)
    }

    fn between(&self, period: &Range<Nanos>, kind: usize) -> f64 {
        let until = |time| self.sums[self.moments.partition_point(|&it| it < time)][kind];
        (until(period.end) - until(period.start)) as f64
    }
}
