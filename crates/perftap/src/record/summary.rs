//! The output after a recording: its summary, and the commands to run next.

use std::io;
use std::path::Path;

use anyhow::Result;
use perftap_report::display::units;
use perftap_report::views::{self, Detail};
use perftap_report::{Filter, IntervalUse, Metric, Selection, render};

use crate::read::options::text_style;
use crate::terminal::{quoted, say, shell_word};

/// Prints a new recording's summary, the new name of any file that it replaced, and what to run
/// next.
pub fn show_recording(file: &Path, set_aside: Option<&Path>) -> Result<()> {
    let word = shell_word(file);
    // A history may take long to read, and its sum is seldom of interest.
    if file.is_dir() {
        say(format!("The history is in {word}. Next:"));
        say(format!("  perftap report {word} --from -5m"));
        return Ok(());
    }
    let Some(metadata) = file.metadata().ok().filter(|metadata| metadata.is_file()) else {
        say(format!("Wrote the recording to {word}."));
        return Ok(());
    };
    let next = print_summary(file)?;
    say("");
    if let Some(earlier) = set_aside {
        say(format!("The earlier {word} is now {}.", shell_word(earlier)));
    }
    say(format!("Wrote {word} ({}). Next:", units::bytes(metadata.len())));
    for options in next {
        let options: Vec<_> = options.iter().map(|it| quoted(it)).collect();
        say(format!("  perftap report {word} {}", options.join(" ")));
    }
    say(format!("  perftap view {word}"));
    Ok(())
}

/// Prints a recording's summary on standard error, and returns the options of the reports to read
/// next.
pub fn print_summary(recording: &Path) -> Result<Vec<Vec<String>>> {
    let profile =
        crate::read::inputs::load(&[recording.into()], &mut Filter::default(), IntervalUse::Sums)?;
    let selection = Selection::new(&profile, Metric::choose(&profile, None)?, &Filter::default())?;
    let report = views::summary(&selection, Detail { min_percent: 0.0, brief: true });
    render::text(&report, text_style(Some(io::stderr())), &mut io::stderr())?;
    Ok(report.next)
}
