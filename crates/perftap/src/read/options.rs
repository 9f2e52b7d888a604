//! Options that the reading commands share.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use perftap_report::export::{BatchOptions, ProfileBatch};
use perftap_report::render::{self, TextStyle};
use perftap_report::{Filter, IntervalUse, Metric, MyCode, Profile, Report, Selection};

use super::{files, fleet, inputs};
use crate::terminal::say;

/// The metric and the filters.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// What to count. Sample mode: cpu or events, samples. Concurrency: blocked, cpu,
    /// synchronization, io, sleep, paging, preempted, wall, goroutines. Trace: elapsed, application,
    /// calls. Memory: bytes, allocations, live-bytes, peak-bytes. Imported pprof: cpu, bytes, time or
    /// events, samples. A trace or memory recording in which the CPU was sampled also has cpu and
    /// samples, and one in which .NET threw exceptions has exceptions [default: the mode's first]
    #[arg(long, value_name = "METRIC")]
    metric: Option<String>,
    /// Begin at a time since the start (1.5s), before the end (-5m) or of the day (03:00,
    /// "2026-12-31 03:00:15"), or at a mark or span
    #[arg(long, value_name = "TIME|MARK", allow_hyphen_values = true)]
    from: Option<String>,
    /// End at a time, a mark, or the end of a span
    #[arg(long, value_name = "TIME|MARK", allow_hyphen_values = true)]
    to: Option<String>,
    /// Only the processes with this label: host, container, pod, namespace, unit, user, runtime, or one
    /// from --label. Several values of one key are alternatives
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = key_and_value)]
    labels: Vec<(String, String)>,
    /// Only these processes
    #[arg(short, long, value_name = "PID|NAME", value_delimiter = ',')]
    pid: Vec<String>,
    /// Only these threads
    #[arg(short, long, value_name = "TID|NAME", value_delimiter = ',')]
    tid: Vec<String>,
    /// Only cost whose innermost frame is in these modules
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    module: Vec<String>,
    /// Only stacks with a function of this name, or that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    focus: Vec<String>,
    /// Leave out stacks with a function of this name, or that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
    /// Charge the kernel and system libraries to the calls that your code makes
    #[arg(long)]
    just_my_code: bool,
    /// Charge inlined code to the function that it was inlined into
    #[arg(long)]
    no_inline: bool,
    /// Show an interpreter's own frames, instead of charging them to the script's functions
    #[arg(long)]
    interpreter_frames: bool,
    /// Group rows below this share of the total as [other]
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    pub min_percent: Option<f64>,
}

impl Filters {
    /// Reads as much of these files and folders as they need, as one profile. Without any, it reads the
    /// newest recording here.
    pub fn load(&self, paths: &[PathBuf], usage: IntervalUse) -> Result<Filtered> {
        let mut filter = self.filter();
        let profile = inputs::load(paths, &mut filter, usage)?;
        self.filtered(profile, filter)
    }

    /// The same for an output that shows no processes, threads or times, and only these labels, or else
    /// all. The recordings of several hosts are then added up as they are read.
    pub fn load_sums(&self, paths: &[PathBuf], shown_labels: Option<&[&str]>) -> Result<Filtered> {
        let mut filter = self.filter();
        match fleet::load(paths, &mut filter, shown_labels)? {
            Some(profile) => self.filtered(profile, filter),
            None => self.load(paths, IntervalUse::Sums),
        }
    }

    fn filtered(&self, profile: Profile, filter: Filter) -> Result<Filtered> {
        let (metric, min_percent) =
            (Metric::choose(&profile, self.metric.as_deref())?, self.min_percent);
        Ok(Filtered {
            metric,
            is_metric_chosen: self.metric.is_some(),
            min_percent,
            profile,
            filter,
        })
    }

