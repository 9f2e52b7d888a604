//! The commands that read a recording.

pub mod code;
mod diff;
mod export;
pub mod files;
pub mod options;
mod report;
mod view;
pub mod vsperfreport;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use perftap_report::views::{self, Detail};
use perftap_report::{Filter, Metric, Selection, render};

/// A command that reads recordings.
#[derive(clap::Subcommand)]
pub enum ReadCommand {
    /// Show where the time, the waiting or the memory went
    Report(report::Report),
    /// Compare two recordings
    Diff(diff::Diff),
    /// Write a recording as a flame graph, or for another tool
    Export(export::Export),
}

impl ReadCommand {
    /// Runs the command.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Report(command) => command.run()?,
            Self::Diff(command) => return command.run(),
            Self::Export(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Writes the summary of a recording, laid out for standard error.
pub fn print_summary(recording: &Path, mut out: &mut dyn Write) -> Result<()> {
    let profile = files::load(recording)?;
    let selection = Selection::new(&profile, Metric::choose(&profile, None)?, &Filter::default())?;
    let report = views::summary(&selection, Detail { min_percent: 0.0, brief: true });
    Ok(render::text(&report, options::text_style(Some(io::stderr())), &mut out)?)
}
