//! `perftap export`.

use std::path::PathBuf;

use anyhow::Result;
use perftap_report::export;

use super::files;
use super::options::Filters;

/// The options of `export`.
#[derive(clap::Args)]
pub struct Export {
    /// The recording [default: the newest in this folder]
    file: Option<PathBuf>,
    /// The format to write
    #[arg(long, value_enum, ignore_case = true)]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A flame graph to open in a browser
    Svg,
    /// A line for each stack, for flame graph tools and scripts
    Folded,
}

impl Export {
    pub(super) fn run(self) -> Result<()> {
        let profile = files::load(&files::given_or_newest(self.file.as_deref())?)?;
        let mut selection = self.filters.select(&profile)?;
        if let Some(min_percent) = self.filters.min_percent {
            selection.prune(min_percent);
        }
        for warning in selection.quality.sentences(selection.metric) {
            files::note(&format!("! {warning}"));
        }
        if selection.samples == 0 {
            files::note("! There are no samples to export.");
        }
        files::write(self.output.as_deref(), |out| match self.format {
            Format::Svg => export::svg(&selection, out),
            Format::Folded => export::folded(&selection, out),
        })
    }
}
