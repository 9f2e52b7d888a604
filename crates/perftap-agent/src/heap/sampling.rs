//! How many of a process's allocations are recorded.

use perftap_collect::proc;
use rustc_hash::FxHashSet;

/// For a process that was already running, and may be in production.
const DEFAULT_INTERVAL: u32 = 512 << 10;

/// The most bytes that can lie between samples, on average.
pub const MAX_INTERVAL: u32 = 1 << 30;

#[derive(Default)]
pub(crate) struct Sampling {
    /// What the user has asked for.
    pub interval: Option<u32>,
    /// The processes that we have launched, and their descendants.
    pub launched: FxHashSet<u32>,
}

impl Sampling {
    pub fn fork(&mut self, parent: u32, child: u32) {
        match self.launched.contains(&parent) {
            true => self.launched.insert(child),
            false => self.launched.remove(&child),
        };
    }

    fn is_launched(&self, pid: u32) -> bool {
        // Its fork may be so new that we have not been told of it.
        let parent = |&pid: &u32| Some(proc::stat(pid)?.parent);
        std::iter::successors(Some(pid), parent).take(64).any(|it| self.launched.contains(&it))
    }

    /// The mean number of bytes between a process's samples; 1 for all.
    pub fn interval_of(&self, pid: u32) -> u32 {
        self.interval.unwrap_or_else(|| if self.is_launched(pid) { 1 } else { DEFAULT_INTERVAL })
    }
}
