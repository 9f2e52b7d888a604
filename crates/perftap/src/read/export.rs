//! `perftap export`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use perftap_report::export::{self, BatchOptions, ProfileBatch};
use perftap_report::{IntervalUse, Profile, Selection};

use super::files;
use super::options::Filters;
use super::sources::CodePaths;

const EXAMPLES: &str = "Examples:
  perftap export --format svg -o flame.svg
  perftap export load.perftap --format pprof --metric live-bytes -o heap.pb.gz";

/// The options of `export`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Export {
    /// Recordings or histories, which are read as one [default: the newest recording in this folder]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// The format to write
    #[arg(long, value_enum, ignore_case = true)]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Embed the source of the hottest functions in the html page
    #[arg(long)]
    with_source: bool,
    #[command(flatten)]
    code: CodePaths,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The browser interface as one file, which needs no server
    Html,
    /// A flame graph to open in a browser
    Svg,
    /// A line for each stack, for flame graph tools and scripts
    Folded,
    /// For `go tool pprof` and continuous profilers
    Pprof,
    /// OpenTelemetry's profiles: the request that `perftap push` sends
    Otlp,
    /// For profiler.firefox.com
    Firefox,
    /// For speedscope.app
    Speedscope,
    /// For ui.perfetto.dev
    Perfetto,
}

impl Export {
    pub(super) fn run(mut self) -> Result<()> {
        ensure!(
            !self.with_source || self.format == Format::Html,
            "--with-source goes with --format html"
        );
        self.code.canonicalize()?;
        let is_binary = matches!(self.format, Format::Pprof | Format::Otlp | Format::Perfetto);
        ensure!(
            !(is_binary && self.output.is_none() && std::io::stdout().is_terminal()),
            "this format is binary, and no use on a terminal; name a file with -o"
        );
        let loaded = match self.format {
            Format::Svg | Format::Folded => self.filters.load_sums(&self.files, Some(&[]))?,
            // The page has every view.
            Format::Html => self.filters.load(&self.files, IntervalUse::All)?,
            _ => self.filters.load(&self.files, IntervalUse::InRange)?,
        };
        if self.format == Format::Otlp {
            let attributes = perftap_push::resource_attributes(&perftap_push::variable)?;
            let write = |profile: &Profile, selections: &[Selection], options: &BatchOptions| {
                files::write(self.output.as_deref(), |out| {
                    ProfileBatch::write_otlp(profile, selections, options, out)
                })
            };
            return loaded.with_batch_inputs(perftap_push::DEFAULT_INTERVAL, &attributes, write)?;
        }
        let selection = loaded.select_for_export()?;
        let is_tree = matches!(self.format, Format::Svg | Format::Firefox);
        if !(is_tree || self.format == Format::Perfetto && selection.metric.is_traced()) {
            selection.check_written_frames()?;
        }
        files::write(self.output.as_deref(), |out| match self.format {
            Format::Otlp => unreachable!("it has been written above"),
            Format::Html => perftap_view::html(&selection, &self.code, self.with_source, out),
            Format::Svg => export::svg(&selection, out),
            Format::Folded => export::folded(&selection, out),
            Format::Pprof => export::pprof(&selection, out),
            Format::Firefox => export::firefox(&selection, out),
            Format::Speedscope => export::speedscope(&selection, out),
            Format::Perfetto => export::perfetto(&selection, out),
        })?;
        Ok(selection.profile.check_file()?)
    }
}
