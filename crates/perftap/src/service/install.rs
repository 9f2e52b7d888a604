//! Installs and removes the service's systemd unit, and the copy of perftap that it runs.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use perftap_service::server;

use super::unit::{NAME, PACKAGED_UNITS, UNIT, installed, reload, systemctl};
use super::{lifecycle, require_root};
use crate::terminal::say;

const TEXT: &str = include_str!("perftap.service");

const PACKAGED_PROGRAM: &str = "/usr/bin/perftap";

/// Root runs a copy, since whoever can write to this program's folder could otherwise become root.
const PROGRAM_COPY: &str = "/usr/local/sbin/perftap-service";

pub(super) fn install() -> Result<()> {
    require_root()?;
    ensure!(
        Command::new("systemctl").arg("--version").output().is_ok(),
        "this machine has no systemd; `perftap service start` runs the service without it"
    );
    let is_packaged = std::env::current_exe()? == Path::new(PACKAGED_PROGRAM)
        && PACKAGED_UNITS.iter().any(|path| Path::new(path).exists());
    if is_packaged {
        remove_own_files()?;
    } else {
        check_folder(Path::new(PROGRAM_COPY))?;
        replace_file(PROGRAM_COPY, File::open(perftap_proc::paths::OWN_EXE)?, 0o755)?;
        replace_file(UNIT, TEXT.replace(PACKAGED_PROGRAM, PROGRAM_COPY).as_bytes(), 0o644)?;
    }
    reload()?;
    systemctl("enable")?;
    say(format!("Installed {}, which starts at boot.", installed().unwrap_or(NAME)));
    if server::running().is_none() {
        say("To start it now: perftap service start");
        return Ok(());
    }
    lifecycle::stop().and_then(|()| lifecycle::start())
}

pub(super) fn uninstall() -> Result<()> {
    lifecycle::stop()?;
    let Some(unit) = installed() else {
        say("Its unit was not installed.");
        return Ok(());
    };
    systemctl("disable")?;
    remove_own_files()?;
    reload()?;
    say(if unit == UNIT {
        format!("Removed {unit}.")
    } else {
        format!("Disabled {unit}, which belongs to the package.")
    });
    Ok(())
}

fn check_folder(file: &Path) -> Result<()> {
    for folder in file.ancestors().skip(1) {
        ensure!(
            fs::metadata(folder).is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0),
            "{0} is missing, or others than root can write to it; run `install -d -o root -m 755 \
             {0}`",
            folder.display()
        );
    }
    Ok(())
}

/// Writes a file by renaming a new one over it, since a running executable cannot be written to.
fn replace_file(path: &str, mut contents: impl io::Read, mode: u32) -> Result<()> {
    let mut write = || {
        let mut new =
            tempfile::NamedTempFile::new_in(Path::new(path).parent().unwrap_or(Path::new("/")))?;
        io::copy(&mut contents, &mut new)?;
        new.as_file().set_permissions(Permissions::from_mode(mode))?;
        new.as_file().sync_all()?;
        new.persist(path).map_err(|it| it.error)
    };
    write().map(drop).with_context(|| format!("cannot write {path}"))
}

fn remove_own_files() -> Result<()> {
    let mut present = [UNIT, PROGRAM_COPY].into_iter().filter(|path| Path::new(path).exists());
    present
        .try_for_each(|path| fs::remove_file(path).with_context(|| format!("cannot remove {path}")))
}
