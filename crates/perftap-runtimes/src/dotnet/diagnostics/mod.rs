//! Talks to a process's runtime.

mod client;
mod ipc;
mod relay;
mod socket;
mod socket_watcher;

pub use client::EventPipeClient;
pub use ipc::{EventSet, send};
pub use relay::Relay;
pub use socket_watcher::SocketWatcher;
