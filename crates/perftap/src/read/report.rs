//! `perftap report`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use perftap_report::views::{self, Detail};

use super::code::{Builds, SourceTrees};
use super::files;
use super::options::{Filters, TableFormat};

/// The options of `report`.
#[derive(clap::Args)]
pub struct Report {
    /// The recording [default: the newest in this folder]
    file: Option<PathBuf>,
    /// What to show [default: summary, or callers with --function]
    #[arg(long, value_enum, ignore_case = true)]
    view: Option<View>,
    /// The function for callers, source and asm: its name or a part of it, then perhaps @MODULE or
    /// @FILE [default: the hottest]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The form to show it in
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: TableFormat,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show whole names and paths, with template arguments and parameters
    #[arg(long)]
    full_names: bool,
    /// Look for source files under this folder too
    #[arg(long, value_name = "DIR")]
    source_path: Vec<PathBuf>,
    /// Look here too for the binary that asm disassembles
    #[arg(long, value_name = "DIR")]
    symbol_path: Vec<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum View {
    /// The hot path, the top functions and threads, and advice
    Summary,
    /// Own and inclusive cost of each function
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
    /// Own cost of each source line
    Lines,
    /// Own cost of each instruction
    Ips,
    /// Cost of each executable and library
    Modules,
    /// Cost of each process
    Processes,
    /// Cost of each thread; in concurrency mode, its time in each state
    Threads,
    /// Marks, spans and pauses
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
    fn min_percent(self) -> f64 {
        match self {
            Self::Calltree | Self::Blocking | Self::PathStatistics => 1.0,
            Self::Inverted => 0.5,
            Self::Functions | Self::Callers | Self::Lines | Self::Ips => 0.1,
            _ => 0.0,
        }
    }
}

impl Report {
    pub(super) fn run(self) -> Result<()> {
        let view = self.view.unwrap_or(if self.function.is_some() {
            View::Callers
        } else {
            View::Summary
        });
        ensure!(
            self.function.is_none() || matches!(view, View::Callers | View::Source | View::Asm),
            "--function goes with the views callers, source and asm; --focus narrows any view to a function"
        );
        let profile = files::load(&files::given_or_newest(self.file.as_deref())?)?;
        let selection = &self.filters.select(&profile)?;
        let brief = self.format == TableFormat::Text;
        let default = if brief { view.min_percent() } else { 0.0 };
        let detail = Detail { min_percent: self.filters.min_percent.unwrap_or(default), brief };
        let functions = || views::find_functions(selection, self.function.as_deref());
        let report = match view {
            View::Summary => views::summary(selection, detail),
            View::Functions => views::functions(selection, detail),
            View::Calltree => views::calltree(selection, detail),
            View::Inverted => views::inverted(selection, detail),
            View::Callers => views::callers(selection, &functions()?, detail),
            View::Source => {
                views::source(selection, &functions()?, &SourceTrees(&self.source_path), detail)
            }
            View::Asm => views::asm(selection, &functions()?, &Builds(&self.symbol_path), detail)?,
            View::Marks => views::marks(selection),
            View::Counters => views::counters(selection, detail),
            View::Events => views::events(selection),
            View::Spans => views::spans(selection, detail),
            View::Blocking => views::blocking(selection, detail),
            View::Contention => views::contention(selection, detail),
            View::Wakers => views::wakers(selection, detail),
            View::Cores => views::cores(selection),
            View::Utilization => views::utilization(selection, detail),
            View::Files => views::files(selection, detail),
            View::CriticalPath => views::critical_path(selection, detail),
            View::Statistics => views::statistics(selection, detail)?,
            View::PathStatistics => views::path_statistics(selection, detail)?,
            View::Calls => views::calls(selection, detail)?,
            View::Skipped => views::skipped(selection)?,
            View::Allocations => views::allocations(selection, detail)?,
            View::Lifetime => views::lifetime(selection, detail)?,
            View::Growth => views::growth(selection, detail)?,
            View::Lines => views::lines(selection, detail),
            View::Ips => views::ips(selection, detail),
            View::Modules => views::modules(selection, detail),
            View::Processes => views::processes(selection, detail),
            View::Threads => views::threads(selection, detail),
        };
        self.format.write(&report, self.output.as_deref(), self.full_names)
    }
}
