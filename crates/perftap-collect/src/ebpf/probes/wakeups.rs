//! The program that samples the CPU time of wake-ups, and counts short runs between sleeps.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::Result;
use perftap_sys::bpf::Program;

use super::hooks::memos;
use super::maps::{Loader, Maps, Shared};
use super::object::Supply;

/// A periodic timer can be wrong by one sample for each short run.
const MAX_SHORT_RUNS: u32 = 24;

pub(super) struct WakeupSampler {
    program: Program,
    link: Option<OwnedFd>,
}

impl WakeupSampler {
    /// Each sample stands for `period` nanoseconds.
    pub(super) fn new(period: u64, loader: &Loader, maps: &Maps) -> Result<Self> {
        let memos = memos()?;
        let supplies = [
            ("weight", Supply::Number(period)),
            ("max_short_runs", Supply::Number(MAX_SHORT_RUNS.into())),
            ("is_scheduler", Supply::Number(1)),
            ("memos", Supply::map(&memos)),
        ];
        let hook = loader.tracepoint("sched_switch")?;
        Ok(Self { program: loader.load(maps, "on_run_edge", hook, &supplies)?, link: None })
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        self.link = on.then(|| self.program.attach()).transpose()?;
        Ok(())
    }
}

/// Whether the targets have been seen to run in short bursts between sleeps.
pub(super) fn has_seen_bursts(maps: &Maps) -> bool {
    maps.get(Shared::ShortRuns) >= MAX_SHORT_RUNS
}
