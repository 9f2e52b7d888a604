//! Lets the agent's tracer tell the follower of what it would find too late, or never.
//!
//! A process runs one session, so it has one follower at most. Without one, these do nothing.

use std::sync::{Arc, Mutex, Weak};

use perftap_sys::threads::lock;

use super::rounds::Shared;

static FOLLOWER: Mutex<Weak<Shared>> = Mutex::new(Weak::new());

pub(super) fn appoint(follower: &Arc<Shared>) {
    *lock(&FOLLOWER) = Arc::downgrade(follower);
}

fn follower() -> Option<Arc<Shared>> {
    lock(&FOLLOWER).upgrade()
}

/// Whether the targets are followed by looking at `/proc`, rather than by the kernel's reports.
pub fn is_wanted() -> bool {
    follower().is_some()
}

/// Looks at a process that waits for this. What it does afterwards is then in order with its fork,
/// its execs and its mappings. If it is a new orphan, it is taken for a child of one of its `kin`.
pub fn look_at(pid: u32, kin: &[u32]) {
    follower().inspect(|it| it.family().look_at(pid, kin));
}

/// Takes note of a thread, which may have ended already.
pub fn note_thread(pid: u32, tid: u32) {
    follower().inspect(|it| it.family().note_thread(pid, tid));
}
