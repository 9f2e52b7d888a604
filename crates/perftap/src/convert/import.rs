//! `perftap import`.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use perftap_binary::names::Search;
use perftap_session::Output;

use super::input;
use crate::record::{show_recording, symbol_folders};

/// The arguments of `import`.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  perf record --call-graph dwarf ./program && perftap import perf.data"
)]
pub struct Import {
    /// A perf.data file, a pprof profile, or folded stacks (`root;…;leaf weight`); - for standard
    /// input
    #[arg(default_value = "perf.data")]
    file: PathBuf,
    /// The recording to write [default: named after the file and the time]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to import: a perf.data event [default: the first], a pprof sample type, or `before` or
    /// `after` for folded stacks with two counts
    #[arg(short, long)]
    event: Option<String>,
    /// Also search this folder for binaries and debug files
    #[arg(long = "symbol-path", value_name = "DIR")]
    symbol_paths: Vec<PathBuf>,
}

impl Import {
    /// Converts the file. A failure leaves no output.
    pub fn run(self) -> Result<ExitCode> {
        let search = Search::new(symbol_folders(&self.symbol_paths)?);
        // `perf record --kcore` and `--threads` write a folder.
        let path = match self.file.join("data") {
            _ if self.file.as_os_str() == "-" => "/dev/stdin".into(),
            inner if inner.is_file() => inner,
            _ => self.file.clone(),
        };
        let input =
            File::open(path).with_context(|| format!("cannot open {}", self.file.display()))?;
        let mut output = match &self.output {
            Some(path) => Output::at(path)?,
            None => {
                Output::with_new_name(&self.file.file_stem().unwrap_or_default().to_string_lossy())?
            }
        };
        input::convert(input, output.file()?, search, self.event.as_deref())
            .with_context(|| format!("cannot import {}", self.file.display()))?;
        output.commit()?;
        show_recording(output.path(), output.set_aside())?;
        Ok(ExitCode::SUCCESS)
    }
}
