//! The commands that read a recording.

mod code;
mod diff;
mod export;
pub mod files;
mod fleet;
mod folders;
pub mod inputs;
pub mod options;
mod report;
pub mod sources;
pub mod symbolize;

use std::process::ExitCode;

use anyhow::Result;

/// A command that reads recordings.
#[derive(clap::Subcommand)]
pub enum ReadCommand {
    /// Show where the CPU time, the off-CPU time or the memory went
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
