//! Which functions are traced.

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
    /// Each as it was given, and its part for functions; `None` for all but the tiny ones.
    include: Vec<(&'a str, Option<&'a str>)>,
    exclude: Vec<Option<&'a str>>,
    takes_tiny: bool,
}

impl Selection {
    pub(crate) fn for_module<'a>(&'a self, module: &str, is_main: bool) -> Filter<'a> {
        let part = |pattern: &'a str| match split(pattern) {
            Some((wanted, function)) => {
                let is_meant = if wanted.is_empty() { is_main } else { matches(wanted, module) };
                is_meant.then_some(Some(function).filter(|&it| it != "*"))
            }
            None => Some(Some(pattern).filter(|_| !matches(pattern, module))),
        };
        let mut include: Vec<_> =
            self.include.iter().filter_map(|it| Some((&**it, part(it)?))).collect();
        include.extend((self.include.is_empty() && is_main).then_some(("", None)));
        let exclude: Vec<_> = self.exclude.iter().filter_map(|it| part(it)).collect();
        if exclude.contains(&None) {
            include.clear();
        }
        Filter { include, exclude, takes_tiny: self.tiny }
    }

    /// Whether calls into a library are left out, though their callers are traced.
    pub(crate) fn excludes_import(&self, module: &str, function: &str) -> bool {
        let filter = self.for_module(module, false);
        filter.exclude.iter().any(|it| it.is_none_or(|it| names(it, function)))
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

    /// The patterns that take in a function, by any of its names.
    pub fn matching(&self, all: &[String]) -> impl Iterator<Item = &'a str> {
        let found = self.include.iter().filter(move |it| it.1.is_none_or(|it| names_any(it, all)));
        found.map(|it| it.0)
    }

    pub fn takes(&self, all: &[String], is_tiny: bool) -> bool {
        let takes = |it: &(&str, Option<&str>)| {
            it.1.map_or(!is_tiny || self.takes_tiny, |it| names_any(it, all))
        };
        self.include.iter().any(takes)
            && !self.exclude.iter().flatten().any(|it| names_any(it, all))
    }
}

fn names_any(pattern: &str, all: &[String]) -> bool {
    all.iter().any(|it| names(pattern, it))
}

fn split(pattern: &str) -> Option<(&str, &str)> {
    pattern.split_once('!').filter(|(module, _)| !module.ends_with("operator"))
}

/// A C++ function answers to its name without the parameters too.
fn names(pattern: &str, function: &str) -> bool {
    let mut ends = function.match_indices('(').map(|(end, _)| end).chain([function.len()]);
    ends.any(|end| end > 0 && matches(pattern, &function[..end]))
}

/// Brackets are plain characters here, unlike in a shell's patterns: names are full of them.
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

    fn takes(include: &[&str], exclude: &[&str], module: &str, name: &str, is_tiny: bool) -> bool {
        let own = |patterns: &[&str]| patterns.iter().map(|it| it.to_string()).collect();
        let selection = Selection { include: own(include), exclude: own(exclude), tiny: false };
        selection.for_module(module, module == "app").takes(&[name.into()], is_tiny)
    }

    #[test]
    fn patterns_name_functions_and_modules() {
        assert!(takes(&[], &[], "app", "f", false) && !takes(&[], &[], "libz.so.1", "f", false));
        assert!(takes(&["libz*"], &[], "libz.so.1", "f", false));
        assert!(!takes(&["libz*"], &[], "app", "f", false));
        assert!(takes(&["a::f"], &[], "libz.so.1", "a::f(int) const", false));
        assert!(!takes(&["a::f"], &[], "app", "a::fg(int)", false));
        assert!(
            takes(&["!f?"], &[], "app", "f1", false) && !takes(&["!f?"], &[], "lib", "f1", false)
        );
        assert!(takes(&["A::operator!="], &[], "app", "A::operator!=(A)", false));
        assert!(takes(&["*[]*"], &[], "app", "A::operator[](int)", false));
        assert!(!takes(&["*"], &["libc.*"], "libc.so.6", "f", false));
        assert!(!takes(&[], &["std::*"], "app", "std::sort(int)", false));
    }

    #[test]
    fn tiny_functions_must_be_named() {
        assert!(!takes(&[], &[], "app", "f", true) && !takes(&["*"], &[], "app", "f", true));
        assert!(takes(&["f*"], &[], "app", "f", true) && takes(&["app!f"], &[], "app", "f", true));
    }
}
