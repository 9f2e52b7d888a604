//! Starts a recording for the browser interface, as a separate `perftap record` process: a
//! multithreaded program cannot fork the way a launch needs, and the recording must outlive the
//! server.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use perftap_session::Output;
use perftap_session::control::{Peer, Request};
use perftap_view::Folder;
use rustix::fs::{OFlags, fcntl_setfl};

use super::launches::{self, LaunchedPrograms};
use crate::record::SettingsFile;

/// Records in the folder, under a name made from `title`, and returns that once the recording has
/// begun. The output of a launched program goes to a file of the same name that ends in `.log`.
pub fn start(
    folder: &Folder,
    title: &str,
    settings: &SettingsFile,
    launches: &LaunchedPrograms,
) -> Result<String> {
    static STARTED: AtomicU32 = AtomicU32::new(1);
    let session =
        format!("view-{}-{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
    let path = Output::with_new_name(title)?.path().to_owned();
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let recording = folder.file(&name)?;

    // A file, since a pipe would break the program when the server ends.
    let log_path = recording.with_extension("log");
    let log = perftap_session::create_new(&log_path)
        .with_context(|| format!("cannot write {}", log_path.display()))?;
    fcntl_setfl(&log, OFlags::APPEND)?;
    let recorder = run(&session, &recording, settings, &log);
    if !(settings.has_command() && matches!(recorder, Ok(Some(_)))) {
        fs::remove_file(&log_path).ok();
    }
    let Some(recorder) = recorder? else {
        bail!("{}", launches::end_of(&log)?.trim_start_matches("perftap: "));
    };
    launches.add(&name, recorder, settings.has_command().then_some(log));
    Ok(name)
}

/// Starts the recorder, and returns it if it began recording.
fn run(
    session: &str,
    recording: &Path,
    settings: &SettingsFile,
    log: &File,
) -> Result<Option<Child>> {
    let mut child = Command::new(std::env::current_exe()?)
        .args([
            "record",
            "--no-summary",
            "--config",
            "/dev/stdin",
            "--session",
            session,
            "--output",
        ])
        .arg(recording)
        .stdin(Stdio::piped())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .spawn()
        .context("cannot start perftap; if it was replaced, run `perftap view` again")?;
    let text = toml::to_string(settings)?;
    // If it has already exited, its log says why.
    child.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
    let answers = || Peer::find(Some(session)).and_then(|it| it.send(&Request::Hello)).is_ok();
    // A short session may end between two polls while its program keeps running, but it leaves a
    // non-empty file.
    let has_written = || recording.metadata().is_ok_and(|it| it.len() > 0);
    let has_ended = || has_written() && perftap_session::refuse_if_live(recording).is_ok();
    while child.try_wait()?.is_none() {
        if answers() || has_ended() {
            return Ok(Some(child));
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(recording.exists().then_some(child))
}
