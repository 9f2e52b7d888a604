//! The views that `--view` chooses from.

use anyhow::Result;
use perftap_report::views::{self, Binaries, Detail, Sources};
use perftap_report::{Report, Selection};

/// What the views of one function need besides the recording.
pub struct CodeRequest<'a> {
    /// Its name; without one, the hottest is meant.
    pub function: Option<&'a str>,
    pub sources: &'a dyn Sources,
    pub binaries: &'a dyn Binaries,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum View {
    /// The hot path, the top functions and threads, and advice
    Summary,
    /// Self and total cost of each function
    Functions,
    /// Cost of each call path
    Calltree,
    /// The call tree upside down: who calls the functions that do the work
    Inverted,
    /// Callers and callees of a function
    Callers,
    /// A function's source, with the cost of each line
    Source,
    /// A function's machine code, with the cost of each instruction
    Asm,
    /// Self cost of each source line
    Lines,
    /// Self cost of each instruction
    Ips,
    /// Cost of each executable and library
    Modules,
    /// Cost of each process
    Processes,
    /// Cost of each thread; in concurrency mode, its time in each state
    Threads,
    /// Marks, spans, pauses and collections, in order of time
    #[value(alias = "timeline")]
    Marks,
    /// The counters that --counter read
    Counters,
    /// The tracepoints that --log-events logged
    Events,
    /// The spans of each name, and what their threads did meanwhile
    Spans,
    /// Concurrency: a call tree for each category of wait
    Blocking,
    /// Concurrency: each lock, who waited and who released it
    Contention,
    /// Concurrency: who woke whom
    Wakers,
    /// Concurrency: context switches and migrations
    Cores,
    /// Concurrency: cores in use over time
    Utilization,
    /// Concurrency: reads and writes of each file and socket
    Files,
    /// Concurrency: the threads, functions and waits that the elapsed time depended on
    CriticalPath,
    /// Memory: what each line allocates, and in what sizes
    Allocations,
    /// Memory: how long the blocks of each line live
    Lifetime,
    /// Memory: what was allocated after --from, and is still alive at --to
    Growth,
    /// Memory, .NET: how much of each type is allocated
    Types,
    /// Memory, .NET: in which generation the objects of each type die
    Generations,
    /// Memory, .NET: the collections and their pauses
    Collections,
    /// Trace: each function's calls, and the spread of their times
    Statistics,
    /// Trace: the same for each call path
    PathStatistics,
    /// Trace: each entry and exit
    Calls,
    /// Trace: the functions that could not be patched, and why
    Skipped,
}

impl View {
    /// The share below which text pools rows, unless it is told otherwise.
    pub fn min_percent(self) -> f64 {
        match self {
            Self::Calltree | Self::Blocking | Self::PathStatistics => 1.0,
            Self::Inverted => 0.5,
            Self::Functions | Self::Callers | Self::Lines | Self::Ips => 0.1,
            _ => 0.0,
        }
    }

    /// This view of a selection.
    pub fn of<'p>(
        self,
        selection: &'p Selection<'p>,
        code: &CodeRequest,
        detail: Detail,
    ) -> Result<Report<'p>> {
        let functions = || views::find_functions(selection, code.function);
        Ok(match self {
            Self::Summary => views::summary(selection, detail),
            Self::Functions => views::functions(selection, detail),
            Self::Calltree => views::calltree(selection, detail),
            Self::Inverted => views::inverted(selection, detail),
            Self::Callers => views::callers(selection, &functions()?, detail),
            Self::Source => views::source(selection, &functions()?, code.sources, detail),
            Self::Asm => views::asm(selection, &functions()?, code.binaries, detail)?,
            Self::Marks => views::marks(selection),
            Self::Counters => views::counters(selection, detail),
            Self::Events => views::events(selection),
            Self::Spans => views::spans(selection, detail),
            Self::Blocking => views::blocking(selection, detail),
            Self::Contention => views::contention(selection, detail),
            Self::Wakers => views::wakers(selection, detail),
            Self::Cores => views::cores(selection),
            Self::Utilization => views::utilization(selection, detail),
            Self::Files => views::files(selection, detail),
            Self::CriticalPath => views::critical_path(selection, detail),
            Self::Statistics => views::statistics(selection, detail)?,
            Self::PathStatistics => views::path_statistics(selection, detail)?,
            Self::Calls => views::calls(selection, detail)?,
            Self::Skipped => views::skipped(selection)?,
            Self::Allocations => views::allocations(selection, detail)?,
            Self::Lifetime => views::lifetime(selection, detail)?,
            Self::Growth => views::growth(selection, detail)?,
            Self::Types => views::types(selection, detail)?,
            Self::Generations => views::generations(selection, detail)?,
            Self::Collections => views::collections(selection, detail)?,
            Self::Lines => views::lines(selection, detail),
            Self::Ips => views::ips(selection, detail),
            Self::Modules => views::modules(selection, detail),
            Self::Processes => views::processes(selection, detail),
            Self::Threads => views::threads(selection, detail),
        })
    }
}
