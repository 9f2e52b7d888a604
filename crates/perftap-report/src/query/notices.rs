//! Notices about cost that is missing from a scope, or only estimated.

use perftap_format::ThreadId;
use rustc_hash::FxHashSet;

use super::cpu_time::TOLERANCE;
use super::{Metric, Scope, Summand};
use crate::display::units;
use crate::model::{Heap, Profile, SummedBy, ThreadActivity, Times, Trace};

/// Gaps contain no samples, so the `samples` metric omits them. Reports how much that is.
pub(super) fn uncounted_gaps_notice(profile: &Profile, scope: &Scope) -> Option<String> {
    let metric = Metric::sampled(profile);
    let (mut gaps, mut total) = (0, 0);
    metric.summands(profile, scope, |summand| match summand {
        Summand::Charge(it) => {
            total += it.weight;
            gaps += if it.sampled { 0 } else { it.weight };
        }
        Summand::OfThread { weight, .. } => total += weight,
        Summand::OfStack { .. } => {}
    });
    let (share, noun) = (units::share(gaps, total), metric.noun());
    (gaps > 0).then(|| {
        format!("No samples were taken of {share} of the {noun}; these counts leave it out.")
    })
}

/// A gap does not record when in its period the cost occurred, so the cost is an estimate if the
/// gap straddles a boundary of the scope.
pub(super) fn partial_gaps_notice(profile: &Profile, scope: &Scope, total: u64) -> Option<String> {
    let cut = profile
        .gaps
        .iter()
        .filter(|it| scope.has_thread(it.thread) && scope.cuts(it.start, it.end));
    let whole: u64 = cut.clone().map(|gap| gap.weight).sum();
    let counted: u64 = cut.map(|gap| scope.clip(gap.start, gap.end, gap.weight)).sum();
    let cost = |amount| units::cost(amount, Metric::sampled(profile).unit());
    (whole as f64 > total as f64 * TOLERANCE).then(|| {
        format!(
            "The cost without samples is an estimate: {} fell in periods that reach beyond the \
             chosen time, and {} of it is counted here.",
            cost(whole),
            cost(counted)
        )
    })
}

/// A thread filter drops gaps whose thread is unknown, although some may belong to the selected
/// threads.
pub(super) fn unknown_threads_notice(profile: &Profile, scope: &Scope) -> Option<String> {
    let chosen = (0..).map(ThreadId).zip(&profile.threads).filter(|(id, _)| scope.has_thread(*id));
    let processes: FxHashSet<_> = chosen.map(|(_, thread)| thread.process).collect();
    let dropped = profile.gaps.iter().filter(|gap| {
        let thread = &profile.threads[gap.thread.index()];
        thread.tid == 0 && !scope.has_thread(gap.thread) && processes.contains(&thread.process)
    });
    let cost: u64 = dropped.map(|gap| scope.clip(gap.start, gap.end, gap.weight)).sum();
    let metric = Metric::sampled(profile);
    let (amount, noun) = (units::cost(cost, metric.unit()), metric.noun());
    (cost > 0).then(|| {
        format!(
            "Not shown, since its thread is unknown: {amount} of the process's {noun}, without \
         samples."
        )
    })
}

/// Notices about lost and unknown thread states.
pub(super) fn state_notices(profile: &Profile, scope: &Scope) -> impl Iterator<Item = String> {
    let schedule = &profile.schedule;
    let chosen = schedule.threads().filter(|&thread| scope.has_thread(thread));
    let times: Times =
        chosen.clone().map(|thread| schedule.lane(thread).times(&(scope.from..scope.to))).sum();
    let (lost, unknown) = (times[ThreadActivity::Lost], times[ThreadActivity::Unknown]);
    let lost = (lost > 0).then(|| {
        let share = units::share(lost, times.total());
        format!("The states of {share} of the threads' time ({}) were lost.", units::duration(lost))
    });
    let unknown = (unknown > 0).then(|| {
        format!(
            "The cause of {} of the blocked time is unknown.",
            units::share(unknown, times.blocked())
        )
    });
    let range = scope.from..scope.to;
    let summed: u64 =
        chosen.map(|it| schedule.lane(it).summed_time(&range, SummedBy::Kernel)).sum();
    let summed = (summed > 0).then(|| {
        let is_cut = schedule.summed_waits.iter().any(|it| scope.has_thread(it.thread) && scope.cuts(it.start, it.end));
        format!(
            "The threads switched so often that for {} of their time, waits under 10 ms were summed by \
             stack. Totals are exact{}; wakers and the stacks of preemptions are sampled. Timelines, `cores` \
             and the critical path leave that time out. A recording with `--all-switches` has each switch.",
            units::share(summed, times.total()),
            if is_cut { ", except within 0.25 s of the time range's ends" } else { "" }
        )
    });
    lost.into_iter().chain(unknown).chain(summed)
}

/// An upper bound on the events that a thread dropped within a scope. A record's count covers
/// drops at any time between the previous record and the next.
fn dropped_events(trace: &Trace, thread: ThreadId, scope: &Scope) -> u64 {
    let records = trace.threads[thread.index()].iter().map(|it| it.0);
    let starts = std::iter::once(0).chain(records.clone().map(|it| it.end));
    let ends = records.clone().skip(1).map(|it| it.end).chain([u64::MAX]);
    let chosen =
        starts.zip(ends).zip(records).filter(|((start, end), _)| scope.overlaps(*start, *end));
    chosen.fold(0, |sum, (_, it)| sum.saturating_add(it.dropped))
}

/// A notice for each reason why calls are missing from a scope.
pub(super) fn trace_notices(trace: &Trace, scope: &Scope) -> impl Iterator<Item = String> {
    let dropped = trace.threads_in(scope).map(|thread| dropped_events(trace, thread, scope));
    let dropped = dropped.fold(0, u64::saturating_add);
    let dropped = (dropped > 0).then(|| {
        format!(
            "{} entries and exits were dropped while the recorder was behind, so counts and \
             times are too low. Trace less with --include or --exclude.",
            units::count(dropped)
        )
    });
    let skipped = (!trace.skipped.is_empty()).then(|| {
        format!(
            "Functions that could not be patched safely count towards their callers; \
             `--view skipped` lists the {}.",
            units::count(trace.skipped.len() as u64)
        )
    });
    let estimated = trace.counters.iter().filter(|it| it.interval > 1).map(|it| {
        let interval = units::count(it.interval);
        format!("The counts of {} are estimates, from one in {interval} events.", it.name)
    });
    dropped.into_iter().chain(skipped).chain(estimated)
}

/// A notice for each reason why the heap statistics are inexact.
pub(super) fn heap_notices(heap: &Heap) -> impl Iterator<Item = String> {
    let sampled = heap.native_interval.filter(|&it| it > 1).map(|interval| {
        format!(
            "The figures are estimates: allocations were sampled about every {}. \
             `--interval 1` records them all.",
            units::bytes(interval.into())
        )
    });
    let managed = heap.managed_interval.map(|it| heap.source.notice(it));
    let dropped = (heap.dropped > 0).then(|| {
        format!(
            "{} allocations and frees were lost while perftap could not keep up, so totals are \
             too low and some blocks only seem to be alive. Try a longer `--interval`.",
            units::count(heap.dropped)
        )
    });
    sampled.into_iter().chain(managed).chain(dropped)
}
