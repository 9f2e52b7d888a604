//! The files that runtimes have written only for perftap's sake.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use perftap_sys::handle::path_of;
use perftap_sys::threads::lock;
use rustix::fs::{AtFlags, FileType, unlinkat};

use super::{Habitat, Kind};

/// Removes a process's files once it has exited, and those of the others when the last clone is dropped.
///
/// A process that runs on keeps its map until then, since it may be attached again.
#[derive(Clone, Default)]
pub struct Litter(Arc<Mutex<Vec<Leavings>>>);

struct Leavings {
    habitat: Habitat,
    kind: Kind,
}

impl Litter {
    pub(super) fn add(&self, habitat: &Habitat, kind: Kind) {
        lock(&self.0).push(Leavings { habitat: habitat.clone(), kind });
    }

    /// Removes the files of the processes that have exited, unless they are still to be read.
    pub fn sweep(&self, is_needed: impl Fn(u32) -> bool) {
        lock(&self.0).retain(|it| is_needed(it.habitat.pid) || it.habitat.is_alive());
    }
}

impl Drop for Leavings {
    fn drop(&mut self) {
        let habitat = &self.habitat;
        remove(habitat, &habitat.temporary("perf-", ".map"), FileType::RegularFile);
        match self.kind {
            Kind::Node => remove_isolate_logs(habitat),
            // One that was killed has not removed it.
            Kind::Jvm if !habitat.is_alive() => {
                remove(habitat, &habitat.temporary(".java_pid", ""), FileType::Socket);
            }
            _ => {}
        }
    }
}

fn remove(habitat: &Habitat, path: &Path, wanted: FileType) -> Option<()> {
    habitat.own_file(path, wanted).ok()?;
    unlinkat(habitat.temporary_folder().ok()?, path.file_name()?, AtFlags::empty()).ok()
}

/// With any of its options for perf, V8 also logs to the current folder, and no variable turns that off.
pub(super) fn remove_isolate_logs(habitat: &Habitat) {
    let suffix = format!("-{}-v8.log", habitat.inner_pid);
    let is_log = |name: &str| name.starts_with("isolate-0x") && name.ends_with(&suffix);
    let folders = habitat.folders.iter().filter_map(|folder| fs::read_dir(path_of(folder)).ok());
    for entry in folders.flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_log)
            && entry.metadata().is_ok_and(|it| it.is_file() && it.uid() == habitat.uid)
        {
            // The folder may be one that we cannot write to.
            fs::remove_file(entry.path()).ok();
        }
    }
}
