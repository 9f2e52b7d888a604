//! Code that is generated at run time.

mod managed;
mod toy;

use std::path::PathBuf;

/// A process's perf map, which is removed when this is dropped.
struct Map(PathBuf);

impl Map {
    fn of(pid: u64) -> Self {
        Self(format!("/tmp/perf-{pid}.map").into())
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}
