//! The metric and the filters that the page's address holds.

use anyhow::{Context, Result};
use perftap_format::Nanos;
use perftap_report::display::escape::printable;
use perftap_report::{Filter, Metric, MyCode, Profile, Selection};
use serde::Deserialize;

use super::references::UrlNames;

/// Things are named as in [`UrlNames`].
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct QueryFilter {
    metric: Option<String>,
    pub(super) range: Option<(Nanos, Nanos)>,
    /// A process, or the name of a program.
    pid: Option<String>,
    /// A line of `KEY=VALUE` for each label.
    label: Option<String>,
    tid: Option<String>,
    module: Option<String>,
    focus: Option<String>,
    /// The module of `focus`.
    focus_in: Option<String>,
    leaf: Option<String>,
    pub(super) object: Option<String>,
    mine: bool,
}

/// The name that the page shows as `text`.
fn unescaped<'a>(text: &'a str, mut names: impl Iterator<Item = &'a str>) -> String {
    names.find(|it| printable(it) == text).unwrap_or(text).into()
}

impl QueryFilter {
    pub(super) fn during(&self, range: Option<(Nanos, Nanos)>) -> Self {
        Self { range, ..self.clone() }
    }

    pub(super) fn filter(&self, profile: &Profile) -> Result<Filter> {
        let (references, code) = (UrlNames::new(profile), &profile.code);
        let label = |line: &str| {
            let (key, value) = line.split_once('=').context("a label needs a value")?;
            let values = profile.processes.iter().filter_map(|it| it.value_of(key));
            anyhow::Ok((key.to_owned(), unescaped(value, values)))
        };
        let pattern = |key| match (code.function(key), code.module_of(key)) {
            (function, Some(module)) if function.qualified_name.is_none() => {
                format!("{}@{}", function.name, module.file.path)
            }
            (function, _) => function.display_name().to_owned(),
        };
        let focus =
            self.focus.as_ref().map(|it| references.find_functions(it, self.focus_in.as_deref()));
        let programs = || profile.processes.iter().map(|it| &*it.name);
        let threads = || profile.threads.iter().map(|it| &*it.name);
        let modules = || code.modules.iter().map(|it| &*it.name);
        Ok(Filter {
            from: self.range.map(|range| format!("{}ns", range.0)),
            to: self.range.map(|range| format!("{}ns", range.1)),
            processes: self.pid.iter().map(|it| unescaped(it, programs())).collect(),
            labels: self
                .label
                .iter()
                .flat_map(|it| it.lines())
                .map(label)
                .collect::<Result<_>>()?,
            threads: self.tid.iter().map(|it| unescaped(it, threads())).collect(),
            modules: self.module.iter().map(|it| unescaped(it, modules())).collect(),
            focus: focus.transpose()?.into_iter().flatten().map(pattern).collect(),
            leaf: self
                .leaf
                .as_ref()
                .map(|it| unescaped(it, code.functions.iter().map(|it| &*it.name))),
            object: self.object.as_ref().map(|it| references.find_object(it)).transpose()?,
            my_code: self.mine.then(MyCode::default),
            ..Filter::default()
        })
    }

    pub(super) fn select<'p>(&self, profile: &'p Profile) -> Result<Selection<'p>> {
        let metric = Metric::choose(profile, self.metric.as_deref())?;
        Selection::new(profile, metric, &self.filter(profile)?)
    }

    /// One of the same metric that selects nothing.
    pub(super) fn empty(&self) -> Self {
        Self { metric: self.metric.clone(), range: Some((0, 0)), ..Self::default() }
    }

    /// The same for all of another run, in which the pids and tids of `profile` mean nothing.
    pub(super) fn for_other_run(&self, profile: &Profile) -> Self {
        let references = UrlNames::new(profile);
        let is_of_waits =
            Metric::choose(profile, self.metric.as_deref()).is_ok_and(Metric::is_timed);
        let program = |it: &String| {
            references
                .find_process(it)
                .map_or(it.clone(), |id| profile.processes[id.index()].name.clone())
        };
        let thread = |it: &String| {
            references
                .find_thread(it)
                .map_or(it.clone(), |id| profile.threads[id.index()].name.clone())
        };
        Self {
            pid: self.pid.as_ref().map(program),
            tid: self.tid.as_ref().map(thread),
            object: self.object.clone().filter(|_| is_of_waits),
            ..self.during(None)
        }
    }
}
