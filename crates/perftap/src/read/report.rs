//! `perftap report`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use perftap_report::views::{self, Detail};
use perftap_report::{CodeRequest, View};

use super::code::{SourcePaths, SymbolPaths};
use super::options::{Filters, TableFormat};
use super::sources::CodePaths;
use crate::progress;

const EXAMPLES: &str = "Examples:
  perftap report   # the summary of the newest recording here
  perftap report load.perftap --view calltree --from 1.5s --to done
  perftap report load.perftap --view source --function parse
  perftap report /var/lib/perftap/history --from 03:00 --to 03:05 --where container=web";

/// The options of `report`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Report {
    /// Recordings or histories, which are read as one [default: the newest recording in this folder]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// What to show [default: summary; callers with --function; labels with --by]
    #[arg(long, value_parser = views(), ignore_case = true)]
    view: Option<View>,
    /// The function for callers, source, asm and slow-calls: its name or a part of it, optionally
    /// followed by @MODULE or @FILE. slow-calls also takes a span's text [default: the hottest]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The label for the labels view, such as container [default: all]
    #[arg(long, value_name = "KEY", conflicts_with = "function")]
    by: Option<String>,
    /// The output format
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: TableFormat,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show full names and paths, with template arguments and parameters
    #[arg(long)]
    full_names: bool,
    #[command(flatten)]
    code: CodePaths,
    #[command(flatten)]
    filters: Filters,
}

fn views() -> impl TypedValueParser<Value = View> {
    let value = |it: &View| PossibleValue::new(it.name).help(it.about).aliases(it.alias());
    PossibleValuesParser::new(View::ALL.iter().map(value))
        .try_map(|name| View::named(&name).ok_or("there is no such view"))
}

impl Report {
    pub(super) fn run(mut self) -> Result<()> {
        let default = match (&self.function, &self.by) {
            (Some(_), _) => "callers",
            (_, Some(_)) => "labels",
            _ => "summary",
        };
        let view = self.view.or(View::named(default)).context("there is no such view")?;
        ensure!(
            self.function.is_none() || view.takes_function(),
            "--function goes with the views callers, source, asm and slow-calls; --focus narrows any \
             view to a function"
        );
        ensure!(self.by.is_none() || view.name == "labels", "--by goes with --view labels");
        self.code.canonicalize()?;
        let by = self.by.as_deref().map(|it| [it]);
        let loaded = match view.name {
            _ if view.needs_events() => self.filters.load(&self.files, view.interval_use())?,
            "labels" => self.filters.load_sums(&self.files, by.as_ref().map(|it| &it[..]))?,
            "summary" => self.filters.load_sums(&self.files, Some(&views::SUMMARY_LABELS))?,
            _ => self.filters.load_sums(&self.files, Some(&[]))?,
        };
        let selection = &progress::analysing(|| loaded.select())?;
        let brief = self.format == TableFormat::Text;
        let default = if brief { view.min_percent } else { 0.0 };
        let detail = Detail { min_percent: self.filters.min_percent.unwrap_or(default), brief };
        let code = CodeRequest {
            label: self.by.as_deref(),
            function: self.function.as_deref(),
            sources: &SourcePaths(&self.code.source_path),
            binaries: &SymbolPaths(&self.code.symbol_path),
        };
        let report = progress::analysing(|| view.of(selection, &code, detail))?;
        self.format.write(&report, self.output.as_deref(), self.full_names)
    }
}
