//! Talks to a process's runtime.

mod ipc;
mod link;
mod relay;
mod scout;
mod socket;

pub use ipc::{Subject, send};
pub use link::Link;
pub use relay::Relay;
pub use scout::Scout;
