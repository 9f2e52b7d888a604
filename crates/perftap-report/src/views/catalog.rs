//! The registry of views. The command line and the browser select from it by name.

use anyhow::{Result, ensure};

use super::needs::Needs;
use super::*;
use crate::model::FunctionKey;
use crate::{IntervalUse, Profile, Report, Selection};

/// The extra inputs of the views that show a single function or label.
pub struct CodeRequest<'a> {
    /// The label's key; defaults to all.
    pub label: Option<&'a str>,
    /// The function's name; defaults to the hottest function.
    pub function: Option<&'a str>,
    /// Provides source files.
    pub sources: &'a dyn Sources,
    /// Provides machine code.
    pub binaries: &'a dyn Binaries,
}

type FunctionViewFn =
    for<'p> fn(&Selection<'p>, &[FunctionKey], &CodeRequest, Detail) -> Result<Report<'p>>;

#[derive(Clone, Copy)]
enum ViewFn {
    Plain(for<'p> fn(&Selection<'p>, Detail) -> Report<'p>),
    Fallible(for<'p> fn(&Selection<'p>, Detail) -> Result<Report<'p>>),
    Function(FunctionViewFn),
    Labels,
    SlowCalls,
}

/// A named view of a selection.
#[derive(Clone, Copy)]
pub struct View {
    /// Its name, as `--view` takes it.
    pub name: &'static str,
    /// A one-line description.
    pub about: &'static str,
    /// The default percentage below which text output merges rows into `[other]`.
    pub min_percent: f64,
    view_fn: ViewFn,
    needs: Needs,
}

const fn view(name: &'static str, min_percent: f64, view_fn: ViewFn, about: &'static str) -> View {
    View { name, about, min_percent, view_fn, needs: Needs::Nothing }
}

impl View {
    /// Every view.
    #[rustfmt::skip]
    pub const ALL: &[Self] = { use {Needs::*, ViewFn::*}; &[
        view("summary", 0.0, Plain(summary),
            "The hot path, the top functions and threads, and advice"),
        view("functions", 0.1, Plain(functions),
            "Self and total cost of each function"),
        view("calltree", 1.0, Plain(calltree),
            "Cost of each call path"),
        view("inverted", 0.5, Fallible(inverted),
            "Inverted call tree: the callers of each function that has self cost"),
        view("callers", 0.1, Function(|it, keys, _, detail| Ok(callers(it, keys, detail))),
            "Callers and callees of a function"),
        view("source", 0.0,
            Function(|it, keys, code, detail| Ok(source(it, keys, code.sources, detail))),
            "A function's source, with the cost of each line"),
        view("asm", 0.0, Function(|it, keys, code, detail| asm(it, keys, code.binaries, detail)),
            "A function's machine code, with the cost of each instruction"),
        view("lines", 0.1, Plain(lines),
            "Self cost of each source line"),
        view("ips", 0.1, Plain(ips),
            "Self cost of each instruction"),
        view("modules", 0.0, Plain(modules),
            "Cost of each executable and library"),
        view("processes", 0.0, Plain(processes),
            "Cost of each process"),
        view("labels", 0.0, Labels,
            "Cost of each container, unit, user or other label; --by chooses one"),
        view("threads", 0.0, Plain(threads),
            "Cost of each thread; in concurrency mode, its time in each state"),
        view("marks", 0.0, Plain(|it, _| marks(it)),
            "Marks, spans, pauses and collections, in order of time"),
        view("counters", 0.0, Plain(counters),
            "The counters that --counter read"),
        view("events", 0.0, Plain(|it, _| events(it)),
            "The tracepoints that --log-events logged"),
        view("spans", 0.0, Plain(spans),
            "The spans of each name, and what their threads did meanwhile"),
        view("slow-calls", 0.0, SlowCalls,
            "The slowest calls of a traced function, or the slowest spans, and why").needs(CallsOrSpans),
        view("exceptions", 0.0, Plain(exceptions::exceptions),
            ".NET: the exceptions that were thrown, by type and stack").needs(Exceptions),
        view("blocking", 1.0, Plain(blocking),
            "Concurrency: an off-CPU call tree for each category of wait").needs(Waits),
        view("contention", 0.0, Plain(contention),
            "Concurrency: each lock, who waited and who released it").needs(Waits),
        view("wakers", 0.0, Plain(wakers),
            "Concurrency: wake-ups, by waker and woken thread").needs(Waits),
        view("cores", 0.0, Plain(|it, _| cores(it)),
            "Concurrency: context switches and migrations").needs(Waits),
        view("utilization", 0.0, Plain(utilization),
            "Concurrency: cores in use over time").needs(Waits),
        view("files", 0.0, Plain(files),
            "Concurrency: reads and writes of each file and socket").needs(Waits),
        view("critical-path", 0.0, Plain(critical_path),
            "Concurrency: the threads, functions and waits that the elapsed time depended on")
            .needs(Waits),
        view("what-if", 0.5, Plain(what_if),
            "Concurrency: the time saved if a function, a lock hold or I/O took half as long")
            .needs(Waits),
        view("allocations", 0.0, Plain(memory::allocations),
            "Memory: what each line allocates, and in what sizes").needs(Heap),
        view("lifetime", 0.0, Plain(memory::lifetime),
            "Memory: how long the blocks of each line live").needs(Heap),
        view("growth", 0.0, Fallible(memory::growth),
            "Memory: what was allocated after --from, and is still alive at --to").needs(Heap),
        view("types", 0.0, Plain(managed::types),
            "Memory, .NET and Java: how much of each type is allocated").needs(ManagedHeap),
        view("generations", 0.0, Plain(managed::generations),
            "Memory, .NET: in which generation the objects of each type die").needs(ManagedHeap),
        view("collections", 0.0, Plain(managed::collections),
            "Memory, .NET and Java: the collections and their pauses").needs(ManagedHeap),
        view("statistics", 0.0, Plain(calls::statistics),
            "Trace: each function's call count and latency distribution").needs(Calls),
        view("path-statistics", 1.0, Plain(calls::path_statistics),
            "Trace: each call path's call count and latency distribution").needs(Calls),
        view("calls", 0.0, Fallible(calls::calls),
            "Trace: each entry and exit").needs(Calls),
        view("skipped", 0.0, Plain(|it, _| calls::skipped(it)),
            "Trace: the functions that could not be patched, and why").needs(Calls),
    ]};

