//! The views of a heap that a garbage collector manages: its types, its generations and its
//! collections.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perftap_format::{Generation, Nanos};
use rustc_hash::FxHashMap;

use super::Detail;
use super::memory::{
    SUMMARY_SITES, TOP_SITES, generations_legend, measure, shown_metric, with_amounts,
    with_generations,
};
use super::timeline::advise_if_empty;
use crate::analysis::heap::AllocationStats;
use crate::model::FunctionKey;
use crate::report::{Hyperlink, Part, Rows};
use crate::runtimes::HeapSource;
use crate::{Cell, Layout, Report, Selection, Table};

/// The maximum number of individual collections in brief output.
const MAX_BRIEF_COLLECTIONS: usize = 20;

/// Each type with its statistics, largest first. `None` is the row that pools the small ones.
type Types = Vec<TypeRow>;
/// A type is the function that labels its allocations.
type TypeRow = (Option<FunctionKey>, AllocationStats);

fn by_type(selection: &Selection, detail: Detail, max_rows: usize) -> Types {
    let mut sums = FxHashMap::<FunctionKey, AllocationStats>::default();
    selection.for_each_allocation(|allocation, lifetime, _| {
        if let Some(class) = selection.class_of(allocation) {
            sums.entry(class).or_default().add(allocation, lifetime);
        }
    });
    let (code, measure) = (selection.code(), measure(selection.metric));
    let mut types: Types = sums.into_iter().map(|(key, stats)| (Some(key), stats)).collect();
    types.sort_by_key(|(key, stats)| (Reverse(measure(stats)), key.and_then(|it| code.class(it))));
    let whole: u64 = types.iter().map(|it| measure(&it.1)).sum();
    let min_cost = (whole as f64 * detail.min_percent / 100.0).ceil() as u64;
    let kept = types.partition_point(|it| measure(&it.1) >= min_cost);
    let small = types.split_off(if detail.brief { kept.min(max_rows) } else { kept });
    types.extend(AllocationStats::pooled(small.iter().map(|it| &it.1)).map(|rest| (None, rest)));
    types
}

fn type_table<'p>(
    selection: &Selection<'p>,
    types: Types,
    more: impl FnOnce(Rows<'p, TypeRow>) -> Rows<'p, TypeRow>,
) -> Table<'p> {
    let (code, whole) = (selection.code(), types.iter().map(|it| it.1.total()).sum());
    more(with_amounts(Rows::new(types), whole))
        .laid_out(Layout::Code, "type", "Type", |row| {
            row.0.and_then(|it| code.class(it)).unwrap_or("[other]")
        })
        .row_links(|row| Some(Hyperlink::stacks_of(Part::Leaf(&code.function(row.0?).name))))
        .table()
        .by(shown_metric(selection))
}

fn amounts_table<'p>(selection: &Selection<'p>, types: Types) -> Table<'p> {
    type_table(selection, types, |rows| {
        rows.column("mean", "Mean", |row| Cell::Bytes(row.1.total() / row.1.count().max(1))).column(
            "live_bytes",
            "Alive at end",
            |row| Cell::Bytes(row.1.live()),
        )
    })
}

/// How much of each type is allocated.
pub(super) fn types<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let table = amounts_table(selection, by_type(selection, detail, TOP_SITES));
    let next = match selection.profile.heap.source {
        HeapSource::Go => {
            "Go's runtime does not tell types. `--view allocations` shows who allocates."
        }
        _ => {
            "`--view allocations` shows who allocates each type, and `--view inverted` the whole stacks."
        }
    };
    Report { advice: vec![next.into()], ..Report::new("types", selection, vec![table]) }
}

/// In which generation the objects of each type die.
pub(super) fn generations<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let table = type_table(selection, by_type(selection, detail, TOP_SITES), |rows| {
        with_generations(rows, selection)
            .column("alive", "Alive at end", |row| Cell::Count(row.1.live_count()))
            .hidden("alive_bytes", |row| Cell::Bytes(row.1.live()))
    });
    let report = Report::new("generations", selection, vec![table]);
    Report { advice: vec![generations_legend(selection)], ..report }
}

/// Each garbage collection with its pauses. Brief output has only those with the longest pauses.
pub(super) fn collections<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, mut all) = (selection.profile, selection.collections().collect::<Vec<_>>());
    let is_cut = detail.brief && all.len() > MAX_BRIEF_COLLECTIONS;
    if is_cut {
        all.sort_by_key(|it| Reverse(it.1.paused()));
        all.truncate(MAX_BRIEF_COLLECTIONS);
    }
    all.sort_by_key(|it| it.1.start);
    let each = Rows::new(all)
        .column("time_ns", "Time (s)", |row| Cell::Time(row.1.start))
        .column("pid", "PID", |row| Cell::id(profile.processes[row.0.index()].pid))
        .column("number", "Number", |row| Cell::id(row.1.number))
        .column("generation", "Gen", |row| Cell::Id(row.1.generation as i64))
        .column("kind", "Kind", |row| kind(row.1.is_background))
        .column("pause_ns", "Pause", |row| Cell::Duration(row.1.paused()))
        .column("duration_ns", "Length", |row| Cell::Duration(row.1.end - row.1.start))
        .column("survived_bytes", "Survived", |row| Cell::Bytes(row.1.survived_bytes))
        .column("heap_bytes", "Heap after", |row| Cell::Bytes(row.1.heap_bytes))
        .column("reason", "Reason", |row| &*row.1.reason);
    let title = if is_cut { "Those with the longest pauses" } else { "Each collection" };
    let tables = vec![totals(selection), each.table().titled("rows", title)];
    let report = Report::new("collections", selection, tables);
    let why = match profile.heap.source {
        HeapSource::Go => "perftap does not record those of Go",
        _ => "too little was allocated to need one",
    };
    advise_if_empty(report, "collections", why)
}

fn kind(is_background: bool) -> &'static str {
    if is_background { "background" } else { "blocking" }
}

fn totals<'p>(selection: &Selection<'p>) -> Table<'p> {
    // The count, the sum of the pauses, and the longest.
    let mut sums = BTreeMap::<(Generation, bool), (u64, Nanos, Nanos)>::new();
    for (_, it) in selection.collections() {
        let sum = sums.entry((it.generation, it.is_background)).or_default();
        let longest = it.pauses.iter().map(|(start, end)| end - start).fold(sum.2, Nanos::max);
        *sum = (sum.0 + 1, sum.1 + it.paused(), longest);
    }
    let (from, to) = selection.period();
    let rows = Rows::new(sums.into_iter().collect())
        .column("generation", "Gen", |row| Cell::Id(row.0.0 as i64))
        .column("kind", "Kind", |row| kind(row.0.1))
        .column("collections", "Collections", |row| Cell::Count(row.1.0))
        .column("pause_ns", "Paused", |row| Cell::Duration(row.1.1))
        .column("pause_percent", "Of the time", move |row| Cell::percent(row.1.1, to - from))
        .column("longest_pause_ns", "Longest pause", |row| Cell::Duration(row.1.2));
    rows.table().titled("collections", "Collections")
}

/// The first tables of the summary: the top types, and the garbage collections.
pub(super) fn overview<'p>(selection: &Selection<'p>, detail: Detail) -> [Table<'p>; 2] {
    let types = amounts_table(selection, by_type(selection, detail, SUMMARY_SITES));
    [types.titled("types", "Types"), totals(selection)]
}
