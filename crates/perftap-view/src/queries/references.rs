//! The texts by which the page's address refers to functions, modules, tasks and objects.
//!
//! An index would not survive the reload of a growing recording, and a name alone may stand for several
//! things. So each is its name, followed by `#N` if it is the Nth of several.

use std::cell::OnceCell;

use anyhow::{Context, Result, ensure};
use perftap_format::{ProcessId, ResourceId, ThreadId};
use perftap_report::Profile;
use perftap_report::display::escape::printable;
use perftap_report::display::short_name;
use perftap_report::model::FunctionKey;
use rustc_hash::FxHashMap;

/// Each list is made when it is first needed.
pub(super) struct UrlNames<'p> {
    pub(super) profile: &'p Profile,
    modules: OnceCell<Vec<String>>,
    processes: OnceCell<Vec<String>>,
    threads: OnceCell<Vec<String>>,
    objects: OnceCell<Vec<String>>,
}

fn numbered(names: impl Iterator<Item = String>) -> Vec<String> {
    let (names, mut counts) = (Vec::from_iter(names), FxHashMap::<&str, (u32, u32)>::default());
    names.iter().for_each(|it| counts.entry(it).or_default().0 += 1);
    let mut unique = Vec::with_capacity(names.len());
    for name in &names {
        let (all, seen) = counts.entry(name).or_default();
        *seen += 1;
        unique.push(if *all == 1 { name.clone() } else { format!("{name}#{seen}") });
    }
    unique
}

/// A name that was unique when the address was made stays that of the first.
fn position(references: &[String], text: &str) -> Option<u32> {
    let is_meant = |it: &String| it == text || it.strip_suffix("#1") == Some(text);
    references.iter().position(is_meant).map(|it| it as u32)
}

impl<'p> UrlNames<'p> {
    pub(super) fn new(profile: &'p Profile) -> Self {
        let (modules, processes, threads, objects) = Default::default();
        Self { profile, modules, processes, threads, objects }
    }

    pub(super) fn function(&self, key: FunctionKey) -> String {
        printable(self.profile.code.function(key).display_name()).into()
    }

    /// That of a function's module; `None` for a pseudo-frame, which has no page.
    pub(super) fn module_of(&self, key: FunctionKey) -> Option<&str> {
        let code = &self.profile.code;
        let names = || numbered(code.modules.iter().map(|it| printable(&it.name).into()));
        Some(&self.modules.get_or_init(names)[code.function(key).module?.index()])
    }

    fn processes(&self) -> &[String] {
        self.processes
            .get_or_init(|| numbered(self.profile.processes.iter().map(|it| it.pid.to_string())))
    }

    fn threads(&self) -> &[String] {
        self.threads
            .get_or_init(|| numbered(self.profile.threads.iter().map(|it| it.tid.to_string())))
    }

    fn objects(&self) -> &[String] {
        let schedule = &self.profile.schedule;
        let name = |id| printable(&schedule.resource_name(id)).into();
        self.objects.get_or_init(|| numbered(schedule.resource_ids().map(name)))
    }

    pub(super) fn process(&self, id: ProcessId) -> &str {
        &self.processes()[id.index()]
    }

    pub(super) fn thread(&self, id: ThreadId) -> &str {
        &self.threads()[id.index()]
    }

    pub(super) fn object(&self, id: ResourceId) -> &str {
        &self.objects()[id.index()]
    }

    pub(super) fn find_process(&self, text: &str) -> Option<ProcessId> {
        position(self.processes(), text).map(ProcessId)
    }

    pub(super) fn find_thread(&self, text: &str) -> Option<ThreadId> {
        position(self.threads(), text).map(ThreadId)
    }

    pub(super) fn find_object(&self, text: &str) -> Result<ResourceId> {
        let found = position(self.objects(), text).map(ResourceId);
        found.with_context(|| format!("nothing in this recording waits for `{text}`"))
    }

    /// The functions of a name: those in the module, if any is.
    pub(super) fn find_functions(
        &self,
        name: &str,
        module: Option<&str>,
    ) -> Result<Vec<FunctionKey>> {
        let code = &self.profile.code;
        let keys = 0..code.functions.len() as FunctionKey;
        let mut found =
            Vec::from_iter(keys.filter(|&it| printable(code.function(it).display_name()) == name));
        if found.is_empty() {
            // A name has `@FILE` only in a recording that has another function of that name.
            found = code.functions_named(name);
        }
        let is_there = |&key: &FunctionKey| module.is_some() && self.module_of(key) == module;
        if found.iter().any(is_there) {
            found.retain(is_there);
        }
        ensure!(!found.is_empty(), "this recording has no function `{name}`");
        Ok(found)
    }
}

/// The short form of each name, unless that is another's too, as among C++ overloads.
pub(super) fn short_names<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let mut short = Vec::from_iter(names.clone().map(short_name));
    // For each short form: the first name that has it, and whether a different one has it too.
    let mut owners = FxHashMap::<&str, (&str, bool)>::default();
    for (short, name) in short.iter().zip(names.clone()) {
        let (first, is_shared) = owners.entry(short).or_insert((name, false));
        *is_shared |= *first != name;
    }
    let is_shared = Vec::from_iter(short.iter().map(|it| owners[&**it].1));
    for ((short, name), _) in short.iter_mut().zip(names).zip(is_shared).filter(|it| it.1) {
        *short = name.into();
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_namesakes_are_numbered() {
        let all = numbered(["7", "8", "7"].into_iter().map(String::from));
        assert_eq!(all, ["7#1", "8", "7#2"]);
        let found = ["7#2", "8", "7", "9"].map(|it| position(&all, it));
        assert_eq!(found, [Some(2), Some(1), Some(0), None]);
    }

    #[test]
    fn overloads_keep_their_parameters() {
        let names = ["parse(int)", "print(int)", "parse(double)", "print(int)"];
        assert_eq!(
            short_names(names.into_iter()),
            ["parse(int)", "print", "parse(double)", "print"]
        );
    }
}
