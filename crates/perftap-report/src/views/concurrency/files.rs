//! Reads and writes of each file and socket.

use perftap_format::{Operation, Resource};
use rustc_hash::FxHashMap;

use super::{Detail, report, top};
use crate::concurrency::{Tally, ranked};
use crate::table::Rows;
use crate::{Cell, Report, Selection};

/// The calls, bytes and latency of each operation on each file, pipe and socket.
pub fn files<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (schedule, scope) = (&selection.profile.schedule, &selection.scope);
    let mut bytes = FxHashMap::<_, u64>::default();
    let chosen = schedule
        .transfers
        .iter()
        .filter(|it| scope.has_thread(it.thread) && scope.overlaps(it.start, it.end));
    let mut rows = ranked(chosen.map(|it| {
        let (key, part) =
            ((it.resource, it.operation), |whole| scope.clip(it.start, it.end, whole));
        let sum = bytes.entry(key).or_default();
        *sum = sum.saturating_add(part(it.bytes));
        (key, Tally { count: part(it.calls), time: part(it.latency), longest: it.longest })
    }));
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
        .column("name", "Name", |row| schedule.resource_name(row.0.0));
    report("files", selection, vec![table.table().titled("rows", title)])
}
