//! Removes the files that runtimes have written only for perftap.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use perftap_sys::handle::path_of;
use perftap_sys::threads::lock;
use rustix::fs::{AtFlags, FileType, unlinkat};

use super::{Kind, ProcessFs};

/// Removes a process's files once it has exited, and all remaining files when the last clone is
/// dropped.
///
/// A running process keeps its map until then, since it may be attached again.
#[derive(Clone, Default)]
pub struct TempFiles(Arc<Mutex<Vec<TempFileGuard>>>);

struct TempFileGuard {
    process_fs: ProcessFs,
    kind: Kind,
}

impl TempFiles {
    pub(super) fn add(&self, process_fs: &ProcessFs, kind: Kind) {
        lock(&self.0).push(TempFileGuard { process_fs: process_fs.clone(), kind });
    }

    /// Removes the files of the processes that have exited, unless they are still to be read.
    pub fn sweep(&self, is_needed: impl Fn(u32) -> bool) {
        lock(&self.0).retain(|it| is_needed(it.process_fs.pid) || it.process_fs.is_alive());
    }
}

impl Drop for TempFileGuard {
    fn drop(&mut self) {
        let process_fs = &self.process_fs;
        remove(process_fs, &process_fs.tmp_path("perf-", ".map"), FileType::RegularFile);
        match self.kind {
            Kind::Node => remove_isolate_logs(process_fs),
            // A killed JVM leaves its attach socket behind.
            Kind::Jvm if !process_fs.is_alive() => {
                remove(process_fs, &process_fs.tmp_path(".java_pid", ""), FileType::Socket);
            }
            _ => {}
        }
    }
}

fn remove(process_fs: &ProcessFs, path: &Path, wanted: FileType) -> Option<()> {
    process_fs.own_file(path, wanted).ok()?;
    unlinkat(process_fs.tmp_dir().ok()?, path.file_name()?, AtFlags::empty()).ok()
}

/// With any of its options for perf, V8 also logs to the current directory, and no variable turns
/// that off.
pub(super) fn remove_isolate_logs(process_fs: &ProcessFs) {
    let suffix = format!("-{}-v8.log", process_fs.inner_pid);
    let is_log = |name: &str| name.starts_with("isolate-0x") && name.ends_with(&suffix);
    let folders = process_fs.folders.iter().filter_map(|folder| fs::read_dir(path_of(folder)).ok());
    for entry in folders.flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_log)
            && entry.metadata().is_ok_and(|it| it.is_file() && it.uid() == process_fs.uid)
        {
            // The directory may be one that we cannot write to.
            fs::remove_file(entry.path()).ok();
        }
    }
}
