//! Reconciles the samples with the kernel's CPU time accounting.
//!
//! The kernel's CPU clocks are read about four times a second. They do not show when between two
//! readings the time was used, so samples can be checked only over whole periods between readings.

use std::ops::Range;

use perftap_format::{CpuTime, Gap, Nanos, ProcessId, ThreadId};
use rustc_hash::FxHashSet;

use super::scope::Scope;
use crate::display::units;
use crate::model::{Process, UseIndex};
use crate::{Metric, Profile};

/// A smaller share of the CPU time is not worth a warning.
pub(super) const TOLERANCE: f64 = 0.02;

/// A running thread's clock is updated at each scheduler tick, and `CONFIG_HZ` is at least 100.
const MAX_TICK: Nanos = 10_000_000;

/// A period that straddles a boundary of the scope, and the cost recorded in it.
#[derive(Clone, Copy)]
struct CutPeriod {
    time: CpuTime,
    cost: u64,
    cost_in_scope: u64,
}

/// The CPU time of a scope; `None` if unknown. A period that straddles a boundary of the scope is
/// split in proportion to its samples, or by time if it has none.
pub(super) fn kernel_cpu_time(profile: &Profile, scope: &Scope) -> Option<Nanos> {
    let mut times = profile.cpu_times.iter().filter(|it| scope.has_process(it.process)).peekable();
    times.peek().filter(|_| scope.whole_processes)?;
    // For each process, the periods at the scope's start and at its end.
    let (mut sum, mut cut) = (0, vec![[None; 2]; profile.processes.len()]);
    for &time in times {
        let edge = &mut cut[time.process.index()][usize::from(time.start >= scope.from)];
        if edge.is_none() && scope.cuts(time.start, time.end) {
            *edge = Some(CutPeriod { time, cost: 0, cost_in_scope: 0 });
        } else {
            sum += scope.clip(time.start, time.end, time.total);
        }
    }
    if Metric::sampled(profile) == Metric::Cpu {
        (0..2).for_each(|edge| add_costs(profile, scope, &mut cut, edge));
    }
    let part = |CutPeriod { time, cost, cost_in_scope }| match cost {
        0 => scope.clip(time.start, time.end, time.total),
        _ => (u128::from(time.total) * u128::from(cost_in_scope) / u128::from(cost)) as u64,
    };
    Some(sum + cut.into_iter().flatten().flatten().map(part).sum::<u64>())
}

fn add_costs(profile: &Profile, scope: &Scope, cut: &mut [[Option<CutPeriod>; 2]], edge: usize) {
    let Some(extent) = extent(cut.iter().filter_map(|it| Some(it[edge]?.time))) else { return };
    let mut add = |thread: ThreadId, start: Nanos, end: Nanos, weight: u64| {
        if let Some(it) = &mut cut[profile.threads[thread.index()].process.index()][edge]
            && (it.time.start..it.time.end).contains(&start)
        {
            it.cost += weight;
            it.cost_in_scope += scope.clip(start, end, weight);
        }
    };
    profile.samples.for_each_in(extent, |time, thread, _, weight| add(thread, time, time, weight));
    profile.gaps.iter().for_each(|gap| add(gap.thread, gap.start, gap.end, gap.weight));
}