    const fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    /// Whether a recording holds the kind of data that it shows.
    pub fn applies_to(&self, profile: &Profile) -> bool {
        self.needs.is_met(profile)
    }

    /// Whether it shows single processes, threads or times, which the sums of many hosts lack.
    pub fn needs_events(&self) -> bool {
        let of_sums =
            ["summary", "functions", "calltree", "inverted", "lines", "ips", "modules", "labels"];
        !self.is_of_function() && !of_sums.contains(&self.name)
    }

    /// What it needs of the intervals of concurrency mode.
    pub fn interval_use(&self) -> IntervalUse {
        match self.name {
            // A span may reach beyond the time range.
            "spans" | "slow-calls" => IntervalUse::All,
            "contention" | "wakers" | "cores" | "utilization" | "critical-path" => {
                IntervalUse::InRange
            }
            _ => IntervalUse::Sums,
        }
    }

    /// An alternative name for the view.
    pub fn alias(&self) -> Option<&'static str> {
        (self.name == "marks").then_some("timeline")
    }

    /// Looks up a view by name, ignoring case.
    pub fn named(name: &str) -> Option<Self> {
        let is_meant = |it: &str| it.eq_ignore_ascii_case(name);
        Self::ALL.iter().find(|it| is_meant(it.name) || it.alias().is_some_and(is_meant)).copied()
    }

    /// Whether it shows one function.
    pub fn is_of_function(&self) -> bool {
        matches!(self.view_fn, ViewFn::Function(_))
    }

    /// Whether it takes the name of a function.
    pub fn takes_function(&self) -> bool {
        matches!(self.view_fn, ViewFn::Function(_) | ViewFn::SlowCalls)
    }

    /// Computes this view for a selection.
    pub fn of<'p>(
        &self,
        selection: &Selection<'p>,
        code: &CodeRequest,
        detail: Detail,
    ) -> Result<Report<'p>> {
        self.needs.check(selection.profile, self.name)?;
        ensure!(
            selection.profile.schedule.indexed.is_none()
                || self.interval_use() == IntervalUse::Sums,
            "the recording was loaded for another view"
        );
        let metric = self.needs.other_metric(selection);
        let reselected = metric.map(|metric| selection.with_metric(metric)).transpose()?;
        let selection = reselected.as_ref().unwrap_or(selection);
        let report = match self.view_fn {
            ViewFn::Plain(make) => Ok(make(selection, detail)),
            ViewFn::Fallible(make) => make(selection, detail),
            ViewFn::Labels => labels(selection, code.label, detail),
            ViewFn::SlowCalls => slow_calls::slow_calls(selection, code.function, detail),
            ViewFn::Function(make) => {
                make(selection, &find_functions(selection, code.function)?, code, detail)
            }
        };
        selection.profile.check_file()?;
        report
    }
}
