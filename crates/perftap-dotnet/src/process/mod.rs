//! Talks to a process's runtime.

mod ipc;
mod link;
mod scout;
mod socket;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use ipc::{Subject, relay};
pub use link::Link;
pub use scout::Scout;

/// A panic elsewhere must not keep us from ending a session.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
