//! The cgroups that a process is in.

use std::fs;
use std::path::{Path, PathBuf};

use super::group::Hierarchy;
use crate::read::read_lossy;

/// The text of a thread's `cgroup` file, which names its cgroup in each hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership(String);

impl Membership {
    /// `None` if it cannot be read.
    pub fn of(tid: u32) -> Option<Self> {
        read_lossy(format!("/proc/{tid}/cgroup")).ok().map(Self)
    }
}

/// A cgroup of either version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cgroup {
    pub folder: PathBuf,
    /// Its path, as `/proc/PID/cgroup` shows it.
    pub path: String,
}

impl Cgroup {
    /// A thread's cgroups that may have this controller, and their ancestors.
    pub fn above(Membership(cgroups): &Membership, controller: &str) -> Vec<Self> {
        let mut found = Vec::new();
        for hierarchy in Hierarchy::mounted().iter().filter(|it| it.has("") || it.has(controller)) {
            let own = cgroups.lines().find_map(|line| hierarchy.folder_of(Path::new(line)));
            found.extend(own.iter().flat_map(|own| own.ancestors()).map_while(|folder| {
                let path = hierarchy.root.join(folder.strip_prefix(&hierarchy.mount_point).ok()?);
                let path = path.components().collect::<PathBuf>().to_string_lossy().into_owned();
                Some(Self { folder: folder.into(), path })
            }));
        }
        found
    }

    pub fn of(tid: u32, controller: &str) -> Vec<Self> {
        Membership::of(tid).map(|it| Self::above(&it, controller)).unwrap_or_default()
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(name)).ok()
    }
}

/// The path of a cgroup that has frozen a thread, or is freezing it.
pub fn frozen_cgroup(tid: u32) -> Option<String> {
    let is_frozen = |it: &Cgroup| {
        it.read("cgroup.freeze").is_some_and(|text| text.trim() == "1")
            || it.read("freezer.state").is_some_and(|text| text.trim() != "THAWED")
    };
    Cgroup::of(tid, "freezer").into_iter().rfind(is_frozen).map(|it| it.path)
}
