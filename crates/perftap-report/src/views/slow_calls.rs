//! The slowest calls or spans, each with its cause.

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;

use super::{Detail, find_functions};
use crate::analysis::slow_calls::{Excess, SlowCall, SlowCalls, State, Subject};
use crate::display::{short_name, units};
use crate::model::{FunctionKey, Profile, WaitReason};
use crate::report::{Hyperlink, IgnoredFilters, Page, Part, Rows};
use crate::{Cell, Layout, Metric, Report, Selection};

const BRIEF_ROWS: usize = 10;
const MAX_ROWS: usize = 100;

/// `query` is the text of spans, or else a traced function. Without it, the longest tail is shown.
pub(super) fn slow_calls<'p>(
    selection: &Selection<'p>,
    query: Option<&str>,
    detail: Detail,
) -> Result<Report<'p>> {
    let profile = selection.profile;
    let traced = profile.holds.calls.then(|| selection.with_metric(Metric::Elapsed)).transpose()?;
    let selection = traced.as_ref().unwrap_or(selection);
    let functions;
    let (subject, name) = match (span_text(selection, query), query) {
        (Some(text), _) => (Subject::Spans(text), text),
        (None, _) if profile.holds.calls => {
            functions = match query {
                Some(_) => find_functions(selection, query)?,
                None => vec![default_function(selection).context("no call has returned here")?],
            };
            (Subject::Calls(&functions), &*profile.code.function(functions[0]).name)
        }
        (None, Some(text)) => bail!("no span here is called `{text}`; `--view spans` lists them"),
        (None, None) => bail!("no span begins here; `--view marks` lists them"),
    };
    let SlowCalls { calls, count, median } =
        selection.slow_calls(subject, if detail.brief { BRIEF_ROWS } else { MAX_ROWS });
    let noun = if matches!(subject, Subject::Spans(_)) { "spans" } else { "calls" };
    let (count, typical) = (units::count(count), units::duration(median));
    let title = format!(
        "The slowest of {count} {noun} of {}; a typical one takes {typical}",
        short_name(name)
    );
    let (code, metric) = (&profile.code, profile.holds.waits.then_some(Metric::Wall));
    let function_during = move |function: Option<FunctionKey>, thread, row: &SlowCall| {
        let part = Some(Part::ThreadDuring(thread, row.call.period()));
        Some(Hyperlink {
            metric,
            ..Hyperlink::function(function?).of(part).ignoring(IgnoredFilters::OfStacksAndTasks)
        })
    };
    let table = Rows::new(calls)
        .column("start_ns", "Start (s)", |row: &SlowCall| Cell::Time(row.call.start))
        .column("elapsed_ns", "Elapsed", |row| Cell::Duration(row.call.elapsed))
        .row_links(|row| Some(Hyperlink::to(Page::Call(row.call.thread, row.call.period()))))
        .hidden("typical_ns", move |_| Cell::Duration(median))
        .hidden("pid", |row| Cell::id(profile.process_of(row.call.thread).pid))
        .column("tid", "Thread", |row| Cell::id(profile.threads[row.call.thread.index()].tid))
        .hidden("function", move |_| name)
        .column("cause_ns", "Excess", |row| row.excess.map(|it| Cell::Duration(it.time)))
        .column("state", "State", |row| row.excess.map(|it| it.state.name()))
        .laid_out(Layout::Function, "cause", "Cause", move |row| {
            row.excess.map(|it| cause(profile, it, name))
        })
        .cell_links(move |row| {
            let excess = row.excess.filter(|it| it.state != State::Waiting(WaitReason::Cpu))?;
            function_during(excess.function.or(excess.leaf), row.call.thread, row)
        })
        .laid_out(Layout::Function, "call", "In", |row| {
            row.excess.and_then(|it| it.function.and(it.leaf)).map(|it| &*code.function(it).name)
        })
        .cell_links(move |row| {
            function_during(
                row.excess.and_then(|it| it.function.and(it.leaf)),
                row.call.thread,
                row,
            )
        })
        .column("waited_for", "Waited for", |row| {
            row.waker.map(|it| profile.thread_label(it.thread))
        })
        .cell_links(|row| {
            Some(
                Hyperlink::to(Page::Call(row.waker?.thread, row.call.period()))
                    .ignoring(IgnoredFilters::OfStacksAndTasks),
            )
        })
        .laid_out(Layout::Function, "meanwhile", "Which was in", |row| {
            row.waker.and_then(|it| it.function).map(|it| &*code.function(it).name)
        })
        .cell_links(move |row| function_during(row.waker?.function, row.waker?.thread, row));
    let table = table.table().titled("rows", title);
    let advice = (table.rows == 0)
        .then(|| format!("None of the {count} {noun} is slower than a typical one."));
    Ok(Report {
        advice: advice.into_iter().collect(),
        ..Report::new("slow-calls", selection, vec![table])
    })
}

/// The program's function, or else the library's, the wait, or the slow function itself.
fn cause(profile: &Profile, excess: Excess, own_name: &str) -> String {
    match (excess.function.or(excess.leaf), excess.state) {
        // Whichever function was running has no part in a preemption.
        (_, State::Waiting(WaitReason::Cpu)) => "[core]".into(),
        (Some(function), _) => profile.code.function(function).name.clone(),
        (None, State::Running) => own_name.into(),
        (None, state) => format!("[{}]", state.name()),
    }
}

/// The spans with that text, or without one those whose slowest is the furthest from their mean.
fn span_text<'p>(selection: &Selection<'p>, query: Option<&str>) -> Option<&'p str> {
    let mut stats = FxHashMap::<&str, (u64, u64, u64)>::default();
    let spans =
        selection.profile.spans.iter().filter(|it| query.is_none_or(|text| it.text == text));
    for span in spans
        .filter(|it| selection.scope.has_thread(it.thread) && selection.scope.has_time(it.start))
    {
        let ((count, sum, longest), length) =
            (stats.entry(&span.text).or_default(), span.end - span.start);
        (*count, *sum, *longest) = (*count + 1, sum.saturating_add(length), length.max(*longest));
    }
    stats
        .into_iter()
        .max_by_key(|&(text, (count, sum, longest))| (longest - sum / count, text))
        .map(|it| it.0)
}

/// The one with a long tail, or else the costliest that is called more than once.
fn default_function(selection: &Selection) -> Option<FunctionKey> {
    selection.long_tail().map(|it| it.function).or_else(|| {
        let stats = selection.call_stats(|_| 0, |_, node| Some(selection.site(node).function));
        let key = |it: &(FunctionKey, crate::analysis::trace::CallStats)| {
            (it.1.calls > 1, it.1.elapsed.total, it.0)
        };
        stats.into_iter().max_by_key(key).map(|it| it.0)
    })
}
