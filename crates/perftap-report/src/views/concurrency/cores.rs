//! The cores: switches and migrations, and their use over time.

use std::cmp::Reverse;

use super::{Detail, report};
use crate::concurrency::{self, Usage};
use crate::model::Activity;
use crate::render::units;
use crate::table::Rows;
use crate::{Cell, Layout, Report, Selection};

#[derive(Clone, Copy, Default)]
struct Moves {
    running: u64,
    /// Arrivals on a core.
    switches: u64,
    /// Those on another core than the thread's last.
    migrations: u64,
    /// Departures that the thread did not ask for.
    preemptions: u64,
}

fn move_rows<'p, K: 'p>(rows: Vec<(K, Moves)>) -> Rows<'p, (K, Moves)> {
    Rows::new(rows)
        .column("running_ns", "Running", |row| Cell::Duration(row.1.running))
        .column("switches", "Switches", |row| Cell::Count(row.1.switches))
        .column("preemptions", "Preemptions", |row| Cell::Count(row.1.preemptions))
        .column("migrations", "Migrations", |row| Cell::Count(row.1.migrations))
        .column("migrations_percent", "", |row| Cell::percent(row.1.migrations, row.1.switches))
}

/// The context switches and migrations of each thread, and of each core.
pub fn cores<'p>(selection: &Selection<'p>) -> Report<'p> {
    let range = selection.range();
    let (mut threads, mut cores) = (Vec::new(), Vec::<Moves>::new());
    for (thread, lane) in selection.lanes() {
        let mut own = Moves::default();
        let mut last_cpu = lane.intervals(&(0..range.start)).rev().find_map(|it| it.cpu());
        let mut intervals = lane.intervals(&range).peekable();
        while let Some(interval) = intervals.next() {
            let Some(cpu) = interval.cpu() else { continue };
            let arrived = interval.start >= range.start && !interval.began_earlier;
            let moved = last_cpu.replace(cpu).is_some_and(|last| last != cpu);
            let preempted =
                intervals.peek().is_some_and(|next| next.activity == Activity::Preempted);
            cores.resize(cores.len().max(cpu as usize + 1), Moves::default());
            for moves in [&mut own, &mut cores[cpu as usize]] {
                moves.running += interval.clipped(&range).length();
                moves.switches += u64::from(arrived);
                moves.migrations += u64::from(arrived && moved);
                moves.preemptions += u64::from(preempted);
            }
        }
        threads.extend((own.running > 0).then_some((thread, own)));
    }
    threads.sort_by_key(|row| Reverse((row.1.migrations, row.1.switches)));
    let cores = move_rows((0..).zip(cores).filter(|row| row.1.running > 0).collect())
        .column("busy_percent", "Busy", move |row| {
            Cell::percent(row.1.running, range.end - range.start)
        })
        .column("cpu", "Core", |row| Cell::Id(row.0));
    let threads = move_rows(threads).thread(selection.profile, |row| row.0);
    report(
        "cores",
        selection,
        vec![cores.table().titled("cores", "Cores"), threads.table().titled("rows", "Threads")],
    )
}

const BRIEF_SLICES: usize = 20;
const SLICES: usize = 200;
const BAR_WIDTH: f64 = 32.0;

/// The mean number of cores that the targets and others used, and that were idle, in slices of time.
pub fn utilization<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let mut rows =
        concurrency::utilization(selection, if detail.brief { BRIEF_SLICES } else { SLICES });
    rows.retain(|row| row.collected > 0);
    let parts = |row: &Usage| {
        [("█", row.target), ("▒", row.others.unwrap_or(0.0)), ("·", row.idle.unwrap_or(0.0))]
    };
    let most = rows.iter().map(|row| parts(row).iter().map(|it| it.1).sum()).fold(1.0, f64::max);
    let is_throttled = rows.iter().any(|row| row.throttled > 0.0);
    let notice = resolution_notice(selection, &rows);
    let mut table = Rows::new(rows)
        .column("time_ns", "Time (s)", |row| Cell::Time(row.start))
        .hidden("duration_ns", |row| Cell::Duration(row.end - row.start))
        .column("target", "Target █", |row| Cell::Number(row.target))
        .column("others", "Others ▒", |row| row.others.map(Cell::Number))
        .column("idle", "Idle ·", |row| row.idle.map(Cell::Number))
        .column("runnable", "Waiting", |row| Cell::Number(row.runnable))
        .laid_out(
            if is_throttled { Layout::Plain } else { Layout::Hidden },
            "throttled",
            "Throttled",
            |row| Cell::Number(row.throttled),
        );
    if detail.brief {
        table = table.laid_out(Layout::Code, "chart", "Cores", move |row| {
            let (mut bar, mut cores) = (String::new(), 0.0);
            for (sign, part) in parts(row) {
                cores += part;
                bar +=
                    &sign.repeat((cores / most * BAR_WIDTH).round() as usize - bar.chars().count());
            }
            bar
        });
    }
    let table = table.table().titled("rows", "Cores in use, and threads waiting for one");
    let mut report = report("utilization", selection, vec![table]);
    report.head.quality.notices.extend(notice);
    report
}

/// Says so if the slices are shorter than the periods for which the machine's figures are known.
fn resolution_notice(selection: &Selection, slices: &[Usage]) -> Option<String> {
    let periods = selection.profile.schedule.core_use.iter();
    let periods = periods.filter(|it| selection.scope.overlaps(it.start, it.end));
    let longest = periods.map(|it| it.end - it.start).max()?;
    slices.iter().any(|it| it.end - it.start < longest).then(|| {
        format!(
            "The use by others, idle time and throttling are estimates: they were read up to {} \
             apart, which is longer than a row.",
            units::duration(longest)
        )
    })
}
