//! Records of concurrency mode: each thread's on-CPU and off-CPU time, what it waited for, and its
//! wake-ups.
//!
//! One context switch usually makes three intervals: running, blocked, and the run-queue wait after
//! the wake-up. CPU samples are ordinary [`Sample`](super::Sample)s.

use serde::{Deserialize, Serialize};

use super::Nanos;
use crate::{ProcessId, ResourceId, StackId, ThreadId, WaitId, WakerId};

/// A period of one thread's time, to the nanosecond.
///
/// A thread's intervals come in order of time, and each starts where the one before ended, from the
/// thread's start to its exit. Readers count a hole as [`State::Lost`] and cut an overlap off the
/// later interval. Different threads' intervals may come in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    /// Its start.
    pub start: Nanos,
    /// Its end; never before `start`. Every wait but a run-queue wait ends at its wake-up.
    pub end: Nanos,
    /// Whose time it is.
    pub thread: ThreadId,
    /// What the thread was doing.
    pub state: State,
    /// Whether the state began at `start`.
    pub onset: Onset,
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// It was on a CPU.
    Running {
        /// The CPU's number.
        cpu: u32,
    },
    /// It was off-CPU.
    Waiting {
        /// Why, and where in the code.
        wait: WaitId,
        /// What ended the wait. `None` if that is unknown, if the wait continues in the next
        /// interval or outlasts the recording, and for a run-queue wait.
        waker: Option<WakerId>,
    },
    /// Its collection was paused.
    Paused,
    /// The records of this time were lost.
    Lost,
}

/// How an interval relates to the time before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Onset {
    /// The thread was seen to enter the state at the interval's start.
    Seen,
    /// It was already in the state at the attach, or when a pause or a loss ended.
    Earlier,
    /// The interval continues the thread's previous one. Each open state is written up to the
    /// present before each flush, so that long waits survive a crash. Readers merge the parts into
    /// one interval, with the `state` of the last part, which may be more complete than the
    /// first's.
    Continued,
}

/// A reason to be off-CPU, at one place in the code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    /// The sort of wait.
    pub category: WaitCategory,
    /// The stack at switch-out; the run-queue wait that follows a wake-up has the stack of the wait
    /// before it. [`StackId::TRUNCATED`] if there is none. Readers add `system_call` as the
    /// innermost frame, so the stack has no label for it.
    pub stack: StackId,
    /// The system call that blocked, such as `futex` or `epoll_wait`. `None` outside one, where it
    /// is unknown, and for a run-queue wait.
    pub system_call: Option<String>,
    /// The arguments, if that call is `futex`.
    pub futex: Option<FutexCall>,
    /// What was waited on, if it is one known thing.
    pub resource: Option<ResourceId>,
}

/// The sorts of wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitCategory {
    /// For another thread or process: `futex`, `semop`, `flock`, `wait4`.
    Synchronization,
    /// For a file, pipe or socket, or for any of several: `read`, `fsync`, `accept`, `epoll_wait`.
    Io,
    /// For time to pass or a signal to come: `nanosleep`, `pause`, `sched_yield`.
    Sleep,
    /// For memory: a page fault, or `mmap` and related calls.
    Paging,
    /// For a CPU: preempted, throttled by a CPU quota, or woken and not yet running.
    Preempted,
    /// Blocked for an unknown reason. Where wake-ups are not seen, as in an unprivileged user's
    /// context-switch records, it lasts until the thread runs again.
    Unknown,
}

/// The arguments of a `futex` call. With the stack, they distinguish a lock from a condition
/// variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FutexCall {
    /// The second argument, with its flags.
    pub operation: u32,
    /// Whether the third argument was 2, which most mutexes use for "locked, with waiters".
    pub expects_two: bool,
}

/// Something that threads wait on, read or write.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resource {
    /// The word of memory behind a lock, a condition variable, a semaphore, a barrier or a join.
    Futex {
        /// The process that `address` belongs to; `None` for memory that processes share.
        process: Option<ProcessId>,
        /// The first argument of `futex`.
        address: u64,
    },
    /// A file or device, by its path as the target sees it.
    File(String),
    /// A pipe, such as `pipe:[4711]`.
    Pipe(String),
    /// A socket, such as `tcp 127.0.0.1:5432` or `socket:[4711]`.
    Socket(String),
    /// Any other descriptor or kernel object, such as `[eventfd]` or `semaphore set 3`.
    Other(String),
}

