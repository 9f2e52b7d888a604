//! The root helper that runs the eBPF collector for other users, under an administrator's policy.
//!
//! `docs/security.md` states the model. The [`server`] forks a process for each connection, and
//! each connection has one purpose. A session reaches it through [`client`].

pub mod client;
pub mod policy;
pub mod protocol;
pub mod server;
mod wire;

/// Only root can write here.
const FOLDER: &str = "/run/perftap";
const SOCKET: &str = "/run/perftap/socket";
const PID_FILE: &str = "/run/perftap/pid";
