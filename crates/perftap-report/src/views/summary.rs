//! The summary view: the hot path, the top functions and threads, and advice.

use std::cmp::Reverse;

use perftap_format::label;

use super::Detail;
use super::flat::function_table;
use super::function_lookup::bare_name;
use super::hot_path::HotPath;
use super::labels::{command_table, service_table};
use super::owners::{owner_table, owners};
use super::tasks::{program_table, thread_table};
use crate::analysis::advice;
use crate::analysis::roles::Role;
use crate::display::units;
use crate::model::FunctionKey;
use crate::names::base_name;
use crate::{Metric, Report, Selection};

const TOP_FUNCTIONS: usize = 10;
const TOP_THREADS: usize = 5;
/// Brief output omits functions whose self cost is below this percentage.
const MIN_PERCENT: f64 = 0.1;
const HOT_LINE_PERCENT: f64 = 20.0;

/// The labels that it shows.
pub const SUMMARY_LABELS: [&str; 4] = [label::CONTAINER, label::POD, label::UNIT, label::COMMAND];

/// The summary.
pub fn summary<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let metric = selection.metric;
    if metric.is_timed() {
        return super::concurrency::summary(selection, detail);
    }
    let min_cost = selection.cost_at_percent(detail.min_percent).max(1);
    let (roles, mut functions) = (selection.roles(), selection.by_site(|site| site.function));
    let mut advice = Vec::from_iter(hot_line(selection, &roles));
    advice.extend(advice::about(selection, &functions));
    let is_managed = metric.is_of_heap() && selection.profile.holds.managed_heap;
    let owners = if is_managed { Vec::new() } else { owners(selection, &roles) };
    let own = functions.iter().filter(|it| it.1.own > 0 && roles[it.0 as usize] == Role::Own);
    let hottest = owners.iter().map(|it| it.function).chain(own.map(|it| it.0)).next();

    let min_self_cost =
        if detail.brief { min_cost.max(selection.cost_at_percent(MIN_PERCENT)) } else { min_cost };
    let max_rows =
        if detail.brief && !owners.is_empty() { TOP_FUNCTIONS / 2 } else { TOP_FUNCTIONS };
    let by_own = functions.iter().filter(|row| row.1.own >= min_self_cost).take(max_rows).copied();
    let by_own = match is_managed {
        true => super::memory::top_sites(selection, detail, TOP_FUNCTIONS),
        false => function_table(selection, by_own.collect()),
    };
    let own_title = match metric {
        Metric::Elapsed => "Functions that take the most time themselves",
        Metric::Calls => "Functions that are called most often",
        _ if metric.is_of_heap() => "Functions that allocate the most themselves",
        _ => "Functions that do the most work themselves",
    };

    let path = HotPath::new(selection, &roles);
    functions.retain(|row| row.1.total >= min_cost);
    if detail.brief {
        path.keep_side_branches(&mut functions);
    }
    functions.sort_by_key(|row| Reverse(row.1.total));
    functions.truncate(if detail.brief { TOP_FUNCTIONS / 2 } else { TOP_FUNCTIONS });
    let mut tables = vec![
        service_table(selection, TOP_THREADS).titled("top_services", "Containers and services"),
        program_table(selection, TOP_THREADS).titled("top_programs", "Programs"),
        command_table(selection, TOP_THREADS).titled("top_commands", "Commands"),
        path.table(detail).titled("hot_path", "Hot path"),
        owner_table(selection, owners),
        by_own.titled("top_self", own_title),
        function_table(selection, functions)
            .titled("top_total", "Costliest calls off the hot path"),
        thread_table(selection, min_cost, TOP_THREADS).titled("threads", "Threads"),
    ];
    if selection.profile.summed_hosts.is_some() {
        // The sums of many hosts have no threads.
        tables.pop();
    }
    tables.extend(super::exceptions::overview(selection, detail));
    if metric.is_of_heap() {
        tables.splice(..0, super::memory::overview(selection, detail));
    }
    if is_managed {
        advice.extend(super::memory::leak_advice(selection));
        tables.splice(..0, super::managed::overview(selection, detail));
    }
    let next = next_reports(selection, hottest);
    Report { advice, next, ..Report::new("summary", selection, tables) }
}

/// Names the line of the program's own code that uses the most CPU time itself, if that is much.
fn hot_line(selection: &Selection, roles: &[Role]) -> Option<String> {
    (selection.metric == Metric::Cpu).then_some(())?;
    let lines = selection.by_site(|site| (site.function, site.at.map(|it| (it.file, it.line))));
    let ((function, at), cost) =
        lines.into_iter().find(|it| roles[it.0.0 as usize] == Role::Own)?;
    let (file, line) = at.filter(|it| it.1 > 0)?;
    let code = selection.code();
    (cost.own >= selection.cost_at_percent(HOT_LINE_PERCENT).max(1)).then(|| {
        format!(
            "The hottest line is {}:{line} in `{}`, with {} of the CPU time.",
            base_name(&code.files[file.index()].path),
            code.function(function).display_name(),
            units::share(cost.own, selection.total)
        )
    })
}

/// The view that suits the mode, and the callers of the program's hottest function.
fn next_reports(selection: &Selection, hottest: Option<FunctionKey>) -> Vec<Vec<String>> {
    let view = match selection.metric {
        _ if selection.total == 0 => return Vec::new(),
        metric if metric.is_traced() => "statistics",
        metric if metric.is_of_heap() => "lifetime",
        _ => "calltree",
    };
    let callers = hottest.map(|key| {
        vec!["--function".into(), bare_name(selection.code().function(key).display_name())]
    });
    callers.into_iter().chain([vec!["--view".into(), view.into()]]).collect()
}
