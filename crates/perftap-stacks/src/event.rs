//! What collectors and importers report.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use perftap_binary::arch::Registers;
use perftap_binary::unwind::{Found, GoStacks};
use perftap_format::{EventType, FieldValue, GapCause};

use crate::{CodeFile, Scheduling};

/// Something that happened to a thread.
pub struct Event {
    /// When, in nanoseconds on the clock of the recording's origin.
    pub time: u64,
    /// The process.
    pub pid: u32,
    /// The thread; 0 where only the process is known.
    pub tid: u32,
    /// The kind of event.
    pub kind: EventKind,
}

/// What happened.
pub enum EventKind {
    /// The process was found running. Its threads and mappings follow.
    Found {
        /// Its parent's pid.
        parent_pid: u32,
        /// Its name.
        name: String,
    },
    /// The thread was started: as a new process if `pid` differs from its parent's.
    Fork {
        /// The process that started it.
        parent_pid: u32,
        /// The thread that did.
        parent_tid: u32,
    },
    /// The process began to run the program of this name. Its mappings and other threads are gone.
    Exec(String),
    /// The thread exists, and has this name.
    Named(String),
    /// The thread ended.
    Exit,
    /// Code was mapped, over whatever was there.
    Mapped(Mapping),
    /// The sampling event fired.
    Sample(RawSample),
    /// A sample of the CPU time that context switches cost the thread. It may stand for up to this
    /// much more than its weight. A [`Recorder`](crate::Recorder) ignores it: its caller determines
    /// the final weight.
    SwitchSample(RawSample, u64),
    /// The process had this much of the sampling event that no sample stands for.
    Missed {
        /// When the period in question began; it ends at the event's time.
        since: u64,
        /// How much.
        weight: u64,
        /// Why.
        cause: GapCause,
    },
    /// A scheduler event, which a [`Recorder`](crate::Recorder) leaves to its caller.
    Scheduling(Scheduling),
    /// A logged tracepoint fired, with these values.
    Logged(Arc<EventType>, Vec<FieldValue>),
}

/// Executable memory.
#[derive(Clone)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// Where in the file it starts.
    pub offset: u64,
    /// The file; `None` for anonymous memory.
    pub file: Option<Arc<CodeFile>>,
}

/// A sample before unwinding and symbolization.
pub struct RawSample {
    /// The CPU that it was taken on.
    pub cpu: u32,
    /// How much of the event it stands for.
    pub weight: u64,
    /// A name to put above the innermost frame, such as a system call's.
    pub leaf: Option<&'static str>,
    /// The kernel's own call chain, innermost first: an instruction, then return addresses.
    pub kernel: Vec<u64>,
    /// The user frames that are known already, innermost first, each by its address to look up.
    pub user: Vec<(u64, Found)>,
    /// The user frames outside those.
    pub callers: Callers,
}

impl RawSample {
    /// A stack whose user frames have all been found, innermost first. It has no weight.
    pub fn unwound(user: Vec<(u64, Found)>, is_whole: bool) -> Self {
        let callers = if is_whole { Callers::None } else { Callers::Unknown };
        Self { cpu: 0, weight: 0, leaf: None, kernel: Vec::new(), user, callers }
    }
}

/// The outer part of a user stack.
pub enum Callers {
    /// There is none: the stack has reached the thread's entry.
    None,
    /// It is not known.
    Unknown,
    /// It can be unwound from this.
    Copied(Box<StackCopy>),
    /// Like `Copied`. The collector lacked the unwind tables for this code, and wants to be told
    /// which code it was.
    MissingTables(Box<StackCopy>, Sender<VisitedCode>),
}

/// The code that was visited while a stack copy was unwound.
pub struct VisitedCode {
    /// The size of the copy.
    pub bytes: usize,
    /// Each file and offset that was looked up.
    pub code: Vec<(Arc<CodeFile>, u64)>,
}

/// A thread's registers and the top of its stack.
pub struct StackCopy {
    /// The registers of the first frame to unwind.
    pub registers: Registers,
    /// How that frame was found.
    pub found: Found,
    /// The address of the first byte.
    pub start: u64,
    /// The memory.
    pub bytes: Vec<u8>,
    /// The kernel's walk along the frame pointers, if it made one.
    pub frame_pointer_chain: Vec<u64>,
    /// The thread's other stack, if it runs a goroutine and the collector can read that.
    pub go: Option<GoStacks>,
}
