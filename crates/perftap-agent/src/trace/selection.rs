//! Which functions are traced.

use perftap_runtimes::{are_native_libraries, is_native_library};
use serde::{Deserialize, Serialize};

/// Patterns for the functions to trace. `*` stands for any text and `?` for one character.
///
/// A pattern is `FUNCTION`, `MODULE`, `MODULE!FUNCTION`, or `!FUNCTION` for the main program's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// Without any, the main program is traced.
    pub include: Vec<String>,
    /// These win over `include`.
    pub exclude: Vec<String>,
    /// Whether tiny leaf functions are traced even if no pattern names them.
    pub tiny: bool,
}

/// The patterns that concern one file.
pub(crate) struct Filter<'a> {
    /// Each pattern as given, and its function part. `None` matches all but the tiny functions.
    include: Vec<(&'a str, Option<&'a str>)>,
    exclude: Vec<Option<&'a str>>,
    includes_tiny: bool,
}

impl Selection {
    pub(crate) fn for_module<'a>(&'a self, module: &str, is_main: bool) -> Filter<'a> {
        let part = |pattern: &'a str| match split(pattern) {
            Some((wanted, function)) => {
                let is_match = if wanted.is_empty() { is_main } else { matches(wanted, module) };
                is_match.then_some(Some(function).filter(|&it| it != "*"))
            }
            // An assembly is usually named like its namespace, and `Shop.*` means that.
            None if module.ends_with(".dll") && !pattern.ends_with(".dll") => Some(Some(pattern)),
            None => Some(Some(pattern).filter(|_| !matches(pattern, module))),
        };
        let mut include: Vec<_> =
            self.include.iter().filter_map(|it| Some((&**it, part(it)?))).collect();
        include.extend((self.include.is_empty() && is_main).then_some(("", None)));
        let exclude: Vec<_> = self.exclude.iter().filter_map(|it| part(it)).collect();
        if exclude.contains(&None) {
            include.clear();
        }
        Filter { include, exclude, includes_tiny: self.tiny }
    }

    /// In a .NET process, the part that is about native code: only libraries that are named.
    pub(crate) fn of_native_libraries(&self) -> Self {
        let include =
            Vec::from_iter(self.include.iter().filter(|it| is_native_library(it)).cloned());
        let exclude = if include.is_empty() { vec!["*".into()] } else { self.exclude.clone() };
        Self { include, exclude, tiny: self.tiny }
    }

    /// The rest; `None` if all patterns are native.
    pub(crate) fn of_assemblies(&self) -> Option<Self> {
        let include =
            Vec::from_iter(self.include.iter().filter(|it| !is_native_library(it)).cloned());
        (!are_native_libraries(&self.include)).then(|| Self { include, ..self.clone() })
    }

    /// Whether calls into a library are left out, though their callers are traced.
    pub(crate) fn excludes_import(&self, module: &str, function: &str) -> bool {
        let filter = self.for_module(module, false);
        filter.exclude.iter().any(|it| it.is_none_or(|it| matches_name(it, function)))
    }
}

impl<'a> Filter<'a> {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty()
    }

    /// Whether the answers depend on names, which take a while to demangle.
    pub fn needs_names(&self) -> bool {
        !self.exclude.is_empty() || self.include.iter().any(|it| it.1.is_some())
    }

    /// The include patterns that match any of a function's names.
    pub fn matching(&self, all: &[String]) -> impl Iterator<Item = &'a str> {
        let found =
            self.include.iter().filter(move |it| it.1.is_none_or(|it| matches_any_name(it, all)));
        found.map(|it| it.0)
    }

    pub fn selects(&self, all: &[String], is_tiny: bool) -> bool {
        let selects = |it: &(&str, Option<&str>)| {
            it.1.map_or(!is_tiny || self.includes_tiny, |it| matches_any_name(it, all))
        };
        self.include.iter().any(selects)
            && !self.exclude.iter().flatten().any(|it| matches_any_name(it, all))
    }
}

fn matches_any_name(pattern: &str, all: &[String]) -> bool {
    all.iter().any(|it| matches_name(pattern, it))
}

fn split(pattern: &str) -> Option<(&str, &str)> {
    pattern.split_once('!').filter(|(module, _)| !module.ends_with("operator"))
}

/// A C++ function also matches by its name without the parameters.
fn matches_name(pattern: &str, function: &str) -> bool {
    let mut ends = function.match_indices('(').map(|(end, _)| end).chain([function.len()]);
    ends.any(|end| end > 0 && matches(pattern, &function[..end]))
}

/// Unlike in shell globs, brackets are literal here, because they are common in function names.
fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut last_star = None;
    loop {
        let rest = text.clone();
        match (pattern.next(), text.next()) {
            (None, None) => return true,
            (Some('*'), _) => {
                text = rest;
                last_star = Some((pattern.clone(), text.clone()));
            }
            (Some(wanted), Some(found)) if wanted == found || wanted == '?' => {}
            _ => {
                let Some((after_star, skipped)) = &mut last_star else { return false };
                if skipped.next().is_none() {
                    return false;
                }
                (pattern, text) = (after_star.clone(), skipped.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(
        include: &[&str],
        exclude: &[&str],
        module: &str,
        name: &str,
        is_tiny: bool,
    ) -> bool {
        let own = |patterns: &[&str]| patterns.iter().map(|it| it.to_string()).collect();
        let selection = Selection { include: own(include), exclude: own(exclude), tiny: false };
        selection.for_module(module, module == "app").selects(&[name.into()], is_tiny)
    }

    #[test]
    fn patterns_name_functions_and_modules() {
        assert!(
            selects(&[], &[], "app", "f", false) && !selects(&[], &[], "libz.so.1", "f", false)
        );
        assert!(selects(&["libz*"], &[], "libz.so.1", "f", false));
        assert!(!selects(&["libz*"], &[], "app", "f", false));
        assert!(selects(&["a::f"], &[], "libz.so.1", "a::f(int) const", false));
        assert!(!selects(&["a::f"], &[], "app", "a::fg(int)", false));
        assert!(
            selects(&["!f?"], &[], "app", "f1", false)
                && !selects(&["!f?"], &[], "lib", "f1", false)
        );
        assert!(selects(&["A::operator!="], &[], "app", "A::operator!=(A)", false));
        assert!(selects(&["*[]*"], &[], "app", "A::operator[](int)", false));
        assert!(!selects(&["*"], &["libc.*"], "libc.so.6", "f", false));
        assert!(!selects(&[], &["std::*"], "app", "std::sort(int)", false));
    }

    #[test]
    fn tiny_functions_must_be_named() {
        assert!(!selects(&[], &[], "app", "f", true) && !selects(&["*"], &[], "app", "f", true));
        assert!(
            selects(&["f*"], &[], "app", "f", true) && selects(&["app!f"], &[], "app", "f", true)
        );
    }
}
