//! Who calls a function, and what it calls.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Detail, function_lookup};
use crate::model::{Code, FrameKind, FunctionKey, PseudoFrame, ROOT};
use crate::query::Cost;
use crate::report::Rows;
use crate::{Report, Selection, Table};

#[derive(Clone, Copy)]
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
    let calls = stacks.aggregate(|node| {
        let (caller, callee) = (function(stacks.parent(node))?, function(node)?);
        (wanted.contains(&caller) || wanted.contains(&callee)).then_some((caller, callee))
    });
    let mut related = FxHashMap::<_, Vec<_>>::default();
    for ((caller, callee), cost) in calls {
        related.entry((callee, "caller")).or_default().push((caller, cost));
        related.entry((caller, "callee")).or_default().push((callee, cost));
    }
    for (key, cost) in stacks.aggregate(|node| function(node).filter(|key| wanted.contains(key))) {
        related.insert((key, "function"), vec![(key, cost)]);
    }
    let mut rows = Vec::new();
    for &of in functions {
        for relation in ["caller", "function", "callee"] {
            let mut group = related.remove(&(of, relation)).unwrap_or_default();
            group.sort_by_key(|row| Reverse(row.1.total));
            if relation != "function" {
                let min_cost = selection.cost_at_percent(detail.min_percent);
                let small = group.extract_if(.., |row| row.1.total < min_cost);
                let add = |sum: Cost, (_, it): (_, Cost)| Cost {
                    own: sum.own + it.own,
                    total: sum.total + it.total,
                };
                let other = small.fold(Cost::default(), add);
                group.extend((other.total > 0).then_some((PseudoFrame::Other.function(), other)));
            }
            rows.extend(group.into_iter().map(|(function, cost)| Row {
                of,
                relation,
                function,
                cost,
            }));
        }
    }
    let tables = match detail.brief {
        true => rows
            .chunk_by(|a, b| a.of == b.of)
            .map(|it| table(selection, it.to_vec(), &[it[0].of]))
            .collect(),
        false => vec![table(selection, rows, functions)],
    };
    let pieces = functions.iter().find_map(|&key| merged_copies_note(code, key));
    let advice =
        function_lookup::how_to_choose(code, functions).into_iter().chain(pieces).collect();
    Report { advice, ..Report::new("callers", selection, tables) }
}

fn table<'p>(selection: &Selection<'p>, rows: Vec<Row>, functions: &[FunctionKey]) -> Table<'p> {
    let code = selection.code();
    Rows::new(rows)
        .hidden("of", |row| &*code.function(row.of).name)
        .qualified(code, |row| Some(row.of))
        .column("relation", "", |row| row.relation)
        .costs(selection.total, |row| row.cost)
        .function(code, |row| row.function)
        .table()
        .titled(
            "rows",
            format!("Callers and callees of {}", function_lookup::title(code, functions)),
        )
}

/// Without a source file, a static function of the same name is indistinguishable from a
/// compiler-generated clone.
fn merged_copies_note(code: &Code, key: FunctionKey) -> Option<String> {
    let function = code.function(key);
    let is_native = matches!(code.kind(key), FrameKind::Native | FrameKind::Kernel);
    (is_native && function.source.is_none() && function.extents.len() > 1).then(|| {
        format!(
            "This sums {} pieces of code of one name. Without debug information, a compiler's \
             copies cannot be told from static functions of different files; `--view ips` shows \
             each address.",
            function.extents.len()
        )
    })
}
