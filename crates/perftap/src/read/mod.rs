//! The commands that read a recording.

pub mod code;
mod diff;
mod export;
pub mod files;
pub mod options;
mod report;
pub mod vsperfreport;

use std::ffi::OsString;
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
    /// Compare two recordings
    Diff(diff::Diff),
    /// Write a recording as a flame graph, or for another tool
    Export(export::Export),
    /// Write reports, in the syntax of Visual Studio's VSPerfReport
    #[command(disable_help_flag = true)]
    Vsperfreport {
        /// Its words; /? lists them
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        words: Vec<OsString>,
    },
}

impl ReadCommand {
    /// Runs the command.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Report(command) => command.run()?,
            Self::Diff(command) => return command.run(),
            Self::Export(command) => command.run()?,
            Self::Vsperfreport { words } => return vsperfreport::main(words),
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
