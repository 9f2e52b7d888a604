//! The browser interface's requests to list processes and to control sessions.

use std::path::Path;

use anyhow::{Result, bail};
use perftap_service::client;
use perftap_session::Mode;
use perftap_session::control::{Peer, Reply, Request, Scope, Stopped};
use perftap_view::Folder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{recorder, settings};
use crate::record::SettingsFile;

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
    },
    Record {
        title: String,
        settings: Box<SettingsFile>,
    },
    /// Splits a command line into words, as a shell would.
    Split {
        line: String,
    },
    Switch {
        session: String,
        on: bool,
    },
    Mark {
        session: String,
        text: String,
    },
    Detach {
        session: String,
    },
    Stop {
        session: String,
        terminate: bool,
    },
}

impl ControlRequest {
    /// Executes the request. It has taken effect when this returns.
    pub fn execute(self, folder: &Folder) -> Result<Value> {
        Ok(match self {
            Self::Folder => json!({
                "path": folder.path().to_string_lossy(),
                "recordings": folder.recordings(),
                "settings": settings::list(folder),
            }),
            Self::Choices => {
                json!({ "modes": Mode::ALL.map(Mode::name), "events": client::events() })
            }
            Self::Processes => json!(client::processes()),
            Self::Sessions => Peer::own().iter().filter_map(|it| describe(it, folder)).collect(),
            Self::Save { name, settings } => json!(settings::save(folder, &name, &settings)?),
            Self::Record { title, settings } => json!(recorder::start(folder, &title, &settings)?),
            Self::Split { line } => match shlex::split(&line) {
                Some(words) => json!(words),
                None => bail!("the command has a quote that is never closed"),
            },
            Self::Switch { session, on } => {
                send(&session, Request::Switch { scope: Scope::Global, on })?
            }
            Self::Mark { session, text } => send(&session, Request::Mark { id: None, text })?,
            Self::Detach { session } => send(&session, Request::Detach(Vec::new()))?,
            Self::Stop { session, terminate } => send(&session, Request::Stop { terminate })?,
        })
    }
}

fn send(session: &str, request: Request) -> Result<Value> {
    match Peer::find(Some(session))?.send(&request)? {
        Reply::Stopped(Stopped { failure: Some(failure), .. }) => bail!(failure),
        _ => Ok(json!({})),
    }
}

/// A session's status. `file` is the name of its recording, if that is in the served folder.
fn describe(session: &Peer, folder: &Folder) -> Option<Value> {
    let Reply::Status(status) = session.send(&Request::Status).ok()? else {
        return None;
    };
    let output = Path::new(&status.output);
    let is_here = output.parent()?.canonicalize().is_ok_and(|parent| parent == folder.path());
    let mut answer = json!(status);
    answer["file"] = json!(output.file_name().and_then(|it| it.to_str()).filter(|_| is_here));
    Some(answer)
}
