//! Scheduler events, which collectors report in concurrency mode.

use std::sync::Arc;

use perftap_format::{FutexCall, Operation, Resource, WaitCategory};

use crate::RawSample;

/// A change in a thread's scheduling state, or a snapshot of that state.
pub enum Scheduling {
    /// It was switched in on this CPU.
    SwitchIn(u32),
    /// It was switched out.
    SwitchOut(Box<OffCpu>),
    /// It was woken. The wake-up may come just before it is switched out, or prevent that.
    Woken(WakeSource),
    /// A snapshot found it on this CPU, where it may have been for a long time.
    FoundOnCpu(u32),
    /// A snapshot found it off-CPU.
    FoundOffCpu(Box<OffCpu>),
    /// From here on, the scheduler events of all threads have been lost.
    Lost,
    /// It has returned from a read or a write.
    Transferred(Transfer),
    /// From here on, the reads and writes of all threads are reported, as a sample of those to come.
    TransferWindowOpened,
    /// From here on, they are not reported.
    TransferWindowClosed,
}

/// Why a thread is off-CPU.
pub struct OffCpu {
    /// The CPU that it was last on.
    pub cpu: u32,
    /// How long it had run on that CPU; 0 if unknown.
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
    /// A futex.
    Futex {
        /// Where it is.
        address: u64,
        /// Whether it is shared between processes.
        is_shared: bool,
        /// The futex operation.
        call: FutexCall,
    },
    /// Anything else.
    Other(Arc<Resource>),
}

/// What woke a thread.
pub enum WakeSource {
    /// A thread of the session.
    Thread {
        /// Its process.
        pid: u32,
        /// Its tid.
        tid: u32,
        /// Its stack, if that is known.
        stack: Option<RawSample>,
    },
    /// A timer.
    Timer,
    /// Any other interrupt.
    Interrupt,
    /// A process outside the session, by name.
    Outside(String),
}

/// A call that reads or writes.
pub struct Transfer {
    /// The file, pipe or socket.
    pub resource: Arc<Resource>,
    /// What the call does.
    pub operation: Operation,
    /// The number of bytes transferred.
    pub bytes: u64,
    /// When it began; 0 if that was not seen.
    pub entered: u64,
}
