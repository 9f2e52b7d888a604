//! Records of what the targets did.

use serde::{Deserialize, Serialize};

use super::Nanos;
use crate::{CounterId, EventTypeId, ProcessId, StackId, ThreadId};

/// One program in one process. An `exec` ends it and begins another with the same pid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// Its pid as perftap saw it; 0 if unknown.
    pub pid: u32,
    /// Its parent's pid; 0 if unknown.
    pub parent_pid: u32,
    /// The program's name.
    pub name: String,
    /// When it joined the recording.
    pub start: Nanos,
}

/// A thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// The process that it belongs to.
    pub process: ProcessId,
    /// Its tid; 0 stands for the process as a whole, where the thread is unknown.
    pub tid: u32,
    /// Its name when it joined.
    pub name: String,
    /// When it joined the recording.
    pub start: Nanos,
}

/// A process or a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Task {
    /// A process.
    Process(ProcessId),
    /// A thread.
    Thread(ThreadId),
}

/// A process or thread got another name. The last one holds for the whole recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    /// Which.
    pub task: Task,
    /// The new name.
    pub name: String,
}

/// A process or thread ended, or was detached.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// When.
    pub time: Nanos,
    /// Which.
    pub task: Task,
}

/// A stack, captured when the event fired. Samples are nearly, but not strictly, in time order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// When. The file keeps whole microseconds.
    pub time: Nanos,
    /// The thread that ran.
    pub thread: ThreadId,
    /// Its stack. A bare root means that not even one frame is known.
    pub stack: StackId,
    /// How much of the event this sample stands for.
    pub weight: u64,
    /// The CPU that it ran on.
    pub cpu: u32,
}

/// Cost that is known to have occurred, but that no sample represents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// The cost fell somewhere between this time and `end`.
    pub start: Nanos,
    /// Never before `start`.
    pub end: Nanos,
    /// Whose cost it is; often a process's thread with tid 0.
    pub thread: ThreadId,
    /// Why there are no samples.
    pub cause: GapCause,
    /// How much, in the unit of the samples' weights.
    pub weight: u64,
}

/// Why cost went unsampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GapCause {
    /// The samples were taken, but the kernel's buffer was full.
    Lost,
    /// The kernel throttled the sampling rate.
    Throttled,
    /// It was spent in the kernel, which this user may not sample.
    Kernel,
    /// The hardware counter was multiplexed, and did not run all the time.
    Multiplexed,
    /// Anything else: mostly threads and processes that ended within one interval.
    Unsampled,
}

/// A process's CPU time according to the kernel, while its collection was enabled.
///
/// It includes the final CPU time of child processes, which is known only once they are reaped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    /// The start of the period.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// The process.
    pub process: ProcessId,
    /// CPU time in that period.
    pub total: Nanos,
    /// The part of it that was spent in the kernel.
    pub system: Nanos,
}

/// Collection was enabled or disabled (this is not a context switch). It is enabled until such a
/// record says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    /// When.
    pub time: Nanos,
    /// The process or thread; `None` for the whole session.
    pub task: Option<Task>,
    /// Whether collection is now enabled at that level.
    pub on: bool,
}

/// A moment that the user or the program named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// When.
    pub time: Nanos,
    /// The number that the Visual Studio syntax and API give a mark.
    pub id: Option<i64>,
    /// Its text; may be empty.
    pub text: String,
    /// The thread that set it, if a target did.
    pub thread: Option<ThreadId>,
}

/// A period that the program named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// Its start.
    pub start: Nanos,
    /// Its end; never before `start`.
    pub end: Nanos,
    /// The thread that began it.
    pub thread: ThreadId,
    /// Its text.
    pub text: String,
}

/// A quantity of the system or of a process that is read at intervals.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Counter {
    /// Its name, as the user asked for it.
    pub name: String,
    /// `%`, `bytes`, `bytes/s`, `/s`, and so on; empty for a plain number.
    pub unit: String,
    /// The pid of the process that it describes; `None` for the system.
    pub pid: Option<u32>,
}

/// The counters' values at one time. Rates cover the time since the reading before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    /// When.
    pub time: Nanos,
    /// Each counter that could be read, and its value.
    pub values: Vec<(CounterId, f64)>,
}

/// A kernel tracepoint that is logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventType {
    /// Such as `sched:sched_process_exec`.
    pub name: String,
    /// The names of its fields.
    pub fields: Vec<String>,
}

/// One hit of a logged tracepoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedEvent {
    /// When.
    pub time: Nanos,
    /// The thread that hit it.
    pub thread: ThreadId,
    /// The tracepoint.
    pub kind: EventTypeId,
    /// A value for each of the type's fields, in their order.
    pub values: Vec<FieldValue>,
}

/// The value of a tracepoint's field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FieldValue {
    /// A signed number.
    Signed(i64),
    /// An unsigned number.
    Unsigned(u64),
    /// An address or a set of flags, best shown in hexadecimal.
    Hex(u64),
    /// Text.
    Text(String),
}
