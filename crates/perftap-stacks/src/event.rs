//! What collectors and importers report.

use std::sync::Arc;

use perftap_format::{EventType, FieldValue, GapCause};

use crate::{Mapping, RawSample, Scheduling};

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
    /// More about the exec just before. A [`Recorder`](crate::Recorder) ignores it.
    ExecDetails {
        /// Its real user.
        uid: u32,
        /// The inode of its cgroup of version 2.
        cgroup_id: u64,
        /// Each ends with a NUL. There are none unless they were asked for.
        arguments: Vec<u8>,
    },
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
    /// A counter overflowed. A [`Recorder`](crate::Recorder) leaves it to its caller.
    Overflow {
        /// Its index.
        counter: usize,
        /// After how many events.
        interval: u64,
        /// The thread's program counter in user mode, or 0.
        pc: u64,
    },
}
