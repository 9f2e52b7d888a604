//! What a row or a cell stands for, which the browser opens on a click.

use std::ops::Range;

use perftap_format::{Nanos, ProcessId, ResourceId, ThreadId};

use crate::Metric;
use crate::model::FunctionKey;

/// A page, and the metric and the filter under which it shows the cost of a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Hyperlink<'a> {
    /// What to show.
    pub page: Page<'a>,
    /// `None` for that of the row's table.
    pub metric: Option<Metric>,
    /// A filter to add to the selection's.
    pub part: Option<Part<'a>>,
    /// The selection's filters that did not apply to the row.
    pub ignores: Option<IgnoredFilters>,
}

/// Some kinds of filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IgnoredFilters {
    /// Those on stacks and objects. A thread's time in each state ignores them.
    OfStacks,
    /// Those on processes and threads too. They choose who waits, and not who wakes.
    OfStacksAndTasks,
}

/// Where a [`Hyperlink`] leads.
#[derive(Clone, Debug, PartialEq)]
pub enum Page<'a> {
    /// All stacks.
    Stacks,
    /// A function, and one of its lines.
    Function(FunctionKey, Option<u32>),
    /// The same in the base of a comparison.
    BaseFunction(FunctionKey, Option<u32>),
    /// Each thread's waits over time.
    Lanes,
    /// What a thread did during one call or span.
    Call(ThreadId, Range<Nanos>),
    /// The slowest spans with this text.
    SlowSpans(&'a str),
}

/// A part of a selection.
#[derive(Clone, Debug, PartialEq)]
pub enum Part<'a> {
    /// A time range.
    Period(Range<Nanos>),
    /// One program that one process ran.
    Process(ProcessId),
    /// The processes of this name.
    Program(&'a str),
    /// The processes that have all of these labels.
    Labels(Vec<(&'a str, &'a str)>),
    /// A thread.
    Thread(ThreadId),
    /// A thread during a time range.
    ThreadDuring(ThreadId, Range<Nanos>),
    /// The self cost of the modules of this name.
    Module(&'a str),
    /// The stacks whose leaf has this name: the label of a type that is allocated or thrown.
    Leaf(&'a str),
    /// The waits for a lock, a file or another object.
    Object(ResourceId),
}

impl<'a> Hyperlink<'a> {
    pub(crate) fn to(page: Page<'a>) -> Self {
        Self { page, metric: None, part: None, ignores: None }
    }

    pub(crate) fn function(key: FunctionKey) -> Self {
        Self::to(Page::Function(key, None))
    }

    pub(crate) fn stacks_of(part: Part<'a>) -> Self {
        Self::to(Page::Stacks).of(Some(part))
    }

    pub(crate) fn waits_for(resource: ResourceId) -> Self {
        Self::to(Page::Lanes).of(Some(Part::Object(resource))).by(Metric::Blocked)
    }

    pub(crate) fn ignoring(self, filters: IgnoredFilters) -> Self {
        Self { ignores: Some(filters), ..self }
    }

    pub(crate) fn by(self, metric: Metric) -> Self {
        Self { metric: Some(metric), ..self }
    }

    pub(crate) fn of(self, part: Option<Part<'a>>) -> Self {
        Self { part, ..self }
    }
}
