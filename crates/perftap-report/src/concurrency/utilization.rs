//! Cores in use over time.

use perftap_format::Nanos;

use super::slice_edges;
use crate::Selection;
use crate::model::Activity;

/// A slice of time. Its figures are mean numbers of cores or threads: two half-busy cores count as one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Its start.
    pub start: Nanos,
    /// The first moment after it.
    pub end: Nanos,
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
    let length = |slice: &Usage| (slice.end - slice.start).max(1) as f64;
    for (_, lane) in selection.lanes() {
        for (slice, times) in usage.iter_mut().zip(lane.slices(&edges)) {
            slice.target += times[Activity::Running] as f64 / length(slice);
            slice.runnable += times[Activity::Preempted] as f64 / length(slice);
        }
    }
    // The slices that a period overlaps, and by how much.
    let overlaps = |start: Nanos, end: Nanos| {
        let first = edges[1..].partition_point(|&edge| edge <= start);
        let later = edges.windows(2).enumerate().skip(first).take_while(move |(_, it)| it[0] < end);
        later.map(move |(index, it)| (index, (it[1].min(end) - it[0].max(start)) as f64))
    };
    // For each slice: the time that readings cover, and the time of all cores and of the idle ones.
    let mut read = vec![(0.0, 0.0, 0.0); usage.len()];
    for it in schedule.core_use.iter().filter(|it| it.start < it.end) {
        for (index, time) in overlaps(it.start, it.end) {
            read[index].0 += time;
            read[index].1 += time * f64::from(it.cores);
            read[index].2 += time * it.idle as f64 / (it.end - it.start) as f64;
        }
    }
    for (slice, (time, all, idle)) in usage.iter_mut().zip(read).filter(|it| it.1.0 > 0.0) {
        // The readings are coarser than the intervals, so they give way where the two disagree.
        let free = (all / time - slice.target).max(0.0);
        let idle = (idle / time).min(free);
        (slice.idle, slice.others) = (Some(idle), Some(free - idle));
    }
    for it in schedule.throttling.iter().filter(|it| it.start < it.end) {
        for (index, time) in overlaps(it.start, it.end) {
            usage[index].throttled +=
                time / length(&usage[index]) * it.throttled as f64 / (it.end - it.start) as f64;
        }
    }
    usage
}
