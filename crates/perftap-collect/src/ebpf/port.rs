//! All that passes between the privileged half of the eBPF tier and the other.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::events::SamplingEvent;

/// What the programs are to report, besides the targets' forks, execs, names, exits and mappings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wish {
    /// The event to sample on. Without one, the targets are only followed.
    pub event: Option<SamplingEvent>,
    /// What to report of the scheduler.
    pub hooks: Hooks,
}

/// How much is reported of the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hooks {
    /// Nothing.
    None,
    /// When threads get and leave a core.
    Switches,
    /// Also why and where they wait, what wakes them, and their reads and writes.
    Waits,
}

/// The way to a session's programs in the kernel.
pub trait Port {
    /// Has the programs report a process, and whatever it starts.
    fn follow(&mut self, pid: u32) -> Result<()>;

    /// Carries out an order. What goes wrong shows in the next [`Tally`].
    fn order(&mut self, order: Order);

    /// What the programs have counted for a process that they follow.
    fn counts(&mut self, pid: u32) -> Option<Counts>;

    /// Fills an empty buffer with the records up to now, each after its length. It fails once there
    /// will be no more. Looking `thoroughly` for losses costs more.
    fn take(&mut self, records: &mut Vec<u8>, thoroughly: bool) -> Result<Tally>;

    /// Whether it heeds [`Order::Await`].
    fn catches_starts(&self) -> bool;
}

/// A change to what the programs know or do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Forget a process.
    Unfollow(u32),
    /// Report all but these, each a pid with a tid or with 0; or for `None` nothing.
    Switch(Option<Vec<(u32, u32)>>),
    /// Report what each thread of a process is doing now.
    Survey(u32),
    /// Look for a goroutine with each stack that is copied from now on, since a target has Go code.
    FindGoroutines,
    /// Take note of a process's mappings.
    Layout {
        /// The process.
        pid: u32,
        /// A `struct layout`.
        layout: Vec<u8>,
    },
    /// Load or unload the unwinding rules for a piece of a file.
    Table {
        /// What the programs call the file.
        number: u64,
        /// Which piece.
        piece: u64,
        /// A `struct table`.
        table: Option<Vec<u8>>,
    },
    /// Catch the next exec of a program, or no longer.
    Await {
        /// Its name.
        name: String,
        /// What the catch is to be reported by.
        number: Option<u32>,
    },
}

/// The programs' counters for one process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counts {
    /// How often its executable memory has changed.
    pub changes: u32,
    /// How many of its samples have found no room.
    pub lost_samples: u32,
}

/// What comes with a batch of records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// No record from before this time is still to come.
    pub until: u64,
    /// Samples found no room.
    pub lost_samples: bool,
    /// Forks or mappings went unreported.
    pub lost_track: bool,
    /// New processes found no room in the list of targets.
    pub unfollowed: bool,
    /// The scheduler's records stopped for want of room. They now go on.
    pub was_blind: bool,
    /// Reads and writes found no room.
    pub lost_transfers: bool,
    /// Orders that failed, in whole sentences.
    pub notices: Vec<String>,
}
