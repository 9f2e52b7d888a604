//! Code that is interpreted, or generated at run time.

mod features;
mod frames;
mod heaps;
mod managed_heaps;
mod perf_maps;
pub mod programs;
mod servers;
mod split;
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
