//! Reads and writes of each file and socket.

use perftap_format::{Operation, Resource, ResourceId, Transfers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Detail, report, top};
use crate::analysis::concurrency::{DurationStats, ranked};
use crate::display::units;
use crate::model::Schedule;
use crate::query::Scope;
use crate::report::{Hyperlink, Rows};
use crate::{Cell, Report, Selection};

/// The calls, bytes and latency of each operation on each file, pipe and socket.
pub fn files<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (schedule, scope) = (&selection.profile.schedule, &selection.scope);
    let mut bytes = FxHashMap::<_, u64>::default();
    let estimates = schedule.estimated_transfers.iter().flat_map(|it| &it.sums);
    let sums = selected(schedule.transfers.iter().chain(estimates), scope);
    let parts = single_calls(schedule, scope).chain(sums.map(|it| share_of_sum(it, scope)));
    let mut rows = ranked(parts.map(|(key, stats, moved)| {
        let sum = bytes.entry(key).or_default();
        *sum = sum.saturating_add(moved);
        (key, stats)
    }));
    rows.retain(|row| scope.object.is_none_or(|it| it == row.0.0));
    let waited_for = FxHashSet::from_iter(selection.waits().iter().filter_map(|it| it.wait.object));
    let title = top(&mut rows, "Files, pipes and sockets", detail, |row| row.1.time);
    let table = Rows::new(rows)
        .column("time_ns", "Time", |row| Cell::Duration(row.1.time))
        .column("calls", "Calls", |row| Cell::Count(row.1.count))
        .column("bytes", "Bytes", move |row| Cell::Count(bytes[&row.0]))
        .column("mean_ns", "Mean", |row| Cell::Duration(row.1.mean()))
        .column("longest_ns", "Longest", |row| Cell::Duration(row.1.longest))
        .column("operation", "Operation", |row| match row.0.1 {
            Operation::Read => "read",
            Operation::Write => "write",
            Operation::Sync => "sync",
        })
        .hidden("kind", |row| match schedule.resources[row.0.0.index()].0 {
            Resource::File(_) => "file",
            Resource::Pipe(_) => "pipe",
            Resource::Socket(_) => "socket",
            Resource::Futex { .. } | Resource::Other(_) => "other",
        })
        .column("name", "Name", |row| schedule.resource_name(row.0.0))
        .row_links(move |row| waited_for.get(&row.0.0).copied().map(Hyperlink::waits_for));
    let mut report = report("files", selection, vec![table.table().titled("rows", title)]);
    report.header.quality.notices.extend(estimate_notice(schedule, scope));
    report.header.quality.notices.extend(sampling_notice(schedule, scope));
    report
}

/// Some calls of one kind on one resource, and the bytes that they moved.
type TransferGroup = ((ResourceId, Operation), DurationStats, u64);

/// A call, with all its latency, is attributed to the time at which it returned.
fn single_calls(schedule: &Schedule, scope: &Scope) -> impl Iterator<Item = TransferGroup> {
    let records = schedule.transfer_calls.iter();
    let chosen = records
        .filter(|it| scope.has_thread(it.thread) && scope.overlaps(it.start(), it.end() + 1));
    chosen.filter_map(|record| {
        let (mut stats, mut bytes) = (DurationStats::default(), 0u64);
        for call in record.calls().filter(|call| scope.has_time(call.time)) {
            stats.add(DurationStats::of(call.latency));
            bytes = bytes.saturating_add(call.bytes);
        }
        (stats.count > 0).then_some(((record.resource, record.operation), stats, bytes))
    })
}

fn selected<'a>(
    sums: impl Iterator<Item = &'a Transfers>,
    scope: &Scope,
) -> impl Iterator<Item = &'a Transfers> {
    sums.filter(|it| scope.has_thread(it.thread) && scope.overlaps(it.start, it.end))
}

fn share_of_sum(sum: &Transfers, scope: &Scope) -> TransferGroup {
    let part = |whole| scope.clip(sum.start, sum.end, whole);
    let stats =
        DurationStats { count: part(sum.calls), time: part(sum.latency), longest: sum.longest };
    ((sum.resource, sum.operation), stats, part(sum.bytes))
}

fn sampling_notice(schedule: &Schedule, scope: &Scope) -> Option<String> {
    let gaps = schedule.estimated_transfers.iter();
    let time =
        gaps.map(|it| scope.clip(it.start, it.end, it.end - it.start)).fold(0, u64::saturating_add);
    (time > 0).then(|| {
        format!(
            "Reads and writes were sampled, since threads switched very often. For {} these figures \
             are estimates: a rare call may be missing, or count many times. `--view blocking` has \
             each one that blocked, and a recording with `--all-io` has all.",
            units::duration(time)
        )
    })
}

/// A notice if the selected time range covers only part of some aggregated periods.
fn estimate_notice(schedule: &Schedule, scope: &Scope) -> Option<String> {
    let cut = selected(schedule.transfers.iter(), scope).filter(|it| scope.cuts(it.start, it.end));
    let longest = cut.map(|it| it.end - it.start).max()?;
    Some(format!(
        "These figures are estimates, and may be far off: this recording has only sums of reads \
         and writes over periods of up to {}, and the chosen time cuts through some. A new \
         recording has each call.",
        units::duration(longest),
    ))
}
