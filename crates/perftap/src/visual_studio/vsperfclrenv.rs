//! VSPerfCLREnv: prints what a shell must run so that its programs join a trace session, or no longer do.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use super::syntax::CommandLine;
use crate::environment::Environment;
use crate::terminal::say;

const USAGE: &str = "Usage: eval \"$(VSPerfCLREnv /traceon)\"

  /traceon        Programs started from this shell join a running trace session
  /off            Undo that
  /globaltraceon  Print the lines for a service's unit file
  /sampleon       Not needed: sampling attaches to any program as it is
";

#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "traceon", "off", "globaltraceon", "globaloff", "sampleon", "globalsampleon", "samplelineoff",
    "tracegc", "tracegclife", "samplegc", "samplegclife", "globaltracegc", "globaltracegclife",
    "globalsamplegc", "globalsamplegclife", "interactionon", "globalinteractionon", "?", "help",
];

/// Runs the tool.
pub fn main(words: Vec<OsString>) -> Result<ExitCode> {
    let line = CommandLine::parse(words, OPTIONS)?;
    ensure!(line.operands.is_empty() && line.switches.len() <= 1, "give one option; /? lists them");
    let option = line.switches.first().map_or("?", |switch| switch.name);
    let command = format!("perftap vsperfclrenv /{option}");
    match option {
        "?" | "help" => io::stdout().write_all(USAGE.as_bytes())?,
        "traceon" | "off" | "globaltraceon" => {
            return Environment { off: option == "off", systemd: option == "globaltraceon" }
                .run(&command);
        }
        "globaloff" => say(
            "Remove the line that sets LD_PRELOAD with `systemctl edit UNIT`, and restart the unit.",
        ),
        "sampleon" | "globalsampleon" | "samplelineoff" => {
            say(format!("/{option} is not needed: sampling attaches to any program as it is."));
        }
        "samplegc" | "samplegclife" | "globalsamplegc" | "globalsamplegclife" => {
            say(format!("/{option} is not needed: `VSPerfCmd /gc` records any program as it is."));
        }
        _ => bail!("/{option} is for .NET's runtime; /traceon traces native programs"),
    }
    Ok(ExitCode::SUCCESS)
}
