//! `perftap import`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use perftap_binary::names::Search;
use perftap_format::{End, MAGIC};
use perftap_session::Output;

use super::{folded, perf_data};
use crate::record::{show_recording, symbol_folders};

/// The arguments of `import`.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  perf record --call-graph dwarf ./program && perftap import perf.data"
)]
pub struct Import {
    /// A file of `perf record`, or of folded stacks (`root;…;leaf weight`); - for standard input
    #[arg(default_value = "perf.data")]
    file: PathBuf,
    /// The recording to write [default: named after the file and the time]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which of a perf.data file's events to take [default: the first]
    #[arg(short, long)]
    event: Option<String>,
    /// Also look for programs and debug files in this folder
    #[arg(long = "symbol-path", value_name = "DIR")]
    symbol_paths: Vec<PathBuf>,
}

impl Import {
    /// Converts the file. A failure leaves no output.
    pub fn run(self) -> Result<ExitCode> {
        let search = Search::new(symbol_folders(&self.symbol_paths)?);
        let path =
            if self.file.as_os_str() == "-" { "/dev/stdin".into() } else { self.file.clone() };
        let input =
            File::open(path).with_context(|| format!("cannot open {}", self.file.display()))?;
        let mut output = match &self.output {
            Some(path) => Output::at(path)?,
            None => {
                Output::with_new_name(&self.file.file_stem().unwrap_or_default().to_string_lossy())?
            }
        };
        self.convert(input, output.file()?, search)
            .with_context(|| format!("cannot import {}", self.file.display()))?;
        output.commit()?;
        show_recording(output.path(), output.set_aside())?;
        Ok(ExitCode::SUCCESS)
    }

    fn convert(&self, input: File, output: File, search: Search) -> Result<()> {
        let mut input = BufReader::with_capacity(1 << 20, input);
        let (mut recorder, time) = match input.fill_buf()?.first_chunk() {
            Some(b"PERFILE2") => perf_data::convert(input, output, search, self.event.as_deref())?,
            Some(&MAGIC) => {
                bail!("it is a perftap recording already; read it with `perftap report`")
            }
            _ => {
                ensure!(
                    self.event.is_none(),
                    "folded stacks have no events to choose from; leave out --event"
                );
                (folded::convert(input, output, search)?, 0)
            }
        };
        while !recorder.wait_for_names(Duration::from_secs(1)) {}
        recorder.writer().add(End { time, cut_short: None });
        recorder.flush().context("cannot write the recording")
    }
}