/// A [`Resource::Other`] whose name is this and a pid is the global lock of that process's interpreter.
pub const GLOBAL_LOCK_PREFIX: &str = "GIL of pid ";

/// A better name for a resource, found later. The last one holds for the whole recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceName {
    /// Which.
    pub resource: ResourceId,
    /// For a futex, the global that holds it: `cache_lock`, or `pool+0x28` inside one.
    pub name: String,
}

/// What ended a wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Waker {
    /// A thread of the session that performed the wake-up itself.
    Thread {
        /// Which.
        thread: ThreadId,
        /// Its stack at that moment; [`StackId::TRUNCATED`] if there is none.
        stack: StackId,
    },
    /// A timer: the sleep or the timeout ran out.
    Timer,
    /// Any other interrupt, such as a disk's or the network's.
    Interrupt,
    /// A process outside the session, or a kernel thread, by name.
    Outside(String),
}

/// One thread's reads of, or writes to, one resource in a period, whether or not they blocked.
///
/// As a record of its own it is from perftap 0.1.0. Readers ignore it in a recording that has
/// [`TransferCalls`](super::TransferCalls).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfers {
    /// The start of the period.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// Who made the calls.
    pub thread: ThreadId,
    /// The file, pipe or socket.
    pub resource: ResourceId,
    /// What the calls did.
    pub operation: Operation,
    /// How many calls returned in the period.
    pub calls: u64,
    /// The bytes that they moved.
    pub bytes: u64,
    /// Their time from entry to return, added up.
    pub latency: Nanos,
    /// The time of the slowest.
    pub longest: Nanos,
}

/// A period in which the kernel has summed a thread's short waits, since reporting each would have slowed
/// it. The thread has run for the rest of the time. Its interval for the period is [`State::Paused`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummedWaits {
    /// Whose time it is.
    pub thread: ThreadId,
    /// The start of the period.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// The sums. If the period has been cut, they may exceed it.
    pub waits: Vec<SummedWait>,
}

/// The occurrences of one wait.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummedWait {
    /// Why, and where in the code.
    pub wait: WaitId,
    /// What has ended one such wait just before, as a sample.
    pub waker: Option<WakerId>,
    /// How many there are.
    pub count: u32,
    /// Their total time.
    pub time: Nanos,
    /// The time of the longest, or of one just before the period.
    pub longest: Nanos,
}

/// A period in which reads and writes were not recorded, since that would have slowed the targets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EstimatedTransfers {
    /// The start of the period.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// The calls that were recorded just before it, scaled to it.
    pub sums: Vec<Transfers>,
}

/// What a call does to a file or socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operation {
    /// `read`, `recvfrom` and related calls.
    Read,
    /// `write`, `sendto` and related calls.
    Write,
    /// `fsync` and related calls.
    Sync,
}

/// Where a Go program's goroutines were parked, from one reading that stands for a period. Such a wait
/// blocks no thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoroutineWaits {
    /// The start of the period.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// The process's thread with tid 0.
    pub thread: ThreadId,
    /// Each stack, with the time of all goroutines in it.
    pub stacks: Vec<(StackId, Nanos)>,
}

/// The utilization of the CPUs that the targets may run on during a period, from `/proc/stat`.
///
/// What is neither idle nor the targets' own running time was used by others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CoreUse {
    /// The start of the period.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// How many CPUs the targets may run on.
    pub cores: u32,
    /// The total idle time of those CPUs, including iowait.
    pub idle: Nanos,
}

/// A CPU quota throttled a target's cgroup during a period, according to its `cpu.stat`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    /// The start of the period.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// The path of the cgroup that has the quota.
    pub cgroup: String,
    /// The quota, in thousandths of a CPU; 0 if unknown.
    pub millicores: u32,
    /// The throttled time, which the kernel sums over CPUs.
    pub throttled: Nanos,
}
