//! What this machine and this user can count.

use std::hint::black_box;
use std::path::Path;
use std::{fs, io};

use anyhow::{Result, anyhow, ensure};
use perftap_proc as proc;
use perftap_sys::perf::{Attr, Event, abi};
use rustix::io::Errno;

use super::pmu::Pmu;
use super::{Source, Trigger};
use crate::denial::{self, EventScope};

pub struct Machine {
    pub pmus: Vec<Pmu>,
    pub nominal_hz: u64,
    pub max_sample_rate: u64,
}

impl Machine {
    pub fn this() -> Self {
        Self {
            pmus: Pmu::core_pmus(Path::new("/sys/bus/event_source/devices")),
            nominal_hz: clock_rate().filter(|&hz| hz > 0).unwrap_or(2_000_000_000),
            max_sample_rate: proc::sysctl("kernel/perf_event_max_sample_rate").unwrap_or(100_000),
        }
    }

    /// Opens a source for sampling on this thread, and tells whether the kernel may be included.
    pub fn probe(&self, source: &Source, trigger: Trigger, needs_kernel: bool) -> Result<bool> {
        let (event, kernel) = match open(source, true) {
            Err(_) if !needs_kernel => (open(source, false), false),
            event => (event, true),
        };
        let event = event.map_err(|error| anyhow!(self.explain(&error, source, needs_kernel)))?;
        if trigger == Trigger::Cycles {
            // Some hypervisors expose a counter that never advances.
            black_box((0..10_000).map(black_box).sum::<u64>());
            let [count, time_running, ..] = event.read()?;
            ensure!(count > 0 || time_running == 0, "the cycle counter opens but does not count");
        }
        Ok(kernel)
    }

    fn explain(&self, error: &io::Error, source: &Source, needs_kernel: bool) -> String {
        match Errno::from_io_error(error).filter(|_| source.is_hardware()) {
            Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP) if self.pmus.is_empty() => {
                "this machine has no hardware counters (a virtual machine needs a virtual PMU)"
                    .into()
            }
            Some(Errno::NOENT | Errno::NODEV) => "this processor has no such counter".into(),
            Some(Errno::OPNOTSUPP | Errno::INVAL) => "this processor cannot sample on it".into(),
            _ if needs_kernel => denial::explain(error, EventScope::KernelEvent),
            _ => denial::explain(error, EventScope::Sampling),
        }
    }
}

fn open(source: &Source, kernel: bool) -> io::Result<Event> {
    let mut attr = Attr { type_: source.kind, config: source.config[0], ..Attr::default() };
    attr.config1 = source.config[1];
    attr.config2 = source.config[2];
    attr.sample_period = 1 << 30;
    attr.read_format = abi::PERF_FORMAT_TOTAL_TIME_RUNNING.into();
    attr.set_exclude_kernel((!kernel).into());
    attr.set_exclude_hv((!kernel).into());
    Event::open(&attr, 0, -1)
}

fn clock_rate() -> Option<u64> {
    let kilohertz = |file| {
        let path = format!("/sys/devices/system/cpu/cpu0/cpufreq/{file}");
        fs::read_to_string(path).ok()?.trim().parse::<u64>().ok()?.checked_mul(1000)
    };
    kilohertz("base_frequency")
        .or_else(|| kilohertz("cpuinfo_max_freq"))
        .or_else(proc::cpu_clock_rate)
}
