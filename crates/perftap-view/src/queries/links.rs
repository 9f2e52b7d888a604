//! Turns what a row stands for into the changes of the page's address that show it.

use std::collections::BTreeMap;
use std::ops::Range;

use perftap_format::Nanos;
use perftap_report::display::escape::printable;
use perftap_report::{Filter, Hyperlink, IgnoredFilters, Metric, Page, Part, Selection};
use serde_json::{Map, Value};

use super::references::UrlNames;

pub(super) struct LinkEncoder<'s> {
    /// What the page has asked for.
    selection: &'s Selection<'s>,
    new: UrlNames<'s>,
    /// That of a comparison.
    base: Option<(&'s Filter, UrlNames<'s>)>,
}

const STACK_FILTERS: [&str; 5] = ["module", "focus", "focusIn", "leaf", "object"];
const TASK_FILTERS: [&str; 3] = ["label", "pid", "tid"];

type Changes = Map<String, Value>;

fn set(changes: &mut Changes, key: &str, value: impl Into<Value>) {
    changes.insert(key.into(), value.into());
}

fn period_text(period: &Range<Nanos>) -> String {
    format!("{}-{}", period.start, period.end.max(period.start + 1))
}

/// The address's form of a filter's labels, with these in place of those of their keys.
pub(super) fn labels_text(filter: &Filter, labels: &[(&str, &str)]) -> String {
    let before = filter.labels.iter().map(|it| (&*it.0, &*it.1));
    let all = BTreeMap::from_iter(before.chain(labels.iter().copied()));
    Vec::from_iter(all.iter().map(|(key, value)| format!("{key}={}", printable(value)))).join("\n")
}

impl<'s> LinkEncoder<'s> {
    pub(super) fn new(selection: &'s Selection) -> Self {
        Self { selection, new: UrlNames::new(selection.profile), base: None }
    }

    pub(super) fn with_base(self, base: &'s Selection) -> Self {
        Self { base: Some((&base.filter, UrlNames::new(base.profile))), ..self }
    }

    /// `metric` is that of the link's table. To keep a long table small, a link to the page of the
    /// function that `cell` names has neither `tab` nor `function`.
    pub(super) fn changes(
        &self,
        link: Hyperlink,
        metric: Metric,
        cell: Option<&str>,
    ) -> Option<Value> {
        let mut changes = Changes::new();
        let ignored = match link.ignores {
            None => Vec::new(),
            Some(IgnoredFilters::OfStacks) => STACK_FILTERS.into(),
            Some(IgnoredFilters::OfStacksAndTasks) => [&STACK_FILTERS[..], &TASK_FILTERS].concat(),
        };
        ignored.into_iter().for_each(|key| set(&mut changes, key, ""));
        self.add_page(&mut changes, &link.page, cell)?;
        if let Some(part) = &link.part {
            self.add_part(&mut changes, part)?;
        }
        let metric = link.metric.unwrap_or(metric);
        if metric != self.selection.metric {
            set(&mut changes, "pageMetric", metric.name());
        }
        Some(changes.into())
    }

    fn add_page(&self, changes: &mut Changes, page: &Page, cell: Option<&str>) -> Option<()> {
        match page {
            Page::Stacks => set(changes, "tab", "flame"),
            Page::Lanes => set(changes, "tab", "lanes"),
            Page::SlowSpans(text) => {
                set(changes, "tab", "slow-calls");
                set(changes, "subject", printable(text));
            }
            &(Page::Function(key, line) | Page::BaseFunction(key, line)) => {
                let is_of_base = matches!(page, Page::BaseFunction(..));
                let references = if is_of_base { &self.base.as_ref()?.1 } else { &self.new };
                set(changes, "in", references.module_of(key)?);
                let name = Some(references.function(key)).filter(|it| cell != Some(it));
                name.into_iter().for_each(|it| set(changes, "function", it));
                line.filter(|&it| it > 0)
                    .into_iter()
                    .for_each(|it| set(changes, "line", it.to_string()));
                if let Some((filter, _)) = self.base.as_ref().filter(|_| is_of_base) {
                    set(changes, "isOfBase", "1");
                    set(changes, "pid", printable(&filter.processes.concat()));
                    set(changes, "tid", printable(&filter.threads.concat()));
                }
            }
            Page::Call(thread, period) => {
                let (holds, margin) =
                    (self.new.profile.holds, (period.end - period.start) / 4 + 500);
                let around = period.start.saturating_sub(margin)..period.end + margin;
                set(changes, "window", period_text(&around));
                set(changes, "range", period_text(period));
                if holds.waits {
                    set(changes, "tab", "lanes");
                    set(
                        changes,
                        "pick",
                        format!("{}_{}", thread.0, period.start.midpoint(period.end)),
                    );
                } else {
                    set(changes, "tab", if holds.calls { "chart" } else { "flame" });
                    set(changes, "tid", self.new.thread(*thread));
                }
            }
        }
        Some(())
    }

    fn add_part(&self, changes: &mut Changes, part: &Part) -> Option<()> {
        match part {
            Part::Period(period) => set(changes, "range", period_text(period)),
            Part::Process(id) => set(changes, "pid", self.new.process(*id)),
            Part::Program("") => return None,
            // The process that is chosen already is one of that program's.
            Part::Program(_) if !self.selection.filter.processes.is_empty() => {}
            Part::Program(name) => set(changes, "pid", printable(name)),
            Part::Labels(labels) => {
                set(changes, "label", labels_text(&self.selection.filter, labels))
            }
            Part::Thread(id) => set(changes, "tid", self.new.thread(*id)),
            Part::ThreadDuring(id, period) => {
                set(changes, "tid", self.new.thread(*id));
                set(changes, "range", period_text(period));
            }
            Part::Module(name) => set(changes, "module", printable(name)),
            Part::Leaf(name) => set(changes, "leaf", printable(name)),
            Part::Object(id) => set(changes, "object", self.new.object(*id)),
        }
        Some(())
    }
}
