//! The summary of a concurrency recording.

use super::goroutines::goroutine_table;
use super::{Detail, WaitKey, state_table};
use crate::analysis::concurrency::{BottleneckKind, bottleneck};
use crate::model::ThreadActivity;
use crate::report::{Hyperlink, IgnoredFilters, Page, Rows};
use crate::views::flat::function_table;
use crate::views::owners::{owner_table, owners};
use crate::{Cell, Metric, Report, Selection};

const TOP_WAITS: usize = 8;
const TOP_OTHERS: usize = 5;
/// Brief output omits waits shorter than the total of their ranking divided by this.
const NEGLIGIBLE_DIVISOR: u64 = 200;

pub(in crate::views) fn summary<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, times, waits) = (selection.profile, selection.times(), selection.waits());
    let idle_time = |activity| {
        waits
            .iter()
            .filter(|it| it.idle && it.wait.activity == activity)
            .map(|it| it.stats.time)
            .sum()
    };
    let states =
        ThreadActivity::ALL.into_iter().filter(|&it| times[it] > 0).map(|it| (it, idle_time(it)));
    let states = Rows::new(states.collect())
        .column("percent", "Share", move |row| Cell::percent(times[row.0], times.total()))
        .column("time_ns", "Time", move |row| Cell::Duration(times[row.0]))
        .column("idle_ns", "Of it idle", move |row| super::length(row.1, detail))
        .column("state", "State", |row| row.0.name())
        .row_links(|row| {
            Some(
                Hyperlink::to(Page::Stacks)
                    .by(Metric::of_activity(row.0)?)
                    .ignoring(IgnoredFilters::OfStacks),
            )
        });
    let ranking = |idle, max_rows| {
        let mut rows = WaitKey::ranked(&waits, idle);
        let all: u64 = rows.iter().map(|row| row.1.time).sum();
        rows.retain(|row| !detail.brief || row.1.time >= all / NEGLIGIBLE_DIVISOR);
        rows.truncate(max_rows);
        WaitKey::table(profile, rows, times.total())
    };
    let mut tables = vec![
        states.table().titled("states", "Time of all threads"),
        ranking(false, TOP_WAITS).titled("waits", "Waits that hold work up"),
        ranking(true, TOP_OTHERS).titled("idle_waits", "Idle waits"),
        goroutine_table(selection, detail, TOP_WAITS),
    ];
    if let Ok(cpu) = selection.with_metric(Metric::Cpu) {
        tables.push(owner_table(&cpu, owners(&cpu, &cpu.roles())).by(Metric::Cpu));
        let functions = cpu.by_site(|site| site.function).into_iter().filter(|row| row.1.own > 0);
        let table = function_table(&cpu, functions.take(TOP_OTHERS).collect()).by(Metric::Cpu);
        tables.push(table.titled("top_self", "Functions that use the most CPU time themselves"));
    }
    tables.extend(crate::views::exceptions::overview(selection, detail));
    tables.push(state_table(selection, detail, TOP_OTHERS).titled("threads", "Busiest threads"));
    let mut report = Report::new("summary", selection, tables);
    match bottleneck(selection) {
        Some(found) => {
            let options = |it: &str| it.split(' ').map(Into::into).collect();
            report.next = next_reports(found.kind).iter().copied().map(options).collect();
            report.set_bottleneck(found, &profile.code);
        }
        None => report.advice.push("Nothing was recorded of these threads in this time.".into()),
    }
    report
}

/// The reports that say more about a bottleneck.
fn next_reports(kind: BottleneckKind) -> &'static [&'static str] {
    const WHAT_IF: &str = "--view what-if";
    match kind {
        BottleneckKind::Cpu => &[WHAT_IF, "--metric cpu"],
        BottleneckKind::Lock => &[WHAT_IF, "--view contention"],
        BottleneckKind::Io => &[WHAT_IF, "--view files"],
        BottleneckKind::Sleep => &[WHAT_IF, "--view blocking"],
        BottleneckKind::Paging => &[WHAT_IF, "--view blocking --metric paging"],
        BottleneckKind::SerialPhase | BottleneckKind::UnevenWork => {
            &[WHAT_IF, "--view critical-path"]
        }
        BottleneckKind::Quota | BottleneckKind::Cores => &["--view utilization"],
        BottleneckKind::Idle | BottleneckKind::Unknown => &["--metric cpu"],
    }
}
