//! Context switches, migrations and CPU utilization over time.

use std::cmp::Reverse;
use std::ops::Range;

use perftap_format::Nanos;

use super::{Detail, report};
use crate::analysis::concurrency::{self, Usage};
use crate::display::units;
use crate::model::{Lane, ThreadActivity};
use crate::report::Rows;
use crate::{Cell, Layout, Report, Selection};

#[derive(Clone, Copy, Default)]
struct SwitchStats {
    running: u64,
    /// The number of times a thread was switched in.
    switches: u64,
    /// Switch-ins on a different CPU from the thread's previous one.
    migrations: u64,
    /// Involuntary switch-outs.
    preemptions: u64,
}

fn switch_rows<'p, K: 'p>(rows: Vec<(K, SwitchStats)>) -> Rows<'p, (K, SwitchStats)> {
    Rows::new(rows)
        .column("running_ns", "Running", |row| Cell::Duration(row.1.running))
        .column("switches", "Switches", |row| Cell::Count(row.1.switches))
        .column("preemptions", "Preemptions", |row| Cell::Count(row.1.preemptions))
        .column("migrations", "Migrations", |row| Cell::Count(row.1.migrations))
        .column("migrations_percent", "", |row| Cell::percent(row.1.migrations, row.1.switches))
}

/// Adds a thread's runs in a period to its own statistics and to those of their CPUs.
fn add_switches(
    lane: &Lane,
    period: &Range<Nanos>,
    own: &mut SwitchStats,
    cores: &mut Vec<SwitchStats>,
) {
    let mut last_cpu = lane.intervals(&(0..period.start)).rev().find_map(|it| it.last_cpu());
    let mut intervals = lane.intervals(period).peekable();
    while let Some(interval) = intervals.next() {
        let Some(cpu) = interval.cpu() else { continue };
        let switched_in = interval.start >= period.start && !interval.began_earlier;
        let migrated = last_cpu.replace(cpu).is_some_and(|last| last != cpu);
        let preempted =
            intervals.peek().is_some_and(|next| next.activity == ThreadActivity::Preempted);
        cores.resize(cores.len().max(cpu as usize + 1), SwitchStats::default());
        for stats in [&mut *own, &mut cores[cpu as usize]] {
            stats.running += interval.clipped(period).length();
            stats.switches += u64::from(switched_in);
            stats.migrations += u64::from(switched_in && migrated);
            stats.preemptions += u64::from(preempted);
        }
    }
}

/// The context switches and migrations of each thread, and of each CPU.
pub fn cores<'p>(selection: &Selection<'p>) -> Report<'p> {
    let periods = selection.detailed_periods();
    let length: u64 = periods.iter().map(|it| it.end - it.start).sum();
    let (mut threads, mut cores) = (Vec::new(), Vec::<SwitchStats>::new());
    for (thread, lane) in selection.lanes() {
        let mut own = SwitchStats::default();
        for period in periods.iter().filter(|it| lane.intervals(it).any(|it| it.cpu().is_some())) {
            add_switches(lane, period, &mut own, &mut cores);
        }
        threads.extend((own.running > 0).then_some((thread, own)));
    }
    threads.sort_by_key(|row| Reverse((row.1.migrations, row.1.switches)));
    let cores = switch_rows((0..).zip(cores).filter(|row| row.1.running > 0).collect())
        .column("busy_percent", "Busy", move |row| Cell::percent(row.1.running, length))
        .column("cpu", "Core", |row| Cell::Id(row.0));
    let threads = switch_rows(threads).thread(selection.profile, |row| row.0);
    report(
        "cores",
        selection,
        vec![cores.table().titled("cores", "Cores"), threads.table().titled("rows", "Threads")],
    )
}

const BRIEF_SLICES: usize = 20;
const SLICES: usize = 200;
const BAR_WIDTH: f64 = 32.0;

/// The mean number of CPUs that the targets and others used, and that were idle, in slices of time.
pub fn utilization<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let mut rows =
        concurrency::utilization(selection, if detail.brief { BRIEF_SLICES } else { SLICES });
    rows.retain(|row| row.collected > 0);
    let parts = |row: &Usage| {
        [("█", row.target), ("▒", row.others.unwrap_or(0.0)), ("·", row.idle.unwrap_or(0.0))]
    };
    let max_cpus =
        rows.iter().map(|row| parts(row).iter().map(|it| it.1).sum()).fold(1.0, f64::max);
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
                bar += &sign
                    .repeat((cores / max_cpus * BAR_WIDTH).round() as usize - bar.chars().count());
            }
            bar
        });
    }
    let table = table.table().titled("rows", "Cores in use, and threads waiting for one");
    let mut report = report("utilization", selection, vec![table]);
    report.header.quality.notices.extend(notice);
    report
}

/// A notice if the slices are shorter than the interval between system-wide CPU readings.
fn resolution_notice(selection: &Selection, slices: &[Usage]) -> Option<String> {
    let periods = selection.profile.schedule.cpu_usage.iter();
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
