//! What collectors report in concurrency mode.

use std::sync::Arc;

use perftap_format::{FutexCall, Operation, Resource, WaitCategory};

use crate::RawSample;

/// A change in what a thread does, or news of it.
pub enum Scheduling {
    /// It was put on this core.
    Arrived(u32),
    /// It left its core.
    Left(Box<Halt>),
    /// It was woken. That may be a moment before it leaves its core, or keep it from doing so.
    Woken(Cause),
    /// It was found on this core, and may have been there for long.
    FoundRunning(u32),
    /// It was found off the cores.
    FoundHalted(Box<Halt>),
    /// From here on, the changes of all threads have been lost.
    Blind,
    /// It has returned from a read or a write.
    Transferred(Transfer),
}

/// Why a thread is off the cores.
pub struct Halt {
    /// The core that it was last on.
    pub cpu: u32,
    /// How long it had been there; 0 if unknown.
    pub ran: u64,
    /// What it waits for.
    pub category: WaitCategory,
    /// Whether it needs a wake-up before it can run again.
    pub is_blocked: bool,
    /// The system call that blocked.
    pub system_call: Option<&'static str>,
    /// What it waits on.
    pub object: Option<Object>,
    /// Its stack, if that is known.
    pub stack: Option<RawSample>,
}

/// What a thread waits on.
pub enum Object {
    /// A word of memory.
    Futex {
        /// Where it is.
        address: u64,
        /// Whether other processes have that memory too.
        is_shared: bool,
        /// What the thread has asked for.
        call: FutexCall,
    },
    /// Anything else.
    Other(Arc<Resource>),
}

/// What woke a thread.
pub enum Cause {
    /// A thread of the session.
    Thread {
        /// Its process.
        pid: u32,
        /// Itself.
        tid: u32,
        /// Its stack, if that is known.
        stack: Option<RawSample>,
    },
    /// A timer.
    Timer,
    /// Any other interrupt.
    Interrupt,
    /// The process of this name.
    Outside(String),
}

/// A call that reads or writes.
pub struct Transfer {
    /// The file, pipe or socket.
    pub resource: Arc<Resource>,
    /// What the call does.
    pub operation: Operation,
    /// How much it has moved.
    pub bytes: u64,
    /// When it began; 0 if that was not seen.
    pub entered: u64,
}
