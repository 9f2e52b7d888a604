//! Lets the agent's tracer tell the `/proc` poller about processes and threads that polling would
//! find too late, or never.
//!
//! A process runs one session, so it has at most one poller. Without one, these functions do
//! nothing.

use std::sync::{Arc, Mutex, Weak};

use perftap_sys::threads::lock;

use super::rounds::Shared;

static FOLLOWER: Mutex<Weak<Shared>> = Mutex::new(Weak::new());

pub(super) fn register(follower: &Arc<Shared>) {
    *lock(&FOLLOWER) = Arc::downgrade(follower);
}

fn follower() -> Option<Arc<Shared>> {
    lock(&FOLLOWER).upgrade()
}

/// Whether the targets are tracked by polling `/proc`, rather than by kernel events.
pub fn is_active() -> bool {
    follower().is_some()
}

/// Scans a process that is blocked until this returns, so that its later events are ordered after
/// its fork, execs and mappings. A new orphan is treated as a child of one of its `relatives`.
pub fn scan_process(pid: u32, relatives: &[u32]) {
    follower().inspect(|it| it.tree().scan_process(pid, relatives));
}

/// Registers a thread, which may have exited already.
pub fn note_thread(pid: u32, tid: u32) {
    follower().inspect(|it| it.tree().note_thread(pid, tid));
}
