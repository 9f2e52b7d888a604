//! Cost by process and by thread.

use std::cmp::Reverse;

use perftap_format::{ProcessId, ThreadId};

use super::Detail;
use crate::model::PseudoFrame;
use crate::report::{Hyperlink, Part, Rows};
use crate::{Cell, Report, Selection, Table};

/// The cost of a process or thread, or of those that were pooled.
pub(super) struct Row<Id> {
    pub id: Option<Id>,
    pub cost: u64,
    pub samples: u64,
}

/// Sorts by descending cost. Rows below `min_cost` or after the first `max_rows` are pooled.
pub(super) fn ranked<Id>(mut rows: Vec<Row<Id>>, min_cost: u64, max_rows: usize) -> Vec<Row<Id>> {
    rows.sort_by_key(|row| Reverse(row.cost));
    let rest = rows.split_off(rows.partition_point(|row| row.cost >= min_cost).min(max_rows));
    let cost = rest.iter().map(|row| row.cost).sum();
    if cost > 0 {
        rows.push(Row { id: None, cost, samples: rest.iter().map(|row| row.samples).sum() });
    }
    rows
}

pub(super) fn cost_columns<'p, Id: 'p>(
    selection: &Selection,
    rows: Vec<Row<Id>>,
) -> Rows<'p, Row<Id>> {
    Rows::new(rows)
        .own_cost(selection.total, |row| row.cost)
        .hidden("total", |row| Cell::Cost(row.cost))
        .column(
            "samples",
            if selection.metric.is_traced() {
                "Calls"
            } else if selection.metric.is_timed() || selection.metric.is_of_heap() {
                "Count"
            } else {
                "Samples"
            },
            |row| Cell::Count(row.samples),
        )
}

fn thread_rows(selection: &Selection) -> impl Iterator<Item = Row<ThreadId>> {
    let threads = (0..).map(ThreadId).zip(&selection.by_thread);
    let is_real = |id: ThreadId| selection.profile.threads[id.index()].tid != 0;
    threads
        .filter(move |&(id, it)| selection.scope.has_thread(id) && (is_real(id) || it.0 > 0))
        .map(|(id, &(cost, samples))| Row { id: Some(id), cost, samples })
}

pub(super) fn thread_table<'p>(
    selection: &Selection<'p>,
    min_cost: u64,
    max_rows: usize,
) -> Table<'p> {
    let profile = selection.profile;
    let thread = |row: &Row<ThreadId>| row.id.map(|id| &profile.threads[id.index()]);
    let process = |row: &Row<ThreadId>| row.id.map(|id| profile.process_of(id));
    cost_columns(selection, ranked(thread_rows(selection).collect(), min_cost, max_rows))
        .column("pid", "PID", move |row| process(row).map(|it| Cell::id(it.pid)))
        .column("tid", "TID", move |row| thread(row).map(|it| Cell::id(it.tid)))
        .column("process", "Process", move |row| process(row).map(|it| &*it.name))
        .column("name", "Thread", move |row| {
            thread(row).map_or(PseudoFrame::Other.name(), |it| &it.name)
        })
        .row_links(|row| Some(Hyperlink::stacks_of(Part::Thread(row.id?))))
        .hidden("start_ns", move |row| thread(row).map(|it| Cell::Time(it.start)))
        .hidden("end_ns", move |row| thread(row)?.end.or(process(row)?.end).map(Cell::Time))
        .table()
}

/// The cost by program name, for example in a build. Empty if one program has nearly all the cost.
pub(super) fn program_table<'p>(selection: &Selection<'p>, max_rows: usize) -> Table<'p> {
    const NEARLY_ALL_PERCENT: f64 = 95.0;
    let (profile, programs) = (selection.profile, selection.programs());
    let row = |&id| Row { id: Some(ProcessId(id)), cost: 0, samples: 0 };
    let mut rows: Vec<_> = programs.iter().map(row).collect();
    for (thread, (cost, samples)) in profile.threads.iter().zip(&selection.by_thread) {
        let row = &mut rows[programs[thread.process.index()] as usize];
        (row.cost, row.samples) = (row.cost + cost, row.samples + samples);
    }
    if rows.iter().any(|row| row.cost >= selection.cost_at_percent(NEARLY_ALL_PERCENT)) {
        rows.clear();
    }
    let name = |id: ProcessId| profile.processes[id.index()].label();
    cost_columns(selection, ranked(rows, 1, max_rows))
        .column("name", "Program", move |row| row.id.map_or(PseudoFrame::Other.name(), name))
        .row_links(|row| {
            Some(Hyperlink::stacks_of(Part::Program(&profile.processes[row.id?.index()].name)))
        })
        .table()
}

/// The cost of each thread; in concurrency mode, its time in each state.
pub fn threads<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let table = match selection.metric.is_timed() {
        true => super::concurrency::state_table(selection, detail, usize::MAX),
        false => thread_table(selection, selection.cost_at_percent(detail.min_percent), usize::MAX),
    };
    Report::new("threads", selection, vec![table])
}

pub(super) fn process_rows(selection: &Selection) -> Vec<Row<ProcessId>> {
    let ids = (0..selection.profile.processes.len() as u32).map(ProcessId);
    let mut rows: Vec<_> = ids.map(|id| Row { id: Some(id), cost: 0, samples: 0 }).collect();
    for (thread, (cost, samples)) in selection.profile.threads.iter().zip(&selection.by_thread) {
        let row = &mut rows[thread.process.index()];
        (row.cost, row.samples) = (row.cost + cost, row.samples + samples);
    }
    rows.retain(|row| row.id.is_some_and(|id| selection.scope.has_process(id)));
    rows
}

/// The cost of each process. A process has a row for each program that it ran.
pub fn processes<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, rows) = (selection.profile, process_rows(selection));
    let mut threads = vec![0; profile.processes.len()];
    profile.threads.iter().for_each(|it| threads[it.process.index()] += u64::from(it.tid != 0));
    let process = |row: &Row<ProcessId>| row.id.map(|id| &profile.processes[id.index()]);
    let rows = ranked(rows, selection.cost_at_percent(detail.min_percent), usize::MAX);
    let table = cost_columns(selection, rows)
        .column("pid", "PID", move |row| process(row).map(|it| Cell::id(it.pid)))
        .column("parent_pid", "Parent", move |row| process(row).map(|it| Cell::id(it.parent_pid)))
        .column("threads", "Threads", move |row| row.id.map(|id| Cell::Count(threads[id.index()])))
        .column("start_ns", "Start (s)", move |row| process(row).map(|it| Cell::Time(it.start)))
        .column("end_ns", "End (s)", move |row| process(row)?.end.map(Cell::Time))
        .column("name", "Process", move |row| {
            process(row).map_or(PseudoFrame::Other.name(), |it| &it.name)
        })
        .row_links(|row| Some(Hyperlink::stacks_of(Part::Process(row.id?))));
    Report::new("processes", selection, vec![table.table()])
}
