//! The profiler's side of `perftap.h`: the calls that targets make. `docs/api.md` has the handshake.

mod channel;
mod channels;
mod inbox;
mod target;

pub use channels::Channels;
pub use inbox::launch_environment;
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

/// Whom a switch or a name is for.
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
    /// Sets it to 0.
    Stop(Scope),
    /// Adds 1 to the suspend count.
    Suspend(Scope),
    /// Takes 1 off it.
    Resume(Scope),
    /// Names a moment. It is sent even while collection is off.
    Mark {
        /// The marker of the Visual Studio functions, which drop a mark while collection is off.
        id: Option<i64>,
        /// Its text; may be empty.
        text: String,
        /// The time that the program gave it, which may lie anywhere.
        at: Option<u64>,
    },
    /// Opens a span.
    SpanBegin {
        /// Tells it from the other open spans.
        span: u64,
        /// Its text.
        text: String,
    },
    /// Closes a span, whose beginning may not have been seen.
    SpanEnd {
        /// Which.
        span: u64,
    },
    /// Names a process or thread.
    Name(Scope, String),
}

/// Whether this is the path of a program's channel, as `/proc` spells it.
pub fn is_channel(path: &[u8]) -> bool {
    path == b"/memfd:perftap-api-1 (deleted)"
}
