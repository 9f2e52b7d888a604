//! Talks to a process's runtime.

mod ipc;
mod link;
mod scout;
mod socket;

pub use ipc::{Subject, relay};
pub use link::Link;
pub use scout::Scout;
