//! `perftap report`.

use std::path::PathBuf;

use anyhow::Result;
use perftap_report::views::{self, Detail};

use super::files;
use super::options::{Filters, TableFormat};

/// The options of `report`.
#[derive(clap::Args)]
pub struct Report {
    /// The recording [default: the newest in this folder]
    file: Option<PathBuf>,
    /// What to show
    #[arg(long, value_enum, ignore_case = true, default_value = "summary")]
    view: View,
    /// The form to show it in
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: TableFormat,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show whole names and paths, with template arguments and parameters
    #[arg(long)]
    full_names: bool,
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
    /// Own cost of each source line
    Lines,
    /// Own cost of each instruction
    Ips,
    /// Cost of each executable and library
    Modules,
    /// Cost of each process
    Processes,
    /// Cost of each thread
    Threads,
}

impl View {
    /// The share below which text pools rows, unless it is told otherwise.
    fn min_percent(self) -> f64 {
        match self {
            Self::Calltree | Self::Inverted => 1.0,
            Self::Functions | Self::Lines | Self::Ips => 0.1,
            _ => 0.0,
        }
    }
}

impl Report {
    pub(super) fn run(self) -> Result<()> {
        let profile = files::load(&files::given_or_newest(self.file.as_deref())?)?;
        let selection = &self.filters.select(&profile)?;
        let brief = self.format == TableFormat::Text;
        let default = if brief { self.view.min_percent() } else { 0.0 };
        let detail = Detail { min_percent: self.filters.min_percent.unwrap_or(default), brief };
        let report = match self.view {
            View::Summary => views::summary(selection, detail),
            View::Functions => views::functions(selection, detail),
            View::Calltree => views::calltree(selection, detail),
            View::Inverted => views::inverted(selection, detail),
            View::Lines => views::lines(selection, detail),
            View::Ips => views::ips(selection, detail),
            View::Modules => views::modules(selection, detail),
            View::Processes => views::processes(selection, detail),
            View::Threads => views::threads(selection, detail),
        };
        self.format.write(&report, self.output.as_deref(), self.full_names)
    }
}
