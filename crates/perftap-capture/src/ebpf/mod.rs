//! The eBPF collector: per-CPU perf events, and eBPF programs that output only the records of the
//! session's targets. The programs' sources are in `programs`.
//!
//! Only [`Probes`] needs privilege. The [`Sampler`] reads its records through a [`ProbeControl`],
//! so the two can be in different processes.

mod awaited;
mod control;
mod probes;
mod record_filter;
mod records;
mod resources;
mod sampler;
mod scheduler;
mod syscalls;
mod tables;
mod targets;
mod translator;

pub use control::{Counts, Hooks, PollStats, ProbeCommand, ProbeConfig, ProbeControl};
pub use probes::{Probes, programs};
pub use record_filter::RecordFilter;
use rustix::thread::{CapabilitySet, capabilities};
pub use sampler::Sampler;

const MAX_PROCESSES: usize = 32_768;

/// Whether this process has the capabilities to load tracing programs.
pub fn is_allowed() -> bool {
    let has = |wanted| capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted));
    has(CapabilitySet::SYS_ADMIN) || has(CapabilitySet::BPF | CapabilitySet::PERFMON)
}
