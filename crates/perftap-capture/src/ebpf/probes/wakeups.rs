//! The program that samples the CPU time of wake-ups, and checks whether the timer samples short
//! runs between sleeps correctly.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::Result;
use perftap_sys::bpf::Program;

use super::hooks::unwind_cache;
use super::maps::{Loader, Maps};
use super::object::ExternValue;

pub(super) struct WakeupSampler {
    program: Program,
    link: Option<OwnedFd>,
}

impl WakeupSampler {
    /// Each sample stands for `period` nanoseconds.
    pub(super) fn new(period: u64, loader: &Loader, maps: &Maps) -> Result<Self> {
        let unwind_cache = unwind_cache()?;
        let externs = [
            ("weight", ExternValue::Number(period)),
            ("is_scheduler", ExternValue::Number(1)),
            ("unwind_cache", ExternValue::map(&unwind_cache)),
        ];
        let hook = loader.tracepoint("sched_switch")?;
        Ok(Self { program: loader.load(maps, "on_run_edge", hook, &externs)?, link: None })
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        self.link = on.then(|| self.program.attach()).transpose()?;
        Ok(())
    }
}