fn extent(times: impl Iterator<Item = CpuTime>) -> Option<Range<Nanos>> {
    times.map(|it| it.start..it.end).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// Describes the difference between the samples and the kernel's CPU time, between the readings
/// that enclose a scope. `None` if sampling noise and the granularity of the readings can explain
/// it.
pub(super) fn mismatch(profile: &Profile, scope: &Scope) -> Option<String> {
    // A process keeps its clock through an exec.
    let processes = (0..).map(ProcessId).zip(&profile.processes);
    let pids: FxHashSet<_> =
        processes.clone().filter(|(id, _)| scope.has_process(*id)).map(|(_, it)| it.pid).collect();
    let is_chosen =
        |(id, it): (_, &Process)| scope.has_process(id) || it.pid != 0 && pids.contains(&it.pid);
    let is_chosen: Vec<_> = processes.map(is_chosen).collect();
    let has_thread = |id: ThreadId| is_chosen[profile.threads[id.index()].process.index()];
    let times = profile.cpu_times.iter().copied();
    let times =
        times.filter(|it| is_chosen[it.process.index()] && scope.overlaps(it.start, it.end));
    let (period, kernel) = (extent(times.clone())?, times.map(|it| it.total).sum::<u64>());
    let overlaps = |gap: &Gap| gap.start < period.end && gap.end > period.start;
    let gaps = profile.gaps.iter().filter(|it| has_thread(it.thread) && overlaps(it));
    let known_missing: u64 = gaps.map(|it| it.weight).sum();
    let samples = Samples::sum(profile, period.clone(), has_thread);

    let (difference, tolerance) =
        (samples.weight.abs_diff(kernel) as f64, kernel as f64 * TOLERANCE);
    // The recorder already allowed for sampling noise before it wrote a gap.
    let is_confirmed = samples.weight < kernel && known_missing as f64 > tolerance;
    let chance = if is_confirmed { 0.0 } else { 3.0 * samples.standard_deviation(kernel) };
    // At each end, a clock may be a tick old, and a thread may be most of an interval past its
    // sample.
    let busy_cpus = kernel.div_ceil((period.end - period.start).max(MAX_TICK)) as f64;
    let granularity = busy_cpus * (MAX_TICK as f64 + samples.interval);
    (kernel > 0 && difference > tolerance.max(chance + granularity)).then(|| {
        let opening = match scope.cuts(period.start, period.end) {
            true => format!(
                "Between the kernel's readings at {} and {}, samples",
                units::timestamp(period.start),
                units::timestamp(period.end)
            ),
            false => "Samples".into(),
        };
        format!(
            "{opening} account for {} ({}) of the {} of CPU time that the kernel counted.",
            units::duration(samples.weight),
            units::share(samples.weight, kernel),
            units::duration(kernel),
        )
    })
}

/// The samples of a period.
struct Samples {
    weight: u64,
    /// The CPU time from one sample of a running thread to the next.
    interval: f64,
    /// A bound on the variance of `weight`. A thread that stays on its CPU is sampled at every
    /// interval, so only the first sample of each run is a matter of chance.
    variance: f64,
}

impl Samples {
    fn sum(profile: &Profile, period: Range<Nanos>, has_thread: impl Fn(ThreadId) -> bool) -> Self {
        let (mut sum, mut count, mut variance) = (0, 0u64, 0.0);
        let mut latest = vec![None::<Nanos>; profile.threads.len()];
        profile.samples.for_each_excluding(
            UseIndex::Blocks,
            period.clone(),
            |time, thread, _, weight| {
                if has_thread(thread) {
                    let before = latest[thread.index()].replace(time);
                    let continues =
                        before.is_some_and(|it| time.abs_diff(it) <= weight + weight / 2);
                    variance += if continues { 0.0 } else { (weight as f64).powi(2) };
                    (sum, count) = (sum + weight, count + 1);
                }
            },
        );
        let blocks = profile.samples.blocks_in(period).flat_map(|it| &it.threads);
        let blocks = blocks.map(|it| (it.id, it.weight, it.count.into()));
        let sums = profile.samples.sums().map(|it| (it.0, it.2, it.3)).chain(blocks);
        for (_, weight, more) in sums.filter(|it| has_thread(it.0)) {
            variance += (weight as f64).powi(2) / more as f64;
            (sum, count) = (sum + weight, count + more);
        }
        let interval = sum.checked_div(count).or(profile.setup.as_ref().map(|it| it.interval));
        Self { weight: sum, interval: interval.unwrap_or(0) as f64, variance }
    }

    /// The standard deviation of `weight`, assuming that `kernel` is the true value and that the
    /// shortfall consists of runs that were never sampled.
    fn standard_deviation(&self, kernel: Nanos) -> f64 {
        (self.variance + kernel.saturating_sub(self.weight) as f64 * self.interval).sqrt()
    }
}
