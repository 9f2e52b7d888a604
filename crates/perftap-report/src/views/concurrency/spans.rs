//! Spans: periods that the program named through the API.

use rustc_hash::FxHashMap;

use super::Detail;
use crate::analysis::concurrency::{DurationStats, ranked};
use crate::model::{ThreadActivity, Times};
use crate::report::{Hyperlink, Page, Rows};
use crate::views::timeline::advise_if_empty;
use crate::{Cell, Report, Selection};

/// The spans of each name: how many, how long, and what their threads did meanwhile.
pub fn spans<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, scope) = (selection.profile, &selection.scope);
    let mut times = FxHashMap::<_, Times>::default();
    let chosen = profile
        .spans
        .iter()
        .filter(|it| scope.has_thread(it.thread) && scope.overlaps(it.start, it.end));
    let rows = ranked(chosen.map(|span| {
        let period = span.start.max(scope.from)..span.end.min(scope.to).max(scope.from);
        let (sum, part) = (
            times.entry(&*span.text).or_default(),
            profile.schedule.lane(span.thread).times(&period),
        );
        ThreadActivity::ALL.into_iter().for_each(|it| sum[it] = sum[it].saturating_add(part[it]));
        (&*span.text, DurationStats::of(period.end - period.start))
    }));
    let mut table =
        Rows::new(rows.into_iter().map(|(text, stats)| (text, stats, times[text])).collect())
            .column("time_ns", "Time", |row| Cell::Duration(row.1.time))
            .column("count", "Count", |row| Cell::Count(row.1.count))
            .column("mean_ns", "Mean", |row| Cell::Duration(row.1.mean()))
            .column("longest_ns", "Longest", |row| Cell::Duration(row.1.longest));
    if profile.holds.waits {
        table = table.times(detail, |row| row.2);
    }
    let table = table
        .column("text", "Span", |row| row.0)
        .row_links(|row| Some(Hyperlink::to(Page::SlowSpans(row.0))))
        .table();
    advise_if_empty(
        Report::new("spans", selection, vec![table]),
        "spans",
        "a program names them through perftap's API",
    )
}
