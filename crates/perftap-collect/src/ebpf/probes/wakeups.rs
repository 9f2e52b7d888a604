//! The program that samples the CPU time of wake-ups, and checks the ticks of short runs between sleeps.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::Result;
use perftap_sys::bpf::Program;

use super::hooks::memos;
use super::maps::{Loader, Maps};
use super::object::Supply;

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
