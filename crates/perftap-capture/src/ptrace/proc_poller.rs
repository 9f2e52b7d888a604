//! Lets the agent's tracer tell the `/proc` poller about processes and threads that polling would
//! find too late, or never.

use std::sync::{Arc, Mutex, Weak};

use perftap_sys::threads::lock;

use super::rounds::Shared;

/// A handle to the last [`Sampler::follower`](super::Sampler::follower) that was started with it or
/// with a clone. So a tracer keeps its handle when the session reopens its collector. While there
/// is no such follower, the methods do nothing.
#[derive(Clone, Default)]
pub struct ProcPoller(Arc<Mutex<Weak<Shared>>>);

impl ProcPoller {
    pub(super) fn connect(&self, follower: &Arc<Shared>) {
        *lock(&self.0) = Arc::downgrade(follower);
    }

    fn follower(&self) -> Option<Arc<Shared>> {
        lock(&self.0).upgrade()
    }

    /// Whether the targets are tracked by polling `/proc`, rather than by kernel events.
    pub fn is_active(&self) -> bool {
        self.follower().is_some()
    }

    /// Scans a process that is blocked until this returns, so that its later events are ordered
    /// after its fork, execs and mappings. A new orphan is treated as a child of one of its
    /// `relatives`.
    pub fn scan_process(&self, pid: u32, relatives: &[u32]) {
        self.follower().inspect(|it| it.tree().scan_process(pid, relatives));
    }

    /// Registers a thread, which may have exited already.
    pub fn note_thread(&self, pid: u32, tid: u32) {
        self.follower().inspect(|it| it.tree().note_thread(pid, tid));
    }
}
