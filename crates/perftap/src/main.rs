//! The `perftap` command.

mod control;
mod convert;
mod doctor;
mod environment;
mod labels;
mod logging;
mod manual;
mod progress;
mod push;
mod quantity;
mod read;
mod record;
mod service;
mod status_line;
mod terminal;
mod top;
mod view;
mod visual_studio;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

const EXAMPLES: &str = "Examples:
  perftap record -p redis-server -d 5s   # attach, record, show the summary
  perftap report --view calltree         # read the newest recording
  perftap help record";

const VSPERFCMD: &str = "Example:
  perftap vsperfcmd /start:sample /output:load.vsp /attach:redis-server
  perftap vsperfcmd /detach
  perftap vsperfcmd /shutdown";
const VSPERFREPORT: &str = "Example:\n  perftap vsperfreport load.vsp /summary:function,calltree";
const VSINSTR: &str = "Example:\n  perftap vsinstr ./server /excludesmallfuncs";
const VSPERFCLRENV: &str = "Example:\n  eval \"$(perftap vsperfclrenv /traceon)\"";

/// Attaches to a running program and shows where its time goes.
#[derive(Parser)]
#[command(name = "perftap", version, after_help = EXAMPLES)]
enum Command {
    /// Record a command or a running program, then show where its time went
    Record(Box<record::Record>),
    #[command(flatten)]
    Read(Box<read::ReadCommand>),
    /// Send recordings to an OpenTelemetry Collector or to Pyroscope
    Push(Box<push::Push>),
    /// Explore recordings, and make them, in a browser
    View(view::View),
    /// Watch the hottest functions and threads, live
    Top(Box<top::Top>),
    /// Start a background session, which the commands below control
    Start(Box<record::Start>),
    #[command(flatten)]
    Control(Box<control::ControlCommand>),
    /// Print shell commands that make programs join a trace session at startup
    Env(environment::Environment),
    /// Show what this user can record here, and how to fix each problem
    Doctor(doctor::Doctor),
    /// Convert perf.data, pprof or folded stacks into a recording
    Import(convert::Import),
    /// Add symbols to a recording, from debug files that were missing when it was made
    Symbolize(convert::Symbolize),
    /// Manage the privileged service that lets users profile without root
    Service(service::Service),
    /// Control a session, in the syntax of Visual Studio's VSPerfCmd
    #[command(after_help = VSPERFCMD)]
    Vsperfcmd(ToolArgs),
    /// Write reports, in the syntax of Visual Studio's VSPerfReport
    #[command(after_help = VSPERFREPORT)]
    Vsperfreport(ToolArgs),
    /// Make a program join trace sessions by itself, in the syntax of Visual Studio's VSInstr
    #[command(after_help = VSINSTR)]
    Vsinstr(ToolArgs),
    /// Like `env`, in the syntax of Visual Studio's VSPerfCLREnv
    #[command(after_help = VSPERFCLRENV)]
    Vsperfclrenv(ToolArgs),
    /// Print a shell completion script
    Completions(manual::Completions),
    /// Write the manual pages
    Man(manual::Man),
}

/// The command line of a Visual Studio tool.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct ToolArgs {
    /// Its options, each written /option[:value]; /? lists them
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl ToolArgs {
    /// Runs the tool. `-h` and `--help` give its own list of options, and the example.
    fn run(self, tool: fn(Vec<OsString>) -> Result<ExitCode>, example: &str) -> Result<ExitCode> {
        if !self.words.iter().any(|word| word == "-h" || word == "--help") {
            return tool(self.words);
        }
        let status = tool(vec!["/?".into()])?;
        writeln!(io::stdout(), "\n{example}")?;
        Ok(status)
    }
}

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    perftap_sys::name_service::disable_nss_plugins();
    run(std::env::args_os().collect()).unwrap_or_else(|error| {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        terminal::print_error(&error);
        error.downcast_ref::<record::CannotRun>().map_or(ExitCode::FAILURE, |it| it.status().into())
    })
}

fn run(mut arguments: Vec<OsString>) -> Result<ExitCode> {
    if let Some(tool) = arguments.first().and_then(|program| visual_studio::tool_named(program)) {
        arguments.insert(1, tool.into());
    }
    let command = Command::parse_from(arguments);
    logging::init()?;
    match command {
        Command::Record(command) => command.run(),
        Command::Read(command) => command.run(),
        Command::Push(command) => command.run(),
        Command::View(command) => command.run(),
        Command::Top(command) => command.run(),
        Command::Start(command) => command.run(),
        Command::Control(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Symbolize(command) => command.run(),
        Command::Service(command) => command.run(),
        Command::Env(command) => command.run("perftap env"),
        Command::Vsperfcmd(words) => words.run(visual_studio::vsperfcmd::main, VSPERFCMD),
        Command::Vsperfreport(words) => words.run(visual_studio::vsperfreport::main, VSPERFREPORT),
        Command::Vsinstr(words) => words.run(visual_studio::vsinstr::main, VSINSTR),
        Command::Vsperfclrenv(words) => words.run(visual_studio::vsperfclrenv::main, VSPERFCLRENV),
        Command::Completions(command) => command.run(Command::command()),
        Command::Man(command) => command.run(Command::command()),
    }
}
