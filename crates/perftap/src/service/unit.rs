//! The service's systemd unit.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::require_root;

pub(super) const NAME: &str = "perftap.service";

pub(super) const UNIT: &str = "/etc/systemd/system/perftap.service";
pub(super) const PACKAGED_UNITS: [&str; 2] =
    ["/usr/lib/systemd/system/perftap.service", "/lib/systemd/system/perftap.service"];

/// The unit's file.
pub(super) fn installed() -> Option<&'static str> {
    [UNIT].into_iter().chain(PACKAGED_UNITS).find(|path| Path::new(path).exists())
}

/// Whether the machine was booted with systemd, and the unit is installed.
pub(super) fn is_managed() -> bool {
    is_booted() && installed().is_some()
}

fn is_booted() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Sets whether the service starts at boot.
pub fn set_autostart(on: bool) -> Result<()> {
    require_root()?;
    ensure!(
        installed().is_some(),
        "the service is not installed; run `perftap service install` first"
    );
    systemctl(if on { "enable" } else { "disable" })
}

pub(super) fn systemctl(verb: &str) -> Result<()> {
    run(&[verb, NAME])
}

pub(super) fn reload() -> Result<()> {
    if is_booted() { run(&["daemon-reload"]) } else { Ok(()) }
}

fn run(arguments: &[&str]) -> Result<()> {
    let status = Command::new("systemctl")
        .arg("--quiet")
        .args(arguments)
        .status()
        .context("cannot run systemctl")?;
    ensure!(
        status.success(),
        "`systemctl {}` has failed; see `journalctl -u perftap`",
        arguments.join(" ")
    );
    Ok(())
}
