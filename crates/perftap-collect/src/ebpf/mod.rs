//! The eBPF tier: events on each CPU, and programs in the kernel that pass on only what concerns
//! the session's targets. The programs' sources are in `programs`.
//!
//! Only [`Probes`] needs privilege. The [`Sampler`] makes sense of its records through a [`Port`], so
//! the two can be in different processes.

mod awaited;
mod calls;
mod feed;
mod port;
mod probes;
mod records;
mod resources;
mod sampler;
mod scheduler;
mod screen;
mod tables;
mod targets;

pub use port::{Counts, Hooks, Order, Port, Tally, Wish};
pub use probes::{Probes, programs};
use rustix::thread::{CapabilitySet, capabilities};
pub use sampler::Sampler;
pub use screen::Screen;

const MOST_PROCESSES: usize = 32_768;

/// Whether this process has the capabilities to load tracing programs.
pub fn is_allowed() -> bool {
    let has = |wanted| capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted));
    has(CapabilitySet::SYS_ADMIN) || has(CapabilitySet::BPF | CapabilitySet::PERFMON)
}
