//! Removes the files that runtimes have written only for perftap.

use std::sync::{Arc, Mutex};

use perftap_sys::threads::lock;
use rustix::fs::FileType;

use super::process_fs::ProcessFs;

/// Removes a process's files once it has exited, and all remaining files when the last clone is
/// dropped.
///
/// A running process keeps its map until then, since it may be attached again.
#[derive(Clone, Default)]
pub struct TempFiles(Arc<Mutex<Vec<TempFileGuard>>>);

struct TempFileGuard {
    process_fs: ProcessFs,
    /// Removes the runtime's files other than its perf map.
    remove_others: fn(&ProcessFs),
}

impl TempFiles {
    pub(super) fn add(&self, process_fs: &ProcessFs, remove_others: fn(&ProcessFs)) {
        lock(&self.0).push(TempFileGuard { process_fs: process_fs.clone(), remove_others });
    }

    /// Removes the files of the processes that have exited, unless they are still to be read.
    pub fn sweep(&self, is_needed: impl Fn(u32) -> bool) {
        lock(&self.0).retain(|it| is_needed(it.process_fs.pid) || it.process_fs.is_alive());
    }
}

impl Drop for TempFileGuard {
    fn drop(&mut self) {
        self.process_fs.remove_from_tmp("perf-", ".map", FileType::RegularFile);
        (self.remove_others)(&self.process_fs);
    }
}