    fn filter(&self) -> Filter {
        Filter {
            labels: self.labels.clone(),
            from: self.from.clone(),
            to: self.to.clone(),
            processes: self.pid.clone(),
            threads: self.tid.clone(),
            modules: self.module.clone(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            leaf: None,
            object: None,
            my_code: self.just_my_code.then(MyCode::default),
            no_inline: self.no_inline,
            interpreter_frames: self.interpreter_frames,
        }
    }
}

/// A profile, and the part of it that the user has asked for.
pub struct Filtered {
    profile: Profile,
    metric: Metric,
    is_metric_chosen: bool,
    min_percent: Option<f64>,
    filter: Filter,
}

impl Filtered {
    pub fn select(&self) -> Result<Selection<'_>> {
        Selection::new(&self.profile, self.metric, &self.filter)
    }

    /// The selection for an export, in which `--min-percent` pools stacks. It warns of defects in the data.
    pub fn select_for_export(&self) -> Result<Selection<'_>> {
        self.select_pruned(self.metric).inspect(files::print_quality_warnings)
    }

    fn select_pruned(&self, metric: Metric) -> Result<Selection<'_>> {
        let mut selection = Selection::new(&self.profile, metric, &self.filter)?;
        self.min_percent.into_iter().for_each(|it| selection.prune(it));
        Ok(selection)
    }

    /// Gives `make` what its profiles for a store are made of: the chosen metric, or else all the usual
    /// ones.
    pub fn with_batch_inputs<T>(
        &self,
        interval: Duration,
        attributes: &[(String, String)],
        make: impl FnOnce(&Profile, &[Selection], &BatchOptions) -> T,
    ) -> Result<T> {
        let mut selections = vec![self.select_for_export()?];
        let others = ProfileBatch::metrics(&self.profile).into_iter();
        for metric in others.filter(|&it| !self.is_metric_chosen && it != self.metric) {
            selections.push(self.select_pruned(metric)?);
        }
        let ((from, to), interval) = (selections[0].period(), interval.as_nanos() as u64);
        let made = make(
            &self.profile,
            &selections,
            &BatchOptions { period: from..to, interval, attributes },
        );
        self.profile.check_file()?;
        Ok(made)
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as container=web")?;
    Ok((key.trim().into(), value.into()))
}

/// Parses a percentage, with or without its sign.
pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .ok_or("expected a percentage, such as 0.5".into())
}

/// An output format for tables.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum TableFormat {
    Text,
    Csv,
    Json,
    Xml,
}

impl TableFormat {
    /// Writes a report to a file, or to standard output.
    pub fn write(self, report: &Report, output: Option<&Path>, full_names: bool) -> Result<()> {
        if self == Self::Csv {
            warn(report);
        }
        files::write(output, |out| match self {
            Self::Text => {
                let style = text_style(output.is_none().then(io::stdout));
                render::text(report, TextStyle { full_names, ..style }, out)
            }
            Self::Csv => render::csv(report, out),
            Self::Json => render::json(report, out),
            Self::Xml => render::xml(report, out),
        })
    }
}

/// Prints on standard error what the output format cannot hold: data quality warnings and advice.
pub fn warn(report: &Report) {
    for (label, header) in report.headers() {
        header.warnings().iter().for_each(|warning| say(format!("! {label}{warning}")));
    }
    report.scaling.iter().for_each(|scaling| say(scaling.sentence()));
    report.advice.iter().for_each(|advice| say(format!("* {advice}")));
}

/// The width and colours that suit a stream.
pub fn text_style(stream: Option<impl AsFd>) -> TextStyle {
    let terminal = stream.filter(|stream| stream.as_fd().is_terminal());
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let size = || Some(rustix::termios::tcgetwinsize(terminal.as_ref()?).ok()?.ws_col.into());
    let width = variable("COLUMNS").and_then(|columns| columns.parse().ok()).or_else(size);
    let plain = variable("NO_COLOR").is_some() || variable("TERM").is_some_and(|it| it == "dumb");
    TextStyle {
        width: width.filter(|&it| it > 0),
        color: terminal.is_some() && !plain,
        full_names: false,
    }
}
