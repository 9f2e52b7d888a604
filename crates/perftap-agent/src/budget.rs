//! How much of a target's memory the agent may take: a share of what is left under each of its limits.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use perftap_collect::targets::Headroom;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Need {
    /// Patches, and the least that a thread needs to record. They may take half of the headroom.
    Required,
    /// Larger buffers and tables, which only save time. They may take an eighth.
    Optional,
}

impl Need {
    fn share_of(self, headroom: u64) -> u64 {
        headroom / if self == Self::Required { 2 } else { 8 }
    }
}

/// What has been charged, by limit and need.
type Charges = FxHashMap<(String, Need), u64>;

/// What a session's agents have taken together. Processes of one cgroup share its headroom.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Mutex<Charges>>);

/// What one agent and its forks have taken. Dropping it returns that to the budget.
pub(crate) struct Account {
    budget: Budget,
    charges: Charges,
    pub may_lock_all: bool,
    /// As it was last measured; then for which process that was, and when.
    headroom: Vec<Headroom>,
    measured: (u32, Instant),
}

impl Budget {
    /// For a process; `may_lock_all` if its code calls `mlockall`.
    pub fn open_account(&self, pid: u32, may_lock_all: bool) -> Account {
        let (headroom, measured) = (Headroom::of(pid, may_lock_all), (pid, Instant::now()));
        Account {
            budget: self.clone(),
            charges: Charges::default(),
            may_lock_all,
            headroom,
            measured,
        }
    }
}

impl Account {
    /// How much more could be charged.
    pub fn allowance(&self, need: Need) -> u64 {
        let charges = lock(&self.budget.0);
        self.headroom.iter().map(|it| left(&charges, it, need)).min().unwrap_or(u64::MAX)
    }

    /// Whether memory is so plentiful that a thread may have more than it has been seen to need.
    pub fn is_ample(&self) -> bool {
        self.allowance(Need::Optional) >= 16 << 20
    }

    /// Charges memory that a process is about to get.
    pub fn charge(&mut self, pid: u32, bytes: u64, need: Need) -> Result<()> {
        const MAX_AGE: Duration = Duration::from_millis(20);
        if self.measured.0 != pid || self.measured.1.elapsed() > MAX_AGE {
            (self.headroom, self.measured) =
                (Headroom::of(pid, self.may_lock_all), (pid, Instant::now()));
        }
        let mut charges = lock(&self.budget.0);
        for it in &self.headroom {
            ensure!(
                bytes <= left(&charges, it, need),
                "the agent needs {} KiB of its memory, and may take only half of the {} KiB that are left under {}; \
                 raise that, trace fewer functions with --include, or use `--mode sample`",
                bytes.div_ceil(1024),
                it.bytes / 1024,
                it.limit,
            );
        }
        for it in &self.headroom {
            *charges.entry((it.limit.clone(), need)).or_default() += bytes;
            *self.charges.entry((it.limit.clone(), need)).or_default() += bytes;
        }
        Ok(())
    }
}

/// What has been charged may not show in the headroom: it may be untouched so far, or be counted against
/// perftap's own cgroup. So it is taken from the share, and not added back to the headroom.
fn left(charges: &Charges, headroom: &Headroom, need: Need) -> u64 {
    let charged = charges.get(&(headroom.limit.clone(), need)).copied().unwrap_or(0);
    need.share_of(headroom.bytes).saturating_sub(charged)
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut charges = lock(&self.budget.0);
        for (key, bytes) in &self.charges {
            charges.entry(key.clone()).and_modify(|it| *it -= bytes);
        }
        charges.retain(|_, bytes| *bytes > 0);
    }
}
