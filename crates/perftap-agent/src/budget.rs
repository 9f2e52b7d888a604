//! How much of a target's memory the agent may take: a share of what is left under each of its
//! limits.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use perftap_proc::targets::Headroom;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Priority {
    /// Patches, and the minimum that a thread needs to record. They may take half of the headroom.
    Required,
    /// Larger buffers and tables, which only save time. They may take an eighth.
    Optional,
}

impl Priority {
    fn share_of(self, headroom: u64) -> u64 {
        headroom / if self == Self::Required { 2 } else { 8 }
    }
}

/// The bytes charged, by limit and priority.
type Charges = FxHashMap<(String, Priority), u64>;

/// What a session's agents have taken together. Processes of one cgroup share its headroom.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Mutex<Charges>>);

/// What one agent and its forks have taken. Dropping it returns that to the budget.
pub(crate) struct MemoryAccount {
    budget: Budget,
    charges: Charges,
    /// All of it, by priority. Any of the forks may have to map that much under its own rlimits.
    totals: FxHashMap<Priority, u64>,
    pub may_mlockall: bool,
    /// The last measured headroom, and the pid and time of that measurement.
    headroom: Vec<Headroom>,
    measured: (u32, Instant),
}

impl Budget {
    /// Opens an account for a process. Set `may_mlockall` if its code calls `mlockall`.
    pub fn open_account(&self, pid: u32, may_mlockall: bool) -> MemoryAccount {
        let (headroom, measured) = (Headroom::of(pid, may_mlockall), (pid, Instant::now()));
        MemoryAccount {
            budget: self.clone(),
            charges: Charges::default(),
            totals: FxHashMap::default(),
            may_mlockall,
            headroom,
            measured,
        }
    }
}

impl MemoryAccount {
    /// How much more could be charged.
    pub fn allowance(&self, priority: Priority) -> u64 {
        let charges = lock(&self.budget.0);
        self.headroom.iter().map(|it| self.left(&charges, it, priority)).min().unwrap_or(u64::MAX)
    }

    /// Whether there is enough memory to give a thread a larger ring before it needs one.
    pub fn has_spare_memory(&self) -> bool {
        self.allowance(Priority::Optional) >= 16 << 20
    }

    /// Charges memory that a process is about to get.
    pub fn charge(&mut self, pid: u32, bytes: u64, priority: Priority) -> Result<()> {
        const MAX_AGE: Duration = Duration::from_millis(20);
        if self.measured.0 != pid || self.measured.1.elapsed() > MAX_AGE {
            let mut headroom = Headroom::of(pid, self.may_mlockall);
            // A fork that has exited shows no rlimits, but the others' still apply.
            if !headroom.iter().any(|it| it.is_rlimit) {
                headroom.extend(self.headroom.drain(..).filter(|it| it.is_rlimit));
            }
            (self.headroom, self.measured) = (headroom, (pid, Instant::now()));
        }
        let mut charges = lock(&self.budget.0);
        for it in &self.headroom {
            ensure!(
                bytes <= self.left(&charges, it, priority),
                "the agent needs {} KiB of its memory, and may take only half of the {} KiB that \
                 are left under {}; raise that, trace fewer functions with --include, or use \
                 `--mode sample`",
                bytes.div_ceil(1024),
                it.bytes / 1024,
                it.limit,
            );
        }
        *self.totals.entry(priority).or_default() += bytes;
        for it in self.headroom.iter().filter(|it| !it.is_rlimit) {
            *charges.entry((it.limit.clone(), priority)).or_default() += bytes;
            *self.charges.entry((it.limit.clone(), priority)).or_default() += bytes;
        }
        Ok(())
    }

    /// Charged memory may not show in the headroom: it may be untouched so far, or be counted
    /// against perftap's own cgroup. So it is subtracted from the share, and not added back to the
    /// headroom.
    fn left(&self, charges: &Charges, headroom: &Headroom, priority: Priority) -> u64 {
        let charged = match headroom.is_rlimit {
            true => self.totals.get(&priority),
            false => charges.get(&(headroom.limit.clone(), priority)),
        };
        priority.share_of(headroom.bytes).saturating_sub(charged.copied().unwrap_or(0))
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        let mut charges = lock(&self.budget.0);
        for (key, bytes) in &self.charges {
            charges.entry(key.clone()).and_modify(|it| *it -= bytes);
        }
        charges.retain(|_, bytes| *bytes > 0);
    }
}
