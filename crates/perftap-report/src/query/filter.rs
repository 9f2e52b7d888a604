//! Filters on time, tasks and stacks.

use anyhow::{Context, Result, bail};
use perftap_format::{FOLDED_SEPARATOR, ResourceId};
use regex::Regex;

use super::MyCode;
use super::interpreter_frames::InterpreterFrames;
use crate::model::{Code, Link, Profile};

/// The part of a profile to look at. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    /// Where to begin: a time such as `1.5s`, `-5m` or `03:00`, or a mark or span.
    pub from: Option<String>,
    /// Where to end, in the same form as `from`.
    pub to: Option<String>,
    /// Only these processes, by name, pid, or `PID#N` for the Nth program that had the pid.
    pub processes: Vec<String>,
    /// Only the processes that have, for each of these keys, one of its values.
    pub labels: Vec<(String, String)>,
    /// Only these threads, by name, tid or `TID#N`.
    pub threads: Vec<String>,
    /// Only cost whose innermost frame is in one of these modules, by name or path.
    pub modules: Vec<String>,
    /// Only stacks that hold a function which matches one of these patterns.
    pub focus: Vec<String>,
    /// No stacks that hold a function which matches one of these patterns.
    pub ignore: Vec<String>,
    /// Only stacks whose leaf is a function of this name.
    pub leaf: Option<String>,
    /// Of the waits, only those for this lock, file or other object. Other metrics ignore it.
    pub object: Option<ResourceId>,
    /// Charges the cost of system code to the code that called it.
    pub my_code: Option<MyCode>,
    /// Charges the cost of inlined code to the function that it was inlined into.
    pub no_inline: bool,
    /// Keeps an interpreter's own frames, which are otherwise charged to the functions that it runs.
    pub interpreter_frames: bool,
}

impl Filter {
    /// Each of its conditions, in words.
    pub fn describe(&self) -> Vec<String> {
        let labels =
            Vec::from_iter(self.labels.iter().map(|(key, value)| format!("{key}={value}")));
        let lists: [(&str, &[String]); 8] = [
            ("From", self.from.as_slice()),
            ("To", self.to.as_slice()),
            ("Process", &self.processes),
            ("Label", &labels),
            ("Thread", &self.threads),
            ("Module", &self.modules),
            ("Stacks with", &self.focus),
            ("Stacks without", &self.ignore),
        ];
        let flags = [
            ("Just my code", self.my_code.is_some()),
            ("No inlined functions", self.no_inline),
            ("Interpreter frames", self.interpreter_frames),
        ];
        let lists = lists.iter().filter(|it| !it.1.is_empty());
        let lists = lists.map(|(what, values)| format!("{what} {}", values.join(", ")));
        lists.chain(flags.iter().filter(|it| it.1).map(|it| it.0.into())).collect()
    }

    /// Whether it drops some stacks.
    pub(crate) fn has_stack_filter(&self) -> bool {
        [&self.modules, &self.focus, &self.ignore].iter().any(|it| !it.is_empty())
            || self.leaf.is_some()
    }

    /// For each node of the profile's stacks, whether its self cost is kept.
    pub(super) fn kept_nodes(
        &self,
        profile: &Profile,
        folded: Option<&InterpreterFrames>,
    ) -> Result<Vec<bool>> {
        let (code, links) = (&profile.code, &profile.stacks.links);
        let mut kept = vec![true; links.len()];
        for (patterns, wanted) in [(&self.focus, true), (&self.ignore, false)] {
            if !patterns.is_empty() {
                let holds = stacks_containing(code, links, &matching_functions(code, patterns)?);
                kept.iter_mut().zip(holds).for_each(|(kept, holds)| *kept &= holds == wanted);
            }
        }
        if let Some(name) = &self.leaf {
            let is_named = Vec::from_iter(code.functions.iter().map(|it| it.name == *name));
            let has_leaf = |link: &Link| is_named[code.site(link.label).function as usize];
            kept.iter_mut().zip(links).for_each(|(kept, link)| *kept &= has_leaf(link));
        }
        if !self.modules.is_empty() {
            let modules = matching_modules(code, &self.modules)?;
            let owners = folded.map(|it| it.owners(links));
            for (node, kept) in kept.iter_mut().enumerate() {
                let owner = owners.as_ref().map_or(node, |it| it[node] as usize);
                let module = code.function(code.site(links[owner].label).function).module;
                *kept &= module.is_some_and(|module| modules[module.index()]);
            }
        }
        Ok(kept)
    }
}

fn stacks_containing(code: &Code, links: &[Link], functions: &[bool]) -> Vec<bool> {
    let mut holds = vec![false; links.len()];
    for (node, link) in links.iter().enumerate().skip(1) {
        let function = code.site(link.label).function;
        holds[node] = holds[link.parent as usize] || functions[function as usize];
    }
    holds
}

/// A pattern is a regular expression, unless it is a function's exact name (including any
/// brackets), optionally followed by `@FILE` or `@MODULE`.
fn matching_functions(code: &Code, patterns: &[String]) -> Result<Vec<bool>> {
    let mut matching = vec![false; code.functions.len()];
    for pattern in patterns {
        let named = code.functions_named(pattern);
        if !named.is_empty() {
            named.into_iter().for_each(|key| matching[key as usize] = true);
            continue;
        }
        let regex = Regex::new(pattern).ok().with_context(|| {
            format!(
                "`{pattern}` is neither a function's name nor a regular expression; \
                 put a backslash before each bracket that is meant literally"
            )
        })?;
        for (matches, function) in matching.iter_mut().zip(&code.functions) {
            *matches |= regex.is_match(&function.name)
                || function.name.split(FOLDED_SEPARATOR).any(|it| regex.is_match(it));
        }
    }
    Ok(matching)
}

fn matching_modules(code: &Code, wanted: &[String]) -> Result<Vec<bool>> {
    let mut matching = vec![false; code.modules.len()];
    for query in wanted {
        let mut found = false;
        for (matches, module) in matching.iter_mut().zip(&code.modules) {
            // `libc` finds `libc.so.6`, and `kernel` finds `[kernel]`.
            let rest = module.name.trim_matches(['[', ']']).strip_prefix(query.as_str());
            if [&module.name, &module.file.path].contains(&query)
                || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            {
                (*matches, found) = (true, true);
            }
        }
        if !found {
            bail!(
                "the recording has no module `{query}`; `perftap report --view modules` lists them"
            );
        }
    }
    Ok(matching)
}
