//! Resolves a function name given by the user.

use anyhow::{Context, Result, bail};
use perftap_format::FOLDED_SEPARATOR;

use crate::Selection;
use crate::analysis::concurrency::ranked;
use crate::display::escape::printable;
use crate::display::short_name;
use crate::model::{Code, FunctionKey, base_name};

/// How many candidates an error lists.
const LISTED: usize = 8;

/// The functions with cost that match `query`, costliest first. Without a query, returns the
/// function with the most self cost outside the kernel, or the program's function that waits
/// longest.
///
/// A query is a full name, a name without its arguments or scope, or a substring that matches only
/// one name. It may end in `@MODULE` or `@FILE`. Overloads and other functions of the same name are
/// all returned.
pub fn find_functions(selection: &Selection, query: Option<&str>) -> Result<Vec<FunctionKey>> {
    let code = selection.code();
    let mut rows = selection.by_site(|site| site.function);
    let Some(query) = query else {
        let is_code =
            |&key: &FunctionKey| code.module_of(key).is_some() && !code.is_wait_label(key);
        // Kernel functions come last: the user has no source for them and cannot change them.
        let functions = rows.iter().filter(|row| row.1.own > 0).map(|row| row.0).filter(is_code);
        let hottest = longest_waiter(selection)
            .or_else(|| functions.min_by_key(|&key| code.in_kernel(key)))
            .or_else(|| rows.iter().map(|row| row.0).find(is_code));
        return Ok(vec![hottest.context("no function has any samples here")?]);
    };
    rows.sort_by_key(|row| std::cmp::Reverse(row.1.total));
    let keys: Vec<_> = rows.into_iter().map(|row| row.0).collect();
    let is_exact = |&key: &FunctionKey| code.function(key).qualified_name.as_deref() == Some(query);
    let mut found: Vec<_> = keys.iter().copied().filter(is_exact).collect();
    if found.is_empty() {
        found = best_matches(code, keys.iter().copied(), query);
    }
    // Both a name and a path may have an `@` of their own.
    for (at, _) in query.match_indices('@') {
        if found.is_empty() {
            let there =
                keys.iter().copied().filter(|&key| code.is_defined_in(key, &query[at + 1..]));
            found = best_matches(code, there, &query[..at]);
        }
    }
    let mut names: Vec<_> = found.iter().map(|&key| bare_name(&code.function(key).name)).collect();
    let mut seen = rustc_hash::FxHashSet::default();
    names.retain(|name| seen.insert(name.clone()));
    match names.len() {
        0 => {
            bail!("no function `{query}` has samples here; `--view functions` lists those that do")
        }
        1 => Ok(found),
        count => {
            let line = |name: &String| format!("\n  {}", printable(name));
            let list: String = names.iter().take(LISTED).map(line).collect();
            bail!("`{query}` matches {count} functions; name one of them:{list}")
        }
    }
}

pub(super) fn bare_name(name: &str) -> String {
    short_name(name).replace("<…>", "")
}

/// The functions that pass the strictest test that any of them passes.
fn best_matches(
    code: &Code,
    keys: impl Iterator<Item = FunctionKey> + Clone,
    query: &str,
) -> Vec<FunctionKey> {
    let (bare_query, lower_query) = (bare_name(query), query.to_lowercase());
    let tests: [&dyn Fn(&str) -> bool; 4] = [
        &|name| name == query,
        &|name| bare_name(name) == bare_query,
        &|name| {
            bare_name(name)
                .strip_suffix(&bare_query)
                .is_some_and(|it| it.ends_with([':', '.', ' ']))
        },
        &|name| name.to_lowercase().contains(&lower_query),
    ];
    let passing = |test: &&dyn Fn(&str) -> bool| -> Vec<_> {
        let passes = |name: &str| test(name) || name.split(FOLDED_SEPARATOR).any(test);
        keys.clone().filter(|&key| passes(&code.function(key).name)).collect()
    };
    tests.iter().map(passing).find(|found| !found.is_empty()).unwrap_or_default()
}

/// The names of the module and the file that a function is in.
fn places(code: &Code, key: FunctionKey) -> impl Iterator<Item = &str> {
    let function = code.function(key);
    let qualifier = function.qualified_name.as_ref().map(|it| &it[function.name.len() + 1..]);
    let file = qualifier.or(function.source.map(|line| base_name(code.path(line))));
    code.module_of(key).map(|module| &*module.name).into_iter().chain(file)
}

/// A function and where it is, for a title.
pub(super) fn describe(code: &Code, key: FunctionKey) -> String {
    let (name, places) =
        (short_name(&code.function(key).name), places(code, key).collect::<Vec<_>>());
    if places.is_empty() { name } else { format!("{name} ({})", places.join(", ")) }
}

/// The title of a view of these functions.
pub(super) fn title(code: &Code, keys: &[FunctionKey]) -> String {
    match keys {
        [first, rest @ ..] if !rest.is_empty() => {
            format!("{} and {} more of that name", describe(code, *first), rest.len())
        }
        _ => keys.iter().map(|&key| describe(code, key)).collect(),
    }
}

/// The `--function` argument that selects this function and none of `others`, where possible.
pub(super) fn selector(code: &Code, key: FunctionKey, others: &[FunctionKey]) -> String {
    let function = code.function(key);
    let is_twin = |&other: &FunctionKey| {
        let names = [code.function(other).display_name(), &code.function(other).name];
        other != key && names.contains(&function.display_name())
    };
    match code.module_of(key).filter(|_| others.iter().any(is_twin)) {
        Some(module) => format!("{}@{}", function.name, module.name),
        None => function.display_name().into(),
    }
}

/// Says how to select one of several functions that a name stands for.
pub(super) fn how_to_choose(code: &Code, keys: &[FunctionKey]) -> Option<String> {
    let names = keys.iter().take(LISTED).map(|&key| format!("`{}`", selector(code, key, keys)));
    let names: Vec<_> = names.chain((keys.len() > LISTED).then(|| "…".into())).collect();
    (keys.len() > 1).then(|| {
        format!(
            "{} functions have this name. --function selects one: {}.",
            keys.len(),
            names.join(", ")
        )
    })
}

/// The function that waits longest. The self cost of waits is on their labels, which have no source
/// and no callees.
fn longest_waiter(selection: &Selection) -> Option<FunctionKey> {
    let metric = Some(selection.metric).filter(|metric| metric.is_timed())?;
    let waits = selection.waits().into_iter().filter(|it| metric.counts(it.wait.activity));
    let waiters = waits.filter_map(|it| Some(((it.idle, it.wait.stack.function?), it.stats)));
    ranked(waiters).into_iter().min_by_key(|it| it.0.0).map(|it| it.0.1)
}
