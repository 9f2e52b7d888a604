//! The commands that drive a session, and those that list what can be recorded.

mod levels;
mod lists;
mod status;
pub mod table;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use levels::Levels;
pub use lists::print_events;
use perftap_session::How;
use perftap_session::control::{Peer, Reply, Request, Target};
pub use status::print_status;

use crate::record::{HowOptions, Launch, LaunchOptions, TargetOptions, sum_up};
use crate::terminal::{list, say};

/// A command for a session that runs already.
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
        session: Which,
        #[command(flatten)]
        how: HowOptions,
    },
    /// Start a program in a session, and return while it runs
    #[command(after_help = "Example:\n  perftap launch -- ./server --port 8080")]
    Launch {
        #[command(flatten)]
        launch: LaunchOptions,
        #[command(flatten)]
        session: Which,
        #[command(flatten)]
        how: HowOptions,
    },
    /// Let go of processes, which run on; the session stays open
    #[command(after_help = "Example:\n  perftap detach redis-server")]
    Detach {
        /// The processes, with their descendants [default: all]
        #[arg(value_name = "PID|NAME", value_delimiter = ',')]
        processes: Vec<String>,
        #[command(flatten)]
        session: Which,
    },
    /// Switch collection off
    #[command(after_help = "Examples:\n  perftap pause\n  perftap pause -p redis-server")]
    Pause(Levels),
    /// Switch collection on
    #[command(after_help = "Example:\n  perftap resume")]
    Resume(Levels),
    /// Name this moment, for `report --from` and `--to`
    #[command(after_help = "Example:\n  perftap mark 'cache is warm'")]
    Mark {
        /// The mark's text
        text: String,
        #[command(flatten)]
        session: Which,
    },
    /// Show a session's state and its processes
    #[command(after_help = "Example:\n  perftap status --json")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        session: Which,
    },
    /// End a session and show its summary; the targets run on
    #[command(after_help = "Example:\n  perftap stop")]
    Stop {
        /// Also send the targets SIGTERM
        #[arg(long)]
        terminate: bool,
        #[command(flatten)]
        session: Which,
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

/// Which session is meant.
#[derive(Args)]
pub struct Which {
    /// The session [default: the only one that runs]
    #[arg(long, value_name = "NAME", env = "PERFTAP_SESSION")]
    session: Option<String>,
}

impl Which {
    fn find(&self) -> Result<Peer> {
        Peer::find(self.session.as_deref())
    }
}

impl ControlCommand {
    /// Runs the command. It has taken effect when this returns.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Attach { processes, targets, session, how } => {
                let remedy = "give a pid or a name; `perftap ps` lists them";
                ensure!(
                    !(processes.is_empty() && targets.is_empty()),
                    "nothing to attach to: {remedy}"
                );
                let (session, targets) = (session.find()?, targets.with_processes(&processes)?);
                add_targets(&session, how.how(), how.paused, targets, &LaunchOptions::default())?;
            }
            Self::Launch { launch, session, how } => {
                ensure!(!launch.command.is_empty(), "nothing to launch: give a command after --");
                add_targets(&session.find()?, how.how(), how.paused, Vec::new(), &launch)?;
            }
            Self::Detach { processes, session } => detach(&session.find()?, processes)?,
            Self::Pause(levels) => levels.switch(false)?,
            Self::Resume(levels) => levels.switch(true)?,
            Self::Mark { text, session } => {
                drop(session.find()?.send(&Request::Mark { id: None, text })?)
            }
            Self::Status { json, session } => print_status(&session.find()?, json)?,
            Self::Stop { terminate, session } => {
                show_stopped(session.find()?.send(&Request::Stop { terminate })?)?
            }
            Self::Ps { json } => lists::print_processes(json)?,
            Self::Events { json } => print_events(json)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Attaches a session to running targets and to a program that is launched for it.
pub fn add_targets(
    session: &Peer,
    how: How,
    paused: bool,
    mut targets: Vec<Target>,
    launch: &LaunchOptions,
) -> Result<()> {
    let launch = Launch::prepare_for(session, launch, how.mode)?;
    launch.iter().try_for_each(|launch| launch.admit(session))?;
    targets.extend(launch.as_ref().map(Launch::target));
    if targets.is_empty() {
        return Ok(());
    }
    let Reply::Processes(mut attached) = session.send(&Request::Attach { how, paused, targets })?
    else {
        bail!(UNEXPECTED_REPLY);
    };
    if let Some(launch) = launch {
        let launched: Vec<_> =
            attached.extract_if(.., |process| process.pid == launch.pid()).collect();
        launch.release()?;
        say(format!("Launched {}.", list(&launched)));
    } else if attached.is_empty() {
        say("No process yet; the session is watching for it.");
    }
    if !attached.is_empty() {
        say(format!("Attached to {}.", list(&attached)));
    }
    Ok(())
}

/// Lets go of processes by pid or name, or of all.
pub fn detach(session: &Peer, processes: Vec<String>) -> Result<()> {
    match session.send(&Request::Detach(processes))? {
        Reply::Processes(detached) if detached.is_empty() => say("No process was attached."),
        Reply::Processes(detached) => say(format!("Detached from {}.", list(&detached))),
        _ => bail!(UNEXPECTED_REPLY),
    }
    Ok(())
}

/// Shows how a session has ended.
pub fn show_stopped(reply: Reply) -> Result<()> {
    let Reply::Stopped(stopped) = reply else { bail!(UNEXPECTED_REPLY) };
    sum_up(stopped)
}

const UNEXPECTED_REPLY: &str =
    "the session gave an unexpected reply; drive it with the perftap that started it";
