//! The control socket: one request and one reply per connection, each a line of JSON.
//!
//! Sockets have abstract names, so nothing is left behind by a session that dies, and no folder
//! that a logout removes is needed. Such names have no permissions: both ends check the other's
//! credentials.

mod address;
mod client;
mod protocol;
mod server;

pub use client::Peer;
pub use protocol::*;
pub(crate) use server::{Caller, SESSION_ID, Server};

pub use crate::enable_state::Level;
