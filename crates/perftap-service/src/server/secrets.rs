//! Opens what a client needs of a target and cannot open itself. The target's own user opens each
//! file, and only one that holds the target's code or tells of that.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use perftap_collect::ebpf::Screen;
use perftap_collect::proc;
use perftap_collect::runtimes::Habitat;
use perftap_collect::secrets::Secret;
use perftap_sys::handle;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::guest::Guest;
use super::owner::Target;
use crate::policy::Level;

/// A session, a rundown, and a request to stop each; and as many that are still closing.
const MOST_STREAMS: usize = 8;

/// The connections to runtimes that have been lent, each with its pid. Dropping this cuts them.
#[derive(Default)]
pub(super) struct Secrets(Vec<(u32, OwnedFd)>);

impl Secrets {
    pub(super) fn open(
        &mut self,
        guest: &mut Guest,
        level: Level,
        screen: &Screen,
        secret: Secret,
    ) -> Result<OwnedFd> {
        let Secret::Diagnostics { pid, .. } = secret else {
            return open(guest, level, screen, secret);
        };
        self.0.retain(|(_, stream)| {
            poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(0)
        });
        ensure!(
            self.0.iter().filter(|it| it.0 == pid).count() < MOST_STREAMS,
            "its runtime has too many sessions"
        );
        let stream = open(guest, level, screen, secret)?;
        self.0.push((pid, stream.try_clone()?));
        Ok(stream)
    }
}

impl Drop for Secrets {
    fn drop(&mut self) {
        for (_, stream) in &self.0 {
            shutdown(stream, Shutdown::Both).ok();
        }
    }
}

fn open(guest: &mut Guest, level: Level, screen: &Screen, secret: Secret) -> Result<OwnedFd> {
    let (tid, work): (u32, Box<Opener>) = match secret {
        Secret::KernelSymbols => {
            guest.require(Level::Full, "the kernel's addresses")?;
            return Ok(File::open("/proc/kallsyms")?.into());
        }
        Secret::Maps(tid) => (tid, Box::new(maps)),
        Secret::Code { tid, address } => (tid, Box::new(move |target| code(target, address))),
        Secret::Diagnostics { pid, message } => {
            let relay =
                move |_: &Target| perftap_dotnet::relay(pid, &message, level == Level::Full);
            (pid, Box::new(move |target| Ok(relay(target)?.into())))
        }
        Secret::Names { pid, path } => (pid, Box::new(move |target| names(target, path.as_ref()))),
    };
    let pid = proc::process_of(tid);
    let pid = pid.filter(|&pid| screen.admits(pid)).context("it is not attached")?;
    guest.reach(pid, level, |target, owner| match owner {
        0 => Ok(work(target)?),
        _ => target.as_owner(|| work(target)),
    })
}

type Opener = dyn Fn(&Target) -> io::Result<OwnedFd> + Sync;

fn maps(target: &Target) -> io::Result<OwnedFd> {
    Ok(File::open(format!("/proc/{}/maps", target.thread))?.into())
}

fn names(target: &Target, path: &Path) -> io::Result<OwnedFd> {
    Ok(Habitat::of(target.pid).ok_or(io::ErrorKind::NotFound)?.open_names(path)?.into())
}

/// The file of an executable mapping. The files that a process maps as data are not handed out.
fn code(target: &Target, address: u64) -> io::Result<OwnedFd> {
    let holds_it = |it: &proc::MapsEntry| it.executable && (it.start..it.end).contains(&address);
    let entry = proc::maps(target.pid).into_iter().find(holds_it).ok_or(io::ErrorKind::NotFound)?;
    // This capability lets the link be followed. The file's own permissions still hold.
    let mut sets = capabilities(None)?;
    sets.effective |= sets.permitted & CapabilitySet::CHECKPOINT_RESTORE;
    set_capabilities(None, sets)?;
    let link = format!("/proc/{}/map_files/{:x}-{:x}", target.thread, entry.start, entry.end);
    let handle = handle::open(link)?;
    let reopened = handle::path_of(&handle);
    match fs::metadata(&reopened)?.is_file() {
        true => Ok(File::open(reopened)?.into()),
        false => Err(io::ErrorKind::InvalidInput.into()),
    }
}
