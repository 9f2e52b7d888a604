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
    /// The kernel sums its switches, instead of reporting each.
    Summed(Box<ThreadSums>),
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
    /// The index under which later waits like this one may be [summed](ThreadSums).
    pub site: Option<u8>,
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

/// How many sites the waits of one thread are summed by.
pub const WAIT_SITES: usize = 8;

/// In nanoseconds. A wait or a run that takes this long is reported, and not summed.
pub const LONG_INTERVAL: u64 = 10_000_000;

/// A thread's waits from `start` to its last switch. It has run for the rest of that time.
pub struct ThreadSums {
    /// Which of the readings with this `start` it is.
    pub stage: SumStage,
    /// When it was taken. Its event may have a later time.
    pub read_at: u64,
    /// The time of the first switch that was summed.
    pub start: u64,
    /// That of the last.
    pub since: u64,
    /// The CPU that it was last on.
    pub cpu: u32,
    /// The site of the wait that it is in; `None` if it runs.
    pub waiting_at: Option<u8>,
    /// When it was woken from that wait.
    pub woken: Option<u64>,
    /// By [site](OffCpu::site).
    pub sites: [SiteSums; WAIT_SITES],
}

/// When a thread's sums were read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SumStage {
    /// As they began.
    Begin {
        /// As in [`OffCpu`].
        ran: u64,
    },
    /// While they go on.
    Read,
    /// As they ended. The thread's next event is reported.
    End,
}

/// The waits with one stack, system call and object.
pub struct SiteSums {
    /// How many have ended.
    pub count: u32,
    /// Their time until the wake-up.
    pub blocked: u64,
    /// Their time in the run queue.
    pub runnable: u64,
    /// The most of `blocked` that one has.
    pub longest_blocked: u32,
    /// The most of `runnable`.
    pub longest_runnable: u32,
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
