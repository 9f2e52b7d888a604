//! `perftap doctor`: tries each mode and event, and shows what this user can record here.

mod checks;
mod privileges;
mod test_processes;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use checks::{Check, CheckResult};
use perftap_proc as proc;
use privileges::Privileges;
use test_processes::TestProcesses;

use crate::control::table::{Footnotes, print_json, print_table};

const EXAMPLE: &str = "Example:
  perftap doctor
  sudo -u www-data perftap doctor --json";

/// The arguments of `doctor`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Doctor {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

impl Doctor {
    /// Prints the user's privileges, then the results of the checks.
    pub fn run(self) -> Result<ExitCode> {
        proc::check_mount()?;
        let test_processes =
            TestProcesses::start().context("cannot start processes to try things on")?;
        let privileges = Privileges::detect();
        let checks = checks::run_all(&privileges, &test_processes);
        if self.json {
            print_json(&serde_json::json!({ "account": privileges, "abilities": checks }))?;
        } else {
            print_table(["SETTING", "HERE"], privileges.rows())?;
            writeln!(io::stdout())?;
            print_checks(&checks)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_checks(checks: &[Check]) -> io::Result<()> {
    let mut notes = Footnotes::default();
    let row = |check: &Check| {
        let limits: String = check.limits.iter().map(|it| notes.mark(it)).collect();
        let collector = format!("{}{limits}", check.collector.as_deref().unwrap_or("-"));
        let [launch, own, others] = [&check.launch, &check.attach_own, &check.attach_others]
            .map(|CheckResult { why_not, .. }| notes.verdict(why_not.as_deref()));
        [
            check.mode.name().into(),
            check.event.clone().unwrap_or_default(),
            collector,
            launch,
            own,
            others,
        ]
    };
    let rows: Vec<_> = checks.iter().map(row).collect();
    print_table(["--mode", "--event", "COLLECTOR", "LAUNCH", "ATTACH: OWN", "OTHERS'"], rows)?;
    writeln!(io::stdout())?;
    notes.print()
}
