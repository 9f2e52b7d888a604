//! The `perftap` command.

mod control;
mod convert;
mod environment;
mod read;
mod record;
mod terminal;
mod top;
mod view;
mod visual_studio;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Attaches to a running program and shows where its time goes.
#[derive(Parser)]
#[command(
    name = "perftap",
    version,
    after_help = "Example:\n  perftap record -p redis-server -d 5s"
)]
enum Command {
    /// Record a command or a running program, then show where its time went
    Record(Box<record::Record>),
    #[command(flatten)]
    Read(Box<read::ReadCommand>),
    /// Explore recordings, and make them, in a browser
    View(view::View),
    /// Watch the hottest functions and threads, live
    Top(Box<top::Top>),
    /// Start a background session, for the commands below to drive
    Start(Box<record::Start>),
    #[command(flatten)]
    Control(Box<control::ControlCommand>),
    /// Print the lines that make a shell's programs join a trace session
    Env(environment::Environment),
    /// Convert a perf.data file, or folded stacks, into a recording
    Import(convert::Import),
    /// Add names to a recording, from debug files that were not at hand
    Symbolize(convert::Symbolize),
    /// Drive a session, in the syntax of Visual Studio's VSPerfCmd
    Vsperfcmd(Words),
    /// Make a program join trace sessions by itself, in the syntax of Visual Studio's VSInstr
    Vsinstr(Words),
    /// Like `env`, in the syntax of Visual Studio's VSPerfCLREnv
    Vsperfclrenv(Words),
}

/// The command line of a Visual Studio tool.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Words {
    /// Its words; /? lists them
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

fn main() -> ExitCode {
    run(std::env::args_os().collect()).unwrap_or_else(|error| {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        terminal::complain(&error);
        error.downcast_ref::<record::CannotRun>().map_or(ExitCode::FAILURE, |it| it.status().into())
    })
}

fn run(mut arguments: Vec<OsString>) -> Result<ExitCode> {
    if let Some(tool) = arguments.first().and_then(|program| visual_studio::tool_named(program)) {
        arguments.insert(1, tool.into());
    }
    match Command::parse_from(arguments) {
        Command::Record(command) => command.run(),
        Command::Read(command) => command.run(),
        Command::View(command) => command.run(),
        Command::Top(command) => command.run(),
        Command::Start(command) => command.run(),
        Command::Control(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Symbolize(command) => command.run(),
        Command::Env(command) => command.run("perftap env"),
        Command::Vsperfcmd(Words { words }) => visual_studio::vsperfcmd::main(words),
        Command::Vsinstr(Words { words }) => visual_studio::vsinstr::main(words),
        Command::Vsperfclrenv(Words { words }) => visual_studio::vsperfclrenv::main(words),
    }
}
