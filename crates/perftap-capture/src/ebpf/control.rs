//! The interface between the privileged and unprivileged halves of the eBPF collector.

use anyhow::Result;
use perftap_stacks::FrameChain;
use serde::{Deserialize, Serialize};

use crate::Hooks;
use crate::events::SamplingEvent;

/// What the programs are to report, besides the targets' forks, execs, names, exits and mappings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeConfig {
    /// The event to sample on. Without one, the targets are only followed.
    pub event: Option<SamplingEvent>,
    /// Which scheduler events to report.
    pub hooks: Hooks,
    /// Which processes to report, and what more of them.
    pub scope: ProbeScope,
}

/// Options beyond a list of targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeScope {
    /// Whether every process of the pid namespace is followed.
    pub follows_all: bool,
    /// Whether the arguments of each exec are reported.
    pub sends_arguments: bool,
    /// Whether system calls stay hooked however often threads switch.
    pub all_io: bool,
    /// Whether no waits are summed.
    pub all_switches: bool,
}

impl ProbeConfig {
    /// Whether it samples so seldom that hooks on context switches would be most of its cost.
    pub(super) fn has_low_rate(&self) -> bool {
        self.event.as_ref().is_some_and(SamplingEvent::has_low_rate)
    }

    /// Whether it samples the idle task, as pid 0, for the interrupts that run on top of it.
    pub(super) fn samples_idle(&self) -> bool {
        self.scope.follows_all && perftap_proc::is_in_initial_pid_namespace()
    }
}

/// Controls a session's eBPF programs, directly or via the service.
pub trait ProbeControl {
    /// Starts reporting a process and its future threads and children.
    fn follow(&mut self, pid: u32) -> Result<()>;

    /// Executes a command. Errors are reported in the next [`PollStats`].
    fn execute(&mut self, command: ProbeCommand);

    /// What the programs have counted for a process that they follow.
    fn counters(&mut self, pid: u32) -> Option<ProcessCounters>;

    /// Fills an empty buffer with the length-prefixed records up to now. It fails once there will
    /// be no more. `check_all` also runs the costlier checks for losses.
    fn take(&mut self, records: &mut Vec<u8>, check_all: bool) -> Result<PollStats>;

    /// Whether it supports [`ProbeCommand::AwaitExec`].
    fn can_await_execs(&self) -> bool;
}

/// A change to the eBPF programs' maps or attachments.
#[derive(Debug, Serialize, Deserialize)]
pub enum ProbeCommand {
    /// Stop following a process.
    Unfollow(u32),
    /// Report all but these `(pid, tid)` pairs, where tid 0 means the whole process. `None` pauses
    /// everything.
    SetPaused(Option<Vec<(u32, u32)>>),
    /// Report the current state of each thread of a process.
    SnapshotThreads(u32),
    /// Look for a goroutine with each stack that is copied from now on, since a target has Go code.
    FindGoroutines,
    /// Sums no waits from now on.
    ReportEverySwitch,
    /// Capture the interpreter's frames with each stack of a process and its forks, until an exec.
    FollowInterpreter(u32, FrameChain),
    /// Set a process's executable mappings.
    Layout {
        /// The process.
        pid: u32,
        /// A `struct layout`.
        layout: Vec<u8>,
    },
    /// Load the unwind table (compacted CFI) for one chunk of a file. Others may be evicted.
    LoadTable {
        /// The file's id in the eBPF maps.
        file_id: u64,
        /// The chunk's index in the file.
        chunk: u64,
        /// A `struct table`.
        table: Vec<u8>,
    },
    /// Unload all unwind tables of the file with this id.
    UnloadTables(u64),
    /// Start or stop waiting for the next exec of a program.
    AwaitExec {
        /// Its name.
        name: String,
        /// The number to report a match with; `None` to stop waiting.
        number: Option<u32>,
    },
}

/// The programs' counters for one process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProcessCounters {
    /// How often its executable mappings have changed.
    pub changes: u32,
    /// How many of its samples were dropped because the ring buffer was full.
    pub lost_samples: u32,
}

/// The status that accompanies a batch of records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PollStats {
    /// No record from before this time is still to come.
    pub until: u64,
    /// Samples were dropped because a ring buffer was full.
    pub lost_samples: bool,
    /// Fork or mapping records were lost.
    pub sideband_lost: bool,
    /// New processes did not fit into the `processes` map.
    pub unfollowed: bool,
    /// Scheduler records were suspended because the ring buffer was full. They now resume.
    pub lost_sched_records: bool,
    /// Read and write records were dropped.
    pub lost_transfers: bool,
    /// When a window for sampling reads and writes was opened (true) or closed, up to `until`.
    pub transfer_windows: Vec<(u64, bool)>,
    /// The file id and chunk of each unwind table that was evicted to make room for others.
    pub evicted_tables: Vec<(u64, u64)>,
    /// Messages about commands that failed, in whole sentences.
    pub notices: Vec<String>,
}
