//! `perftap diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use perftap_report::diff::{By, Compare, Comparison};

use super::files;
use super::options::{self, Filters, TableFormat};
use crate::terminal::say;

/// The exit status when a comparison exceeds `--fail-above`. Errors give 1, and usage errors 2.
const REGRESSION: u8 = 3;
/// The default `--min-percent` for text output.
const TEXT_MIN_PERCENT: f64 = 0.5;

const EXAMPLES: &str = "Examples:
  perftap diff before.perftap after.perftap
  perftap diff before.perftap after.perftap --fail-above 5   # for CI";

/// The options of `diff`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Diff {
    /// The baseline: a recording, or a folder of them
    base: PathBuf,
    /// The recording or folder to compare with it
    new: PathBuf,
    /// What to compare
    #[arg(long, value_enum, ignore_case = true, value_name = "KEY", default_value = "function")]
    by: Rows,
    /// Whether to normalize for a difference in load [default: absolute for two complete launched
    /// runs, else relative]
    #[arg(long, value_enum, ignore_case = true, value_name = "HOW")]
    compare: Option<CompareMode>,
    /// Compare total costs, which include callees, instead of self costs
    #[arg(long)]
    inclusive: bool,
    /// Exit with status 3 if the total or a row grew, beyond noise, by more than this share of the
    /// base's total
    #[arg(long, value_name = "PCT", value_parser = options::percentage)]
    fail_above: Option<f64>,
    /// The output format; svg is a differential flame graph
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show full names and paths, with template arguments and parameters
    #[arg(long)]
    full_names: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rows {
    Function,
    Module,
    Line,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompareMode {
    /// The costs as they were measured: for two runs that did the same work
    Absolute,
    /// The new costs divided by the median ratio of the functions' costs
    Relative,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Csv,
    Json,
    Xml,
    Svg,
}

impl Diff {
    pub(super) fn run(self) -> Result<ExitCode> {
        let load = |path: &PathBuf| self.filters.load_sums(std::slice::from_ref(path), Some(&[]));
        let (base, new) = (load(&self.base)?, load(&self.new)?);
        let sides = [
            base.select().with_context(|| self.base.display().to_string())?,
            new.select().with_context(|| self.new.display().to_string())?,
        ];
        let compare = self.compare.map(|mode| match mode {
            CompareMode::Absolute => Compare::Absolute,
            CompareMode::Relative => Compare::Relative,
        });
        let comparison = Comparison::new(&sides[0], &sides[1], compare)?;
        let by = match self.by {
            Rows::Function => By::Function,
            Rows::Module => By::Module,
            Rows::Line => By::Line,
        };
        let written = self.write(&comparison, by);
        sides.iter().try_for_each(|it| it.profile.check_file())?;
        let Some(percent) = self.fail_above else { return written.map(|()| ExitCode::SUCCESS) };
        // A closed output pipe or an empty recording must not make the check pass.
        let regressions = comparison.regressions(by, self.inclusive, percent);
        written.or_else(|error| if files::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
        for (side, path) in sides.iter().zip([&self.base, &self.new]) {
            anyhow::ensure!(
                side.samples > 0 || (side.metric.is_timed() && side.lanes().next().is_some()),
                "{} has no samples here, so --fail-above cannot judge",
                path.display()
            );
        }
        let regressions = regressions?;
        regressions.iter().for_each(say);
        Ok(if regressions.is_empty() { ExitCode::SUCCESS } else { REGRESSION.into() })
    }

    fn write(&self, comparison: &Comparison, by: By) -> Result<()> {
        let default = if self.format == Format::Text { TEXT_MIN_PERCENT } else { 0.0 };
        let min_percent = self.filters.min_percent.unwrap_or(default);
        let report = comparison.report(by, self.inclusive, min_percent);
        let format = match self.format {
            Format::Text => TableFormat::Text,
            Format::Csv => TableFormat::Csv,
            Format::Json => TableFormat::Json,
            Format::Xml => TableFormat::Xml,
            Format::Svg => {
                options::warn(&report);
                return files::write(self.output.as_deref(), |out| {
                    comparison.svg(min_percent, out)
                });
            }
        };
        format.write(&report, self.output.as_deref(), self.full_names)
    }
}
