//! `perftap completions`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, ValueHint};
use perftap_capture::counters;
use perftap_report::Metric;
use perftap_session::Mode;

use crate::read::files;

const EXAMPLES: &str = "Examples:
  perftap completions bash > ~/.local/share/bash-completion/completions/perftap
  perftap completions zsh > ~/.zfunc/_perftap
  perftap completions fish > ~/.config/fish/completions/perftap.fish";

/// The arguments of `completions`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell to generate the script for
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Completions {
    /// Prints the script for a tree of commands.
    pub fn run(self, tree: Command) -> Result<ExitCode> {
        let shell = match self.shell {
            Shell::Bash => clap_complete::Shell::Bash,
            Shell::Zsh => clap_complete::Shell::Zsh,
            Shell::Fish => clap_complete::Shell::Fish,
        };
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut with_values(tree), "perftap", &mut script);
        files::write(None, |out| out.write_all(&script))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Adds possible values and value hints to the options whose parsers provide none.
fn with_values(command: Command) -> Command {
    command.mut_subcommands(with_values).mut_args(|option| {
        if !option.get_action().takes_values() || !option.get_possible_values().is_empty() {
            return option;
        }
        match choices(option.get_long().unwrap_or(option.get_id().as_str())) {
            Some(choices) => option.value_parser(PossibleValuesParser::new(choices)),
            None => {
                let hint = hint(&option);
                option.value_hint(hint)
            }
        }
    })
}

/// The values to complete for an option. The script may be generated on another machine, so these
/// are only the values that every machine has.
pub(super) fn choices(option: &str) -> Option<Vec<&'static str>> {
    Some(match option {
        "mode" => Mode::ALL.map(Mode::name).into(),
        "metric" => Metric::ALL.map(Metric::name).into(),
        "collector" => vec!["ebpf", "perf", "ptrace"],
        "level" => vec!["none", "sample", "full"],
        "event" => vec!["cpu", "page-faults", "syscalls"],
        "counter" => counters::list().iter().map(|counter| counter.name).collect(),
        _ => return None,
    })
}

fn hint(option: &Arg) -> ValueHint {
    match option.get_value_names().and_then(<[_]>::first).map(|name| name.as_str()) {
        Some("DIR" | "PATH") => ValueHint::DirPath,
        Some("USER") => ValueHint::Username,
        Some("COMMAND") => ValueHint::CommandWithArguments,
        Some("WORDS") => ValueHint::AnyPath,
        _ if option.get_value_hint() == ValueHint::AnyPath => ValueHint::FilePath,
        _ => ValueHint::Other,
    }
}
