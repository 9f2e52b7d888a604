//! The kernel's descriptions of its tracepoints.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use perftap_proc::fuzzy_match::suggestion;
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::pmu::file_names;

pub struct Tracefs {
    events: PathBuf,
    /// A detached mount, which is unmounted when this descriptor is closed.
    _private_mount: Option<OwnedFd>,
}

impl Tracefs {
    pub fn open() -> Result<Self> {
        let usual = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];
        if let Some(events) = usual.iter().find(|path| fs::read_dir(path).is_ok()) {
            return Ok(Self { events: events.into(), _private_mount: None });
        }
        match mount_privately() {
            Ok(mount) => {
                let events = perftap_sys::handle::path_of(&mount).join("events");
                Ok(Self { events, _private_mount: Some(mount) })
            }
            Err(Errno::NODEV) => bail!("this kernel has no tracepoints (CONFIG_EVENT_TRACING)"),
            Err(_) if !rustix::process::geteuid().is_root() => {
                bail!("tracepoints need root; run the same command with `sudo`")
            }
            Err(error) => bail!(
                "tracefs is not mounted, and mounting it failed: {error}; run `mount -t tracefs \
                 tracefs /sys/kernel/tracing`, or give the container that folder"
            ),
        }
    }

    /// The tracepoints that match `subsystem:event`, in any case and with `*` and `?`.
    pub fn matching(&self, pattern: &str) -> Vec<String> {
        let (subsystem, event) = pattern.split_once(':').unwrap_or(("*", pattern));
        let within = |folder: &Path, pattern: &str| {
            let mut names = file_names(folder);
            names.retain(|name| matches(pattern.as_bytes(), name.as_bytes()));
            names
        };
        let mut found = Vec::new();
        for subsystem in within(&self.events, subsystem) {
            let folder = self.events.join(&subsystem);
            let events = within(&folder, event).into_iter();
            let real = events.filter(|event| folder.join(event).join("id").exists());
            found.extend(real.map(|event| format!("{subsystem}:{event}")));
        }
        found
    }

    /// The kernel's exact name for the one tracepoint that `name` matches.
    pub fn canonical_name(&self, name: &str) -> Result<String> {
        match &self.matching(name)[..] {
            [] => {
                bail!("this kernel has no such tracepoint{}", suggestion(name, self.matching("*")))
            }
            [one] => Ok(one.clone()),
            many => bail!("it matches {} tracepoints; name one, such as {}", many.len(), many[0]),
        }
    }

    pub fn id(&self, name: &str) -> Result<u64> {
        Ok(self.read(name, "id")?.trim().parse()?)
    }

    pub fn read(&self, name: &str, file: &str) -> Result<String> {
        fs::read_to_string(self.events.join(name.replacen(':', "/", 1)).join(file))
            .with_context(|| format!("cannot read the {file} of {name}; try with `sudo`"))
    }
}

fn mount_privately() -> rustix::io::Result<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    // Whether the pattern so far matches the name's first 0, 1, 2... bytes.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for symbol in pattern {
        if *symbol == b'*' {
            (0..name.len()).for_each(|at| reached[at + 1] |= reached[at]);
            continue;
        }
        for (at, byte) in name.iter().enumerate().rev() {
            reached[at + 1] = reached[at] && (*symbol == b'?' || symbol.eq_ignore_ascii_case(byte));
        }
        reached[0] = false;
    }
    reached[name.len()]
}
