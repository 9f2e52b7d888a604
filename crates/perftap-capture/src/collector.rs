//! The interface between the session and a source of samples.

use std::path::Path;

use anyhow::Result;
use perftap_proc::files::Files;
use perftap_stacks::{Event, FrameChain};
use serde::{Deserialize, Serialize};

/// The leaf frame for the CPU time that a thread is charged for its wake-ups and context switches
/// while it is not the current task.
pub(crate) const CONTEXT_SWITCH: &str = "[context switch]";

/// Whether collection is enabled for a thread, given its pid and tid.
pub type IsOn<'a> = &'a dyn Fn(u32, u32) -> bool;

/// Which scheduler events are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hooks {
    /// Nothing.
    None,
    /// Context switches.
    Switches,
    /// Also off-CPU reasons and stacks, wake-ups, and reads and writes.
    Waits,
}

/// The notice for lost [`Hooks::Switches`].
pub(crate) const SWITCHES_LOST: &str =
    "Some context switches went unreported, so application times may include waits.";

/// A source of events about the processes that it has been attached to. Dropping it detaches from
/// all.
pub trait Collector {
    /// The collector's name in the recording.
    fn name(&self) -> &'static str;

    /// Follows every thread of a process, and all threads and children started from now on.
    ///
    /// The caller attaches existing children, and records the process's current state. The fork
    /// that created the process is never reported afterwards. Sampling begins with the next
    /// [`set_enabled`](Self::set_enabled). For a process that is already followed, this picks up
    /// what was missed. `program` is a path to the executable that it runs, or is about to run.
    fn attach(&mut self, pid: u32, program: &Path) -> Result<()>;

    /// Stops following one process. Also called after a process has exited.
    fn detach(&mut self, pid: u32);

    /// Enables sampling for the threads that `is_on` selects, and disables it for the rest. The
    /// collector may still deliver extra samples, which the caller drops.
    fn set_enabled(&mut self, is_on: IsOn);

    /// Returns the events up to now. With `reconciliation` it also checks its samples against the
    /// kernel's counts, which costs more.
    fn poll(&mut self, files: &mut Files, reconciliation: Option<Reconciliation>) -> EventBatch;

    /// Captures an interpreter's frames with each stack of a process, until its next exec. Returns
    /// false if the collector cannot do this.
    fn follow_interpreter(&mut self, _pid: u32, _: &FrameChain) -> bool {
        false
    }

    /// Like [`set_enabled`](Self::set_enabled), for a collector that samples interpreters in another
    /// way than other processes. It is called after `follow_interpreter`.
    fn enable_interpreters(&mut self, _: IsOn) {}

    /// Whether threads have no sampling event of their own, so that which ones are sampled is random.
    fn samples_at_random(&self) -> bool {
        false
    }

    /// In concurrency mode, reports the current state of each thread of a process in the next
    /// batch.
    fn snapshot_threads(&mut self, _pid: u32) {}

    /// Keeps the kernel from summing short waits from now on.
    fn report_every_switch(&mut self) {}

    /// For each name, follows the next process that execs a program of that name, from its first
    /// instruction. Replaces the previous list. Returns false if the collector cannot do this.
    fn await_execs(&mut self, _names: &[&str]) -> bool {
        false
    }

    /// The error that has stopped the collector for good, if any.
    fn failure(&self) -> Option<&str> {
        None
    }

    /// The processes that matched [`await_execs`](Self::await_execs) in the last batch.
    fn take_exec_matches(&mut self) -> Vec<ExecMatch> {
        Vec::new()
    }
}

/// A process whose exec matched an awaited name. The collector follows it from that exec on.
#[derive(Clone, Debug)]
pub struct ExecMatch {
    /// The process.
    pub pid: u32,
    /// Its parent.
    pub parent_pid: u32,
    /// The name that matched.
    pub name: String,
    /// The time of the exec.
    pub time: u64,
    /// The CPU time that it had used by then.
    pub cpu_time: u64,
}

/// A request to reconcile the samples so far with the kernel's counts.
#[derive(Clone, Copy, Debug)]
pub struct Reconciliation {
    /// The fraction of the targets' CPU time that was spent in user mode.
    pub user_share: f64,
    /// Whether collection is about to stop, so that no later sample will cover a remainder.
    pub closing: bool,
}

/// The events that a collector has gathered since the last poll.
#[derive(Default)]
pub struct EventBatch {
    /// In order of time.
    pub events: Vec<Event>,
    /// All events up to this time have been delivered, and no later ones.
    pub until: u64,
    /// Why events may be missing from this batch.
    pub loss_flags: LossFlags,
    /// Limitations of the recording to tell the user about.
    pub notices: Vec<String>,
}

/// Reasons why events may be missing.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossFlags {
    /// Samples did not fit into the kernel's buffer.
    pub overrun: bool,
    /// The kernel throttled the sampling event.
    pub throttled: bool,
    /// Some threads have no events at all.
    pub uncovered: bool,
    /// Side-band records, such as forks and mappings, were lost, so the processes must be
    /// rescanned.
    pub sideband_lost: bool,
}

impl std::ops::BitOrAssign for LossFlags {
    fn bitor_assign(&mut self, other: Self) {
        self.overrun |= other.overrun;
        self.throttled |= other.throttled;
        self.uncovered |= other.uncovered;
        self.sideband_lost |= other.sideband_lost;
    }
}
