//! The interface between the session and a source of samples.

use std::path::Path;

use anyhow::Result;
use perftap_stacks::Event;

use crate::files::Files;

/// The innermost frame of the CPU time that a thread is charged for its wake-ups and context switches,
/// while it is not the current task.
pub(crate) const CONTEXT_SWITCH: &str = "[context switch]";

/// Whether collection is on for a thread, given its pid and tid.
pub type IsOn<'a> = &'a dyn Fn(u32, u32) -> bool;

/// A source of events about the processes that it has been attached to. Dropping it detaches from all.
pub trait Collector {
    /// What the recording calls it.
    fn name(&self) -> &'static str;

    /// Follows every thread of a process, and whatever they start from now on.
    ///
    /// Existing children are the caller's to attach, and so is describing the process as it is now.
    /// No fork that made the process is reported afterwards. Sampling begins with the next
    /// [`switch`](Self::switch). For a process that is followed already, it picks up what was missed.
    /// `program` leads to the file that it runs, or is about to.
    fn attach(&mut self, pid: u32, program: &Path) -> Result<()>;

    /// Stops following one process. Also called after a process has exited.
    fn detach(&mut self, pid: u32);

    /// Samples the threads that are on. It may deliver more than that, which the caller then drops.
    fn switch(&mut self, is_on: IsOn);

    /// Hands over what has happened up to now. With `audit` it also checks its samples against the
    /// kernel's counts, which costs more.
    fn poll(&mut self, files: &mut Files, audit: Option<Audit>) -> Harvest;

    /// In concurrency mode, reports with the next harvest what each thread of a process is doing now.
    fn survey(&mut self, _pid: u32) {}

    /// Follows the next process that execs a program of each of these names, and of no other, from its
    /// first instruction. Returns false if it cannot.
    fn await_starts(&mut self, _names: &[&str]) -> bool {
        false
    }

    /// Why it will deliver nothing more, once that is so.
    fn failure(&self) -> Option<&str> {
        None
    }

    /// The processes whose events begin in the last harvest, because they were awaited.
    fn take_caught(&mut self) -> Vec<Caught> {
        Vec::new()
    }
}

/// A process that a collector follows from its exec on.
#[derive(Clone, Debug)]
pub struct Caught {
    /// The process.
    pub pid: u32,
    /// Its parent.
    pub parent_pid: u32,
    /// The name by which it was awaited.
    pub name: String,
    /// When it was caught.
    pub time: u64,
    /// The CPU time that it had used by then.
    pub cpu_time: u64,
}

/// A request to account for every event so far.
#[derive(Clone, Copy, Debug)]
pub struct Audit {
    /// The part of the targets' CPU time that they have spent in user mode.
    pub user_share: f64,
    /// Whether collection is about to stop, so that no remainder will be made up by later samples.
    pub closing: bool,
}

/// What a collector has gathered since it was last asked.
#[derive(Default)]
pub struct Harvest {
    /// In order of time.
    pub events: Vec<Event>,
    /// Nothing later than this is among them, and what came before has been delivered.
    pub until: u64,
    /// What went wrong meanwhile.
    pub trouble: Trouble,
    /// Limits of the recording that its reader should know.
    pub notices: Vec<String>,
}

/// Reasons why events may be missing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trouble {
    /// Samples did not fit into the kernel's buffer.
    pub overrun: bool,
    /// The kernel held the rate down.
    pub throttled: bool,
    /// Some threads have no events at all.
    pub uncovered: bool,
    /// Forks or mappings went unreported, so the processes need to be looked at afresh.
    pub lost_track: bool,
}

impl std::ops::BitOrAssign for Trouble {
    fn bitor_assign(&mut self, other: Self) {
        self.overrun |= other.overrun;
        self.throttled |= other.throttled;
        self.uncovered |= other.uncovered;
        self.lost_track |= other.lost_track;
    }
}
