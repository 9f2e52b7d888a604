//! The requests and replies of the control socket.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

pub use perftap_capture::api::Scope;
use perftap_proc::targets::Group;
use serde::{Deserialize, Serialize};

use super::Level;
use crate::{Mode, RecordOptions};

/// A command. Its reply comes once it has taken effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Does nothing; checks whether the caller has access.
    Hello,
    /// Adds targets: all of them, or none.
    Attach {
        /// Changes to how the session samples.
        options: RecordOptions,
        /// Whether to pause collection first.
        paused: bool,
        /// What to record.
        targets: Vec<Target>,
    },
    /// Detaches these processes, by pid or name, and their descendants; all targets if the list is
    /// empty.
    Detach(Vec<String>),
    /// Starts or stops collection at one level.
    Switch {
        /// The level.
        scope: Scope,
        /// Its new state.
        on: bool,
    },
    /// Sets a mark.
    Mark {
        /// Its number.
        id: Option<i64>,
        /// Its text.
        text: String,
    },
    /// Starts or stops logging tracepoints.
    Log {
        /// Names and groups, as `--log-events` takes them.
        specs: Vec<String>,
        /// Whether to add them or to remove them.
        on: bool,
    },
    /// Asks for the [`Status`].
    Status,
    /// Writes everything up to now, with its names. The answer is the [`Status`].
    Flush,
    /// Ends the session.
    Stop {
        /// Whether to send the targets SIGTERM.
        terminate: bool,
    },
    /// Asks which processes [`Terminate`](Self::Terminate) would signal.
    ListTerminated,
    /// Ends the session. Unlike `Stop`, it also sends SIGTERM to the targets' descendants.
    Terminate,
    /// A request that is refused unless the session has this [id](Status::id).
    To {
        /// The id.
        id: String,
        /// The request.
        request: Box<Request>,
    },
    /// Ends the session once it has no targets. Hanging up before that withdraws the request.
    StopWhenIdle {
        /// After this long the answer is `Done`, and the session goes on.
        patience: Option<Duration>,
    },
}

impl Request {
    /// Whether a user whom the owner named in `--allow-user` may make this request.
    pub(crate) fn is_allowed_for_other_users(&self) -> bool {
        matches!(self, Self::Hello | Self::Switch { .. } | Self::Mark { .. })
    }
}

/// Something to record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    /// A running process and its descendants.
    Process(u32),
    /// A child of the caller that has yet to exec `program`, and is recorded from then on.
    Launching {
        /// The child.
        pid: u32,
        /// The absolute path of the program.
        program: OsString,
        /// The names of the runtimes that write files only because the launch has set them up.
        set_up: Vec<String>,
    },
    /// Every process of a service or container, now and later.
    Group(Group),
    /// The next process that starts under this name, or under the file name of this absolute path.
    Awaited(String),
}

impl Target {
    /// Whether it is every process.
    pub fn is_all(&self) -> bool {
        matches!(self, Self::Group(Group::All))
    }
}

/// The answer to a request that succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// There is nothing to add.
    Done,
    /// The processes that were attached, detached or listed.
    Processes(Vec<NamedProcess>),
    /// The session's state.
    Status(Box<Status>),
    /// The session has ended, and its file is closed.
    Stopped(Stopped),
}

/// A process's pid and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamedProcess {
    /// Its pid.
    pub pid: u32,
    /// Its name.
    pub name: String,
}

impl fmt::Display for NamedProcess {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} (pid {})", self.name, self.pid)
    }
}

/// How a session ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stopped {
    /// The recording; `None` if no target ever joined a foreground session, which then leaves no
    /// file.
    pub file: Option<OsString>,
    /// Where an earlier file of that name has been moved to.
    pub set_aside: Option<OsString>,
    /// The processes that were sent SIGTERM.
    pub terminated: Vec<NamedProcess>,
    /// What went wrong, if the file could not be written to its end or a process not be signalled.
    pub failure: Option<String>,
    /// What a history has not pushed.
    pub warning: Option<String>,
}

/// A session's state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Its name.
    pub session: String,
    /// What tells it from earlier and later sessions of that name.
    pub id: String,
    /// The pid of its collector.
    pub pid: u32,
    /// The recording.
    pub output: String,
    /// The recording's size so far.
    pub bytes: u64,
    /// The mode.
    pub mode: Mode,
    /// Whether it samples an event. If not, `event` and `interval` mean nothing.
    pub has_sampler: bool,
    /// In memory mode, the mean bytes between recorded allocations, if the user has chosen that.
    pub heap_interval: Option<u32>,
    /// The event.
    pub event: String,
    /// The distance between samples, in the event's unit; nanoseconds for the timer.
    pub interval: u64,
    /// The name of the collector in use.
    pub collector: String,
    /// Nanoseconds since it started.
    pub elapsed_ns: u64,
    /// How many samples, calls or allocations it has recorded.
    pub samples: u64,
    /// Which of those.
    pub unit: String,
    /// Whether collection is off for the whole session.
    pub paused: bool,
    /// The counts behind `paused`.
    pub level: Level,
    /// The other users who may mark, pause and resume.
    pub allowed_users: Vec<String>,
    /// The units, cgroups and names whose processes will join.
    pub watching: Vec<String>,
    /// How its push is going, if it has one.
    pub push: Option<perftap_push::PushStatus>,
    /// The attached processes.
    pub processes: Vec<ProcessStatus>,
}

/// The state of an attached process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessStatus {
    /// Its pid.
    pub pid: u32,
    /// Its name.
    pub name: String,
    /// How many threads it has.
    pub threads: usize,
    /// Whether collection is off at its own level.
    pub paused: bool,
    /// The counts behind `paused`.
    pub level: Level,
    /// The threads that are paused at thread level.
    pub paused_threads: Vec<u32>,
}

/// What goes over the socket in answer to a request.
pub(super) type Response = Result<Reply, String>;
