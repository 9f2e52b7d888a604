//! The browser interface's requests to list processes and to control sessions.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use perftap_report::display::escape::printable;
use perftap_service::client::{self, ProcessRow};
use perftap_session::Mode;
use perftap_session::control::{Peer, Reply, Request, Scope, Stopped};
use perftap_view::Folder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::launches::LaunchedPrograms;
use super::sessions::SessionStatuses;
use super::{recorder, settings};
use crate::record::SettingsFile;

/// How much of a process's command line is listed.
const MAX_COMMAND_CHARS: usize = 300;

/// What the server remembers between requests.
#[derive(Default)]
pub struct ControlState {
    sessions: Arc<SessionStatuses>,
    launches: LaunchedPrograms,
}

/// A later session may have the same name.
#[derive(Deserialize)]
pub struct SessionId {
    name: String,
    id: String,
}

/// A request from the browser interface.
#[derive(Deserialize)]
#[serde(tag = "order", rename_all = "kebab-case")]
pub enum ControlRequest {
    /// Lists the folder's recordings and saved settings.
    Folder,
    /// Lists the modes and events.
    Choices,
    Processes,
    Sessions,
    Save {
        name: String,
        settings: Box<SettingsFile>,
        replace: bool,
    },
    Record {
        title: String,
        settings: Box<SettingsFile>,
    },
    /// Asks how the program that was launched for a recording has failed.
    Failure {
        file: String,
    },
    /// Splits a command line into words, as a shell would.
    Split {
        line: String,
    },
    Pause {
        session: SessionId,
    },
    /// Resumes the session, and these processes of it.
    Resume {
        session: SessionId,
        pids: Vec<u32>,
    },
    Mark {
        session: SessionId,
        text: String,
    },
    Detach {
        session: SessionId,
    },
    Stop {
        session: SessionId,
    },
    ListTerminated {
        session: SessionId,
    },
    Terminate {
        session: SessionId,
    },
}

impl ControlRequest {
    /// Executes the request. It has taken effect when this returns.
    pub fn execute(self, folder: &Folder, state: &ControlState) -> Result<Value> {
        Ok(match self {
            Self::Folder => json!({
                "path": folder.path().to_string_lossy(),
                "recordings": folder.recordings(),
                "settings": settings::list(folder),
            }),
            Self::Choices => {
                json!({ "modes": Mode::ALL.map(Mode::name), "events": client::events() })
            }
            Self::Processes => client::processes().into_iter().map(with_command).collect(),
            Self::Sessions => state.sessions.list(folder).into(),
            Self::Save { name, settings, replace } => {
                settings::save(folder, &name, &settings, replace)?
            }
            Self::Record { title, settings } => {
                json!(recorder::start(folder, &title, &settings, &state.launches)?)
            }
            Self::Failure { file } => json!({ "failure": state.launches.failure(&file) }),
            Self::Split { line } => match shlex::split(&line) {
                Some(words) => json!(words),
                None => bail!("the command has a quote that is never closed"),
            },
            Self::Pause { session } => {
                session.send(Request::Switch { scope: Scope::Global, on: false })?
            }
            Self::Resume { session, pids } => {
                for pid in pids {
                    session.send(Request::Switch { scope: Scope::Process(pid), on: true })?;
                }
                session.send(Request::Switch { scope: Scope::Global, on: true })?
            }
            Self::Mark { session, text } => session.send(Request::Mark { id: None, text })?,
            Self::Detach { session } => session.send(Request::Detach(Vec::new()))?,
            Self::Stop { session } => session.send(Request::Stop { terminate: false })?,
            Self::ListTerminated { session } => session.send(Request::ListTerminated)?,
            Self::Terminate { session } => session.send(Request::Terminate)?,
        })
    }
}

impl SessionId {
    /// Returns the processes that the reply lists.
    fn send(&self, request: Request) -> Result<Value> {
        let peer =
            Peer::listed().into_iter().find(|it| it.name() == self.name && it.pid().is_some());
        let request = Request::To { id: self.id.clone(), request: Box::new(request) };
        match peer.context("that session has ended")?.send(&request)? {
            Reply::Stopped(Stopped { failure: Some(failure), .. }) => bail!(failure),
            Reply::Processes(processes) => Ok(json!(processes)),
            _ => Ok(json!([])),
        }
    }
}

/// Its command line tells it from others of its name.
fn with_command(process: ProcessRow) -> Value {
    let command = perftap_proc::arguments(process.pid).join(&b' ');
    let command =
        String::from_iter(String::from_utf8_lossy(&command).chars().take(MAX_COMMAND_CHARS));
    let mut row = json!(process);
    row["command"] = printable(&command).into();
    row
}
