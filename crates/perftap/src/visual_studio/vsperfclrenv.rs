//! VSPerfCLREnv: prints what a shell must run to prepare its programs for a session, or to undo
//! that.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use perftap_runtimes::dotnet::CHOICE;

use super::syntax::CommandLine;
use crate::environment::Environment;
use crate::terminal::say;

const USAGE: &str = "Usage: eval \"$(VSPerfCLREnv /sampleon)\"

  /sampleon       .NET programs started from this shell open their diagnostics socket
  /samplegc       That, and VSPerfCmd records their allocations as if given /gc
  /samplegclife   The same, as if given /gc:lifetime
  /traceon        .NET and native programs started from this shell join a running trace session
  /tracegc, /tracegclife
                  That, and the session records their .NET objects and collections too
  /off            Undo all of these
  /globalsampleon, /globalsamplegc, /globalsamplegclife, /globaltraceon, /globaltracegc, /globaltracegclife
                  Print the lines for a service's unit file
";

#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "traceon", "off", "globaltraceon", "globaloff", "sampleon", "globalsampleon", "samplelineoff",
    "tracegc", "tracegclife", "samplegc", "samplegclife", "globaltracegc", "globaltracegclife",
    "globalsamplegc", "globalsamplegclife", "interactionon", "globalinteractionon", "?", "help",
];

/// If either of these is 0, the .NET runtime opens no diagnostics socket.
const DIAGNOSTICS_VARIABLES: [&str; 2] =
    ["DOTNET_EnableDiagnostics", "DOTNET_EnableDiagnostics_IPC"];
/// Lists those of them that were 0, for `/off` to restore.
const WERE_OFF: &str = "PERFTAP_CLR_WERE_OFF";

/// Runs the tool.
pub fn main(words: Vec<OsString>) -> Result<ExitCode> {
    let line = CommandLine::parse(words, OPTIONS)?;
    ensure!(line.operands.is_empty() && line.switches.len() <= 1, "give one option; /? lists them");
    let option = line.switches.first().map_or("?", |switch| switch.name);
    let command = format!("perftap vsperfclrenv /{option}");
    let (choice, systemd) = option.strip_prefix("global").map_or((option, false), |it| (it, true));
    match (choice, systemd) {
        ("?" | "help", _) => io::stdout().write_all(USAGE.as_bytes())?,
        ("traceon" | "tracegc" | "tracegclife", _) => {
            let status = Environment { off: false, systemd }.run(&command)?;
            print(&diagnostics_lines(choice, systemd)[usize::from(systemd)..])?;
            return Ok(status);
        }
        ("off", false) => {
            print(&undo_lines())?;
            return Environment { off: true, systemd }.run(&command);
        }
        ("off", true) => say(format!(
            "Remove the lines that set LD_PRELOAD, CORECLR_*, {CHOICE} and {} with `systemctl edit UNIT`, and \
             restart the unit.",
            DIAGNOSTICS_VARIABLES.join(" and ")
        )),
        ("sampleon" | "samplelineoff" | "samplegc" | "samplegclife", _) => {
            print(&diagnostics_lines(choice, systemd))?;
            if io::stdout().is_terminal() {
                say(match systemd {
                    true => {
                        "Add these lines with `systemctl edit UNIT`, and restart the unit.".into()
                    }
                    false => {
                        format!("To change this shell's environment, run: eval \"$({command})\"")
                    }
                });
            }
        }
        _ => bail!(
            "/{option} records calls to ADO.NET, which perftap does not; use /traceon, and \
             --include the database's assembly"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether a process was started after `/samplegc` or `/samplegclife`.
pub(super) fn asks_for_allocations(pid: u32) -> bool {
    perftap_proc::env_var(pid, CHOICE)
        .is_some_and(|it| it.as_encoded_bytes().starts_with(b"samplegc"))
}

fn print(lines: &[String]) -> io::Result<()> {
    lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))
}

fn diagnostics_lines(choice: &str, systemd: bool) -> Vec<String> {
    let mut settings: Vec<_> = DIAGNOSTICS_VARIABLES.map(|name| format!("{name}=1")).into();
    settings.push(format!("{CHOICE}={choice}"));
    if systemd {
        return vec!["[Service]".into(), format!("Environment={}", settings.join(" "))];
    }
    let is_off = |name: &&str| env::var(name).is_ok_and(|value| value == "0");
    let off: Vec<_> = DIAGNOSTICS_VARIABLES.into_iter().filter(is_off).collect();
    settings.extend((!off.is_empty()).then(|| format!("{WERE_OFF}={}", off.join(","))));
    settings.iter().map(|setting| format!("export {setting}")).collect()
}

fn undo_lines() -> Vec<String> {
    if env::var_os(CHOICE).is_none() {
        return vec![format!("unset {CHOICE}")];
    }
    let were_off = env::var(WERE_OFF).unwrap_or_default();
    let undo = |name| match were_off.split(',').any(|it| it == name) {
        true => format!("export {name}=0"),
        false => format!("unset {name}"),
    };
    DIAGNOSTICS_VARIABLES
        .map(undo)
        .into_iter()
        .chain([format!("unset {CHOICE} {WERE_OFF}")])
        .collect()
}
