//! The eBPF tier: events on each CPU, and programs in the kernel that pass on only what concerns
//! the session's targets. The programs' sources are in `programs`.

mod awaited;
mod btf;
mod calls;
mod feed;
mod inbox;
mod kernel;
mod object;
mod records;
mod resources;
mod sampler;
mod scheduler;
mod tables;
mod targets;
mod trigger;

use rustix::thread::{CapabilitySet, capabilities};
pub use sampler::Sampler;

/// Whether this process has the capabilities to load tracing programs.
pub fn is_allowed() -> bool {
    let has = |wanted| capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted));
    has(CapabilitySet::SYS_ADMIN) || has(CapabilitySet::BPF | CapabilitySet::PERFMON)
}
