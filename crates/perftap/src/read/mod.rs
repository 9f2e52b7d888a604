//! The commands that read a recording.

mod export;
mod files;
mod options;
mod report;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use perftap_report::views::{self, Detail};
use perftap_report::{Filter, Metric, Selection, render};

/// A command that reads recordings.
#[derive(clap::Subcommand)]
pub enum ReadCommand {
    /// Show where the time went
    Report(report::Report),
    /// Write a recording as a flame graph, or for another tool
    Export(export::Export),
}

impl ReadCommand {
    /// Runs the command.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Report(command) => command.run()?,
            Self::Export(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Writes the summary of a recording, laid out for standard error.
#[allow(dead_code, reason = "for `record` and `stop`")]
pub fn print_summary(recording: &Path, mut out: &mut dyn Write) -> Result<()> {
    let profile = files::load(recording)?;
    let selection = Selection::new(&profile, Metric::choose(&profile, None)?, &Filter::default())?;
    let report = views::summary(&selection, Detail { min_percent: 0.0, brief: true });
    Ok(render::text(&report, options::text_style(Some(io::stderr())), &mut out)?)
}
