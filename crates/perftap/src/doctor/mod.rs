//! `perftap doctor`: what this account can record here, found out by trying.

mod abilities;
mod account;
mod patients;

use std::io::{self, Write};
use std::process::ExitCode;

use abilities::{Ability, Verdict};
use account::Account;
use anyhow::{Context, Result};
use patients::Patients;
use perftap_collect::proc;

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
    /// Prints the account's facts, then what it can do.
    pub fn run(self) -> Result<ExitCode> {
        proc::check_mount()?;
        let patients = Patients::start().context("cannot start processes to try things on")?;
        let account = Account::examine();
        let abilities = abilities::examine(&account, &patients);
        if self.json {
            print_json(&serde_json::json!({ "account": account, "abilities": abilities }))?;
        } else {
            print_table(["SETTING", "HERE"], account.rows())?;
            writeln!(io::stdout())?;
            print_abilities(&abilities)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_abilities(abilities: &[Ability]) -> io::Result<()> {
    let mut notes = Footnotes::default();
    let row = |ability: &Ability| {
        let limits: String = ability.limits.iter().map(|it| notes.mark(it)).collect();
        let collector = format!("{}{limits}", ability.collector.as_deref().unwrap_or("-"));
        let [launch, own, others] = [&ability.launch, &ability.attach_own, &ability.attach_others]
            .map(|Verdict { why_not, .. }| notes.verdict(why_not.as_deref()));
        [
            ability.mode.name().into(),
            ability.event.clone().unwrap_or_default(),
            collector,
            launch,
            own,
            others,
        ]
    };
    let rows: Vec<_> = abilities.iter().map(row).collect();
    print_table(["--mode", "--event", "COLLECTOR", "LAUNCH", "ATTACH: OWN", "OTHERS'"], rows)?;
    writeln!(io::stdout())?;
    notes.print()
}
