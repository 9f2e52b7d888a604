//! Who calls a function, and what it calls.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Detail, target};
use crate::model::{Entry, FunctionKey, ROOT};
use crate::query::Cost;
use crate::table::Rows;
use crate::{Report, Selection};

struct Row {
    /// The function that was asked about.
    of: FunctionKey,
    relation: &'static str,
    function: FunctionKey,
    cost: Cost,
}

/// For each function: a row for each caller, with the function's costs when that one called it; a
/// row for the function; and a row for each callee, with its costs when the function called it.
pub fn callers<'p>(
    selection: &Selection<'p>,
    functions: &[FunctionKey],
    detail: Detail,
) -> Report<'p> {
    let (code, stacks) = (selection.code(), &selection.stacks);
    let wanted: FxHashSet<_> = functions.iter().copied().collect();
    let function = |node| (node != ROOT).then(|| selection.site(node).function);
    let calls = stacks.tally(|node| {
        let (caller, callee) = (function(stacks.parent(node))?, function(node)?);
        (wanted.contains(&caller) || wanted.contains(&callee)).then_some((caller, callee))
    });
    let mut related = FxHashMap::<_, Vec<_>>::default();
    for ((caller, callee), cost) in calls {
        related.entry((callee, "caller")).or_default().push((caller, cost));
        related.entry((caller, "callee")).or_default().push((callee, cost));
    }
    for (key, cost) in stacks.tally(|node| function(node).filter(|key| wanted.contains(key))) {
        related.insert((key, "function"), vec![(key, cost)]);
    }
    let mut rows = Vec::new();
    for &of in functions {
        for relation in ["caller", "function", "callee"] {
            let mut group = related.remove(&(of, relation)).unwrap_or_default();
            group.sort_by_key(|row| Reverse(row.1.total));
            if relation != "function" {
                let least = selection.share(detail.min_percent);
                let small = group.extract_if(.., |row| row.1.total < least);
                let add = |sum: Cost, (_, it): (_, Cost)| Cost {
                    own: sum.own + it.own,
                    total: sum.total + it.total,
                };
                let other = small.fold(Cost::default(), add);
                group.extend((other.total > 0).then_some((Entry::Other.function(), other)));
            }
            rows.extend(group.into_iter().map(|(function, cost)| Row {
                of,
                relation,
                function,
                cost,
            }));
        }
    }
    let table = Rows::new(rows)
        .hidden("of", |row| &*code.function(row.of).name)
        .column("relation", "", |row| row.relation)
        .costs(selection.total, |row| row.cost)
        .function(code, |row| row.function)
        .table()
        .titled("rows", format!("Callers and callees of {}", target::title(code, functions)));
    Report::new("callers", selection, vec![table])
}
