//! Reads the events of a running .NET process through its diagnostics socket.
//!
//! An [`EventPipeClient`] keeps an EventPipe session open in one process. A [`Decoder`] turns the
//! session's bytes into [`RuntimeEvent`]s: method addresses, sampled allocations and garbage
//! collections.

mod arch;
mod event;
mod process;
mod stream;

pub use arch::{OsrFrameFixup, PLACEHOLDER_ADDRESSES};
pub use event::{Allocation, Method, RuntimeEvent};
pub use process::{EventPipeClient, EventSet, Relay, SocketWatcher, send};
pub use stream::{DecodeError, Decoder, decode};
