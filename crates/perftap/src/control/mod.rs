//! The commands that control a session, and those that list what can be recorded.

mod lists;
mod pause;
mod status;
pub mod table;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use pause::PauseArgs;
use perftap_session::control::{Peer, Reply, Request};

use crate::progress;
use crate::record::{
    CollectionOptions, LaunchOptions, SnapshotOptions, TargetOptions, UNEXPECTED_REPLY,
    add_targets, show_result,
};
use crate::terminal::{list, say};

pub use lists::print_events;
pub use status::print_status;

/// A command for a running session.
#[derive(Subcommand)]
pub enum ControlCommand {
    /// Add running processes to a session
    #[command(after_help = "Example:\n  perftap attach redis-server")]
    Attach {
        /// The processes, with their descendants
        #[arg(value_name = "PID|NAME", value_delimiter = ',')]
        processes: Vec<String>,
        #[command(flatten)]
        targets: TargetOptions,
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        collection: CollectionOptions,
    },
    /// Start a program in a session, and return while it runs
    #[command(after_help = "Example:\n  perftap launch -- ./server --port 8080")]
    Launch {
        #[command(flatten)]
        launch: LaunchOptions,
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        collection: CollectionOptions,
    },
    /// Detach from processes and leave them running; the session stays open
    #[command(after_help = "Example:\n  perftap detach redis-server")]
    Detach {
        /// The processes, with their descendants [default: all]
        #[arg(value_name = "PID|NAME", value_delimiter = ',')]
        processes: Vec<String>,
        #[command(flatten)]
        session: SessionArg,
    },
    /// Pause collection
    #[command(after_help = "Examples:\n  perftap pause\n  perftap pause -p redis-server")]
    Pause(PauseArgs),
    /// Resume collection
    #[command(after_help = "Example:\n  perftap resume")]
    Resume(PauseArgs),
    /// Add a named mark at the current time, for `report --from` and `--to`
    #[command(after_help = "Example:\n  perftap mark 'cache is warm'")]
    Mark {
        /// The mark's text
        text: String,
        #[command(flatten)]
        session: SessionArg,
    },
    /// Copy the last minutes of a session's history into one recording; the session goes on
    #[command(after_help = "Example:\n  perftap snapshot --last 10m -o incident.perftap")]
    Snapshot {
        #[command(flatten)]
        snapshot: SnapshotOptions,
        #[command(flatten)]
        session: SessionArg,
    },
    /// Show a session's state and its processes
    #[command(after_help = "Example:\n  perftap status --json")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        session: SessionArg,
    },
    /// End a session and show its summary; the targets keep running
    #[command(after_help = "Example:\n  perftap stop")]
    Stop {
        /// Also send the targets SIGTERM
        #[arg(long)]
        terminate: bool,
        #[command(flatten)]
        session: SessionArg,
    },
    /// List the running programs, and whether they can be attached to
    #[command(after_help = "Example:\n  perftap ps | head")]
    Ps {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the events that can be sampled here, and the counters that can be read
    #[command(after_help = "Example:\n  perftap events")]
    Events {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

/// Selects the session.
#[derive(Args)]
pub struct SessionArg {
    /// The session [default: the only running one]
    #[arg(long, value_name = "NAME", env = "PERFTAP_SESSION")]
    session: Option<String>,
}

impl SessionArg {
    fn find(&self) -> Result<Peer> {
        Peer::find(self.session.as_deref())
    }
}

impl ControlCommand {
    /// Runs the command. It has taken effect when this returns.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Attach { processes, targets, session, collection } => {
                let remedy = "give a pid or a name; `perftap ps` lists them";
                ensure!(
                    !(processes.is_empty() && targets.is_empty()),
                    "nothing to attach to: {remedy}"
                );
                let (session, targets) = (session.find()?, targets.with_processes(&processes)?);
                add_targets(
                    &session,
                    collection.record_options(),
                    collection.paused,
                    targets,
                    &LaunchOptions::default(),
                )?;
            }
            Self::Launch { launch, session, collection } => {
                ensure!(!launch.command.is_empty(), "nothing to launch: give a command after --");
                add_targets(
                    &session.find()?,
                    collection.record_options(),
                    collection.paused,
                    Vec::new(),
                    &launch,
                )?;
            }
            Self::Detach { processes, session } => detach(&session.find()?, processes)?,
            Self::Pause(args) => args.set_enabled(false)?,
            Self::Resume(args) => args.set_enabled(true)?,
            Self::Mark { text, session } => {
                drop(session.find()?.send(&Request::Mark { id: None, text })?)
            }
            Self::Snapshot { snapshot, session } => snapshot.run(&session.find()?)?,
            Self::Status { json, session } => print_status(&session.find()?, json)?,
            Self::Stop { terminate, session } => {
                let session = session.find()?;
                let text =
                    |time: Duration| format!("finishing the recording, {} s", time.as_secs());
                show_stopped(progress::showing(text, || {
                    session.send(&Request::Stop { terminate })
                })?)?
            }
            Self::Ps { json } => lists::print_processes(json)?,
            Self::Events { json } => print_events(json)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Detaches from the processes with these pids or names, or from all if none is given.
pub fn detach(session: &Peer, processes: Vec<String>) -> Result<()> {
    match session.send(&Request::Detach(processes))? {
        Reply::Processes(detached) if detached.is_empty() => say("No process was attached."),
        Reply::Processes(detached) => say(format!("Detached from {}.", list(&detached))),
        _ => bail!(UNEXPECTED_REPLY),
    }
    Ok(())
}

/// Prints the result of a stopped session.
pub fn show_stopped(reply: Reply) -> Result<()> {
    let Reply::Stopped(stopped) = reply else { bail!(UNEXPECTED_REPLY) };
    show_result(stopped)
}
