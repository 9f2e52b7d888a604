//! `perftap view`.

mod browser;
mod control;
mod launches;
mod recorder;
mod sessions;
mod settings;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use perftap_format::history;
use perftap_report::Filter;
use perftap_view::{Folder, Query, Server};

use crate::read::inputs;
use crate::read::sources::CodePaths;
use crate::terminal::say;

const EXAMPLES: &str = "Examples:
  perftap view   # record, or open a recording of this folder
  perftap view load.perftap
  ssh -t -L 7070:127.0.0.1:7070 HOST perftap view --port 7070";

/// The arguments of `view`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct View {
    /// Recordings or histories, which are read as one, or the folder to work in [default: this folder]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// Of a history, open only the segments from this time on, such as 03:00 or -1h
    #[arg(long, value_name = "TIME|MARK", allow_hyphen_values = true, requires = "files")]
    from: Option<String>,
    /// Open only those up to this time
    #[arg(long, value_name = "TIME|MARK", allow_hyphen_values = true, requires = "files")]
    to: Option<String>,
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    code: CodePaths,
}

impl View {
    /// Serves until it is interrupted.
    pub fn run(mut self) -> Result<ExitCode> {
        let (folder, recording) = match &self.files[..] {
            [] => (Folder::new(Path::new("."))?, None),
            [path] if self.from.is_none() && self.to.is_none() => locate(path)?,
            paths => join(
                paths,
                Filter { from: self.from.take(), to: self.to.take(), ..Filter::default() },
            )?,
        };
        if let Some(name) = &recording {
            folder.profile(name, true)?;
        }
        self.code.canonicalize()?;
        // Recordings are made there, and programs are launched there.
        std::env::set_current_dir(folder.path())?;
        let server = Server::bind(self.port.unwrap_or(0))?;
        let address = server.address(recording.as_deref());
        crate::read::files::write(None, |out| {
            std::io::Write::write_all(out, format!("{address}\n").as_bytes())
        })?;
        say("Open that address, and keep it to yourself: it can start programs. Ctrl-C ends the \
             server.");
        let redirect = if self.no_open { None } else { browser::open(&address) };
        let state = control::ControlState::default();
        server.run(&|call, body| {
            redirect.iter().for_each(browser::RedirectFile::remove);
            match call {
                "query" => serde_json::from_slice::<Query>(body)?.answer(&folder, &self.code),
                "control" => serde_json::from_slice::<control::ControlRequest>(body)?
                    .execute(&folder, &state),
                _ => bail!("there is no call {call}"),
            }
        });
        Ok(ExitCode::SUCCESS)
    }
}

/// This folder, and several recordings as one.
fn join(paths: &[PathBuf], mut range: Filter) -> Result<(Folder, Option<String>)> {
    let folder = Folder::new(Path::new("."))?.with_joined(inputs::lists(paths, &mut range)?);
    Ok((folder, Some(Folder::JOINED.into())))
}

/// The folder to serve, and the recording in it to begin with.
fn locate(given: &Path) -> Result<(Folder, Option<String>)> {
    let path = given.canonicalize().with_context(|| format!("cannot open {}", given.display()))?;
    let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), path.is_dir()) else {
        let is_history = history::list(&path).is_ok_and(|it| !it.is_empty());
        return Ok((Folder::new(&path)?, is_history.then(|| Folder::HISTORY.into())));
    };
    let name =
        name.to_str().context("an address cannot hold that file's name; rename it in UTF-8")?;
    Ok((Folder::new(folder)?, Some(name.into())))
}
