//! Opens the user's browser without showing the token in anyone's process list.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::Result;
use tempfile::TempPath;

use crate::terminal::say;

/// A private HTML file that redirects the browser to the address.
pub struct RedirectFile(Mutex<Option<TempPath>>);

impl RedirectFile {
    /// Removes the file, once the page has loaded.
    pub fn remove(&self) {
        self.0.lock().map(|mut path| path.take()).ok();
    }
}

/// Starts `$BROWSER`, or the desktop's browser. Under sudo that would be root's, so none is
/// started.
pub fn open(address: &str) -> Option<RedirectFile> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let has_desktop = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some();
    let is_sudo = rustix::process::geteuid().is_root() && variable("SUDO_UID").is_some();
    let browser = variable("BROWSER").or((has_desktop && !is_sudo).then(|| "xdg-open".into()))?;
    start(&browser, address)
        .inspect_err(|error| say(format!("Could not start {browser}: {error}.")))
        .ok()
}

fn start(browser: &str, address: &str) -> Result<RedirectFile> {
    let mut file = tempfile::Builder::new().prefix("perftap-").suffix(".html").tempfile()?;
    let address = address.replace('&', "&amp;");
    write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={address}">"#)?;
    let mut command = Command::new(browser);
    command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In its own process group, so that Ctrl-C does not close the browser.
    let mut child = std::os::unix::process::CommandExt::process_group(&mut command, 0).spawn()?;
    std::thread::spawn(move || child.wait());
    Ok(RedirectFile(Mutex::new(Some(file.into_temp_path()))))
}
