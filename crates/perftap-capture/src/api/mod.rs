//! The profiler's side of `perftap.h`: the calls that targets make. `docs/api.md` has the
//! handshake.

mod channel;
mod channels;
mod launch_socket;
mod target;

pub use channels::Channels;
pub use launch_socket::launch_environment;
use serde::{Deserialize, Serialize};

/// A call that a target made. Ids and times are as perftap sees them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// When, on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The calling process: one that was given to [`Channels::discover`].
    pub pid: u32,
    /// The calling thread.
    pub tid: u32,
    /// What it asked for.
    pub action: Action,
}

/// What a start, stop, suspend, resume or name call applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// The whole session.
    Global,
    /// The process with this pid, which need not be a target.
    Process(u32),
    /// The thread with this tid, which need not be a target's.
    Thread(u32),
}

/// What a call asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Sets the start/stop value to 1.
    Start(Scope),
    /// Sets the start/stop value to 0.
    Stop(Scope),
    /// Adds 1 to the suspend count.
    Suspend(Scope),
    /// Subtracts 1 from the suspend count.
    Resume(Scope),
    /// Marks a point in time. It is sent even while collection is paused.
    Mark {
        /// The marker id of the Visual Studio functions, which drop a mark while collection is
        /// paused.
        id: Option<i64>,
        /// Its text; may be empty.
        text: String,
        /// The timestamp that the program supplied. It can have any value.
        at: Option<u64>,
    },
    /// Opens a span.
    SpanBegin {
        /// An id that is unique among the open spans.
        span: u64,
        /// Its text.
        text: String,
    },
    /// Closes a span, whose beginning may not have been seen.
    SpanEnd {
        /// The id from its `SpanBegin`.
        span: u64,
    },
    /// Names a process or thread.
    Name(Scope, String),
}

/// Whether this is the path of a channel, as `/proc` shows it.
pub fn is_channel(path: &[u8]) -> bool {
    path == b"/memfd:perftap-api-1 (deleted)"
}
