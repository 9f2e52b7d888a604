//! The commands that begin a session: `record` in the foreground, `start` in the background.

mod background;
mod config;
mod foreground;
mod launch;
mod plan;
mod progress;
mod quantity;

use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};
pub use background::{Start, start};
pub use config::{Saved, read as read_settings};
pub use foreground::Record;
pub use launch::{CannotRun, Launch};
use perftap_report::render::units;
use perftap_session::control::Stopped;
pub use plan::{HowOptions, LaunchOptions, Plan, TargetOptions, symbol_folders};

use crate::read::print_summary;
use crate::terminal::{list, say, shell_word};

/// Shows what a finished session has recorded, and what to run next.
pub fn sum_up(Stopped { file, set_aside, terminated, failure }: Stopped) -> Result<()> {
    if !terminated.is_empty() {
        say(format!("Sent SIGTERM to {}.", list(&terminated)));
    }
    let shown = match file {
        Some(file) => show_recording(file.as_ref(), set_aside.as_deref().map(Path::new)),
        None => Err(anyhow!("nothing was recorded: no target had started yet")),
    };
    failure.map_or(shown, |failure| Err(anyhow!(failure)))
}

/// Prints a new recording's summary, and where an earlier file of its name has gone.
pub fn show_recording(file: &Path, set_aside: Option<&Path>) -> Result<()> {
    let word = shell_word(file);
    let Some(metadata) = file.metadata().ok().filter(|metadata| metadata.is_file()) else {
        say(format!("Wrote the recording to {word}."));
        return Ok(());
    };
    print_summary(file, &mut io::stderr())?;
    say("");
    if let Some(earlier) = set_aside {
        say(format!("The earlier {word} is now {}.", shell_word(earlier)));
    }
    say(format!("Wrote {word} ({}). Next:", units::bytes(metadata.len())));
    say(format!("  perftap report {word} --view calltree"));
    say(format!("  perftap view {word}"));
    say(format!("  perftap export {word} --format svg -o flame.svg"));
    Ok(())
}
