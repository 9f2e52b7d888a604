//! The privileges that eBPF needs.

use rustix::thread::{CapabilitySet, capabilities};

/// Whether this process has the capabilities to load tracing programs.
pub fn is_allowed() -> bool {
    let has = |wanted| capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted));
    has(CapabilitySet::SYS_ADMIN) || has(CapabilitySet::BPF | CapabilitySet::PERFMON)
}
