//! The exceptions that were thrown, by type and by stack.

use std::cmp::Reverse;

use perftap_format::{SourceLine, THROW_PREFIX};
use rustc_hash::FxHashMap;

use super::Detail;
use crate::model::{FunctionKey, ROOT, Site};
use crate::report::{Hyperlink, Page, Part, Rows};
use crate::{Cell, Layout, Metric, Report, Selection, Table};

const BRIEF_ROWS: usize = 20;
const SUMMARY_ROWS: usize = 3;
/// Brief output has this many of a stack's callers.
const BRIEF_CALLERS: usize = 4;

/// The throws of one type from one stack of the program's own functions.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ThrowSite<'p> {
    class: &'p str,
    /// The name of the leaf frame, which has the class.
    label: &'p str,
    function: FunctionKey,
    at: Option<(u32, u32)>,
    /// The innermost first.
    callers: Vec<FunctionKey>,
}

/// With the line of each, the most frequent first.
fn ranked<'p>(
    selection: &Selection<'p>,
    with_callers: bool,
) -> Vec<(ThrowSite<'p>, Option<SourceLine>, u64)> {
    let (code, stacks) = (selection.code(), &selection.stacks);
    let mut counts = FxHashMap::default();
    for node in stacks.nodes().filter(|&node| stacks.cost(node).own > 0) {
        let name = &code.function(selection.site(node).function).name;
        let path = std::iter::successors(Some(node), |&it| Some(stacks.parent(it)));
        let path = path.skip(1).take_while(|&it| it != ROOT).map(|it| selection.site(it));
        let is_own =
            |it: &&Site| code.module_of(it.function).is_some() && !code.is_system(it.function);
        let mut own = path.clone().filter(is_own);
        let Site { function, at, .. } =
            *own.next().or(path.clone().next()).unwrap_or(selection.site(node));
        let throw = ThrowSite {
            class: name.strip_prefix(THROW_PREFIX).unwrap_or(name),
            label: name,
            function,
            at: at.map(|it| (it.file.0, it.line)),
            callers: own.take_while(|_| with_callers).map(|it| it.function).collect(),
        };
        counts.entry(throw).or_insert((at, 0)).1 += stacks.cost(node).own;
    }
    let mut rows =
        Vec::from_iter(counts.into_iter().map(|(throw, (at, count))| (throw, at, count)));
    rows.sort_by(|a, b| (Reverse(a.2), &a.0).cmp(&(Reverse(b.2), &b.0)));
    rows
}

fn table<'p>(
    selection: &Selection<'p>,
    with_callers: bool,
    max_rows: usize,
    detail: Detail,
) -> Table<'p> {
    let (code, whole, mut rows) =
        (selection.code(), selection.total, ranked(selection, with_callers));
    rows.truncate(max_rows);
    let rows = Rows::new(rows)
        .column("percent", "Throws", move |row| Cell::percent(row.2, whole))
        .column("throws", "", |row| Cell::Count(row.2))
        .laid_out(Layout::Code, "type", "Type", |row| row.0.class)
        .source_line(code, true, |row| row.1)
        .function(code, |row| row.0.function)
        .row_links(|(throw, at, _)| {
            let page = Page::Function(throw.function, at.map(|it| it.line));
            Some(Hyperlink::to(page).of(Some(Part::Leaf(throw.label))).by(Metric::Exceptions))
        });
    if !with_callers {
        return rows.table();
    }
    let max_callers = if detail.brief { BRIEF_CALLERS } else { usize::MAX };
    rows.laid_out(Layout::Code, "callers", "Called by", move |row| {
        let names = row.0.callers.iter().map(|&it| code.function(it).display_name());
        Vec::from_iter(names.take(max_callers)).join(" < ")
    })
    .table()
}

/// The throws of each type at each line of the program, and then from each stack.
pub(super) fn exceptions<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let max_rows = if detail.brief { BRIEF_ROWS } else { usize::MAX };
    let tables = vec![
        table(selection, false, max_rows, detail).titled("rows", "Types and lines"),
        table(selection, true, max_rows, detail).titled("stacks", "Stacks"),
    ];
    let next = "`--metric exceptions` gives the whole stacks to any view or export.";
    Report { advice: vec![next.into()], ..Report::new("exceptions", selection, tables) }
}

/// The summary's table of the most frequent ones, if the recording has any.
pub(super) fn overview<'p>(selection: &Selection<'p>, detail: Detail) -> Option<Table<'p>> {
    selection.profile.holds.exceptions.then_some(())?;
    let throws = selection.with_metric(Metric::Exceptions).ok()?;
    Some(table(&throws, false, SUMMARY_ROWS, detail).titled("exceptions", "Exceptions"))
}
