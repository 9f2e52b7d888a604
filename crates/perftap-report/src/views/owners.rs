//! The program's own functions, each including the cost of the system code that it calls.

use std::cmp::Reverse;

use perftap_format::ModuleId;
use rustc_hash::FxHashMap;

use crate::analysis::roles::Role;
use crate::model::FunctionKey;
use crate::report::Rows;
use crate::{Cell, Selection, Table};

const ROWS: usize = 5;
/// The list is shown once this percentage of the total is in other code called by the program's
/// functions.
const NOTABLE_PERCENT: f64 = 30.0;
const MIN_PERCENT: f64 = 1.0;

/// A function, and the cost of the stacks on which it is the innermost of the program's own.
pub(super) struct Owner {
    pub(super) function: FunctionKey,
    cost: u64,
    /// The module with most of that self cost.
    module: Option<ModuleId>,
}

/// The costliest owners; none if they do most of their work themselves.
pub(super) fn owners(selection: &Selection, roles: &[Role]) -> Vec<Owner> {
    let (code, stacks) = (selection.code(), &selection.stacks);
    let innermost = selection
        .innermost(|it| roles[it.function as usize] == Role::Own && !selection.is_wrapper(it));
    let mut costs = FxHashMap::<_, FxHashMap<_, u64>>::default();
    let mut delegated = 0;
    for node in stacks.nodes().filter(|&node| stacks.cost(node).own > 0) {
        let Some(owner) = innermost[node as usize] else { continue };
        let (leaf, cost) = (selection.site(node).function, stacks.cost(node).own);
        *costs.entry(owner).or_default().entry(code.function(leaf).module).or_default() += cost;
        delegated += cost * u64::from(leaf != owner);
    }
    if delegated < selection.cost_at_percent(NOTABLE_PERCENT) {
        return Vec::new();
    }
    let owner = |(function, parts): (_, FxHashMap<_, u64>)| Owner {
        function,
        cost: parts.values().sum(),
        module: parts.into_iter().max_by_key(|it| (it.1, it.0)).and_then(|it| it.0),
    };
    let mut owners: Vec<_> = costs.into_iter().map(owner).collect();
    owners.retain(|it| it.cost >= selection.cost_at_percent(MIN_PERCENT));
    owners.sort_by_key(|it| (Reverse(it.cost), it.function));
    owners.truncate(ROWS);
    owners
}

pub(super) fn owner_table<'p>(selection: &Selection<'p>, owners: Vec<Owner>) -> Table<'p> {
    let (code, whole) = (selection.code(), selection.total);
    let elsewhere = |row: &Owner| {
        let module = row.module.filter(|&it| Some(it) != code.function(row.function).module);
        module.map(|it| &*code.modules[it.index()].name)
    };
    let title = match selection.metric.is_of_heap() {
        true => "The program's functions, with the allocators and libraries that they call",
        false => "The program's functions, with the system and unnamed code that they call",
    };
    Rows::new(owners)
        .column("percent", "Share", move |row| Cell::percent(row.cost, whole))
        .column("total", "", |row| Cell::Cost(row.cost))
        .column("mostly_in", "Mostly in", elsewhere)
        .function(code, |row| row.function)
        .table()
        .titled("top_own", title)
}
