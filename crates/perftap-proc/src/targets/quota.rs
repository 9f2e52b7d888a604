//! The cgroup CPU quotas that throttle a process.

use std::fs;
use std::path::PathBuf;

use super::cgroup::{Cgroup, Membership};

/// A cgroup that has a CPU quota.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    folder: PathBuf,
    /// The cgroup's path.
    pub cgroup: String,
    /// The quota, in thousandths of a CPU.
    pub millicores: u32,
}

impl Quota {
    /// The quotas of a process's cgroups, and of their ancestors.
    pub fn above(cgroups: &Membership) -> Vec<Self> {
        Cgroup::above(cgroups, "cpu").into_iter().filter_map(Self::of).collect()
    }

    /// The total time for which it has been throttled, in nanoseconds, summed over CPUs.
    pub fn throttled(&self) -> Option<u64> {
        let statistics = fs::read_to_string(self.folder.join("cpu.stat")).ok()?;
        statistics.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_usec", time) => time.parse::<u64>().ok()?.checked_mul(1000),
            ("throttled_time", time) => time.parse().ok(),
            _ => None,
        })
    }

    /// Without a quota, version 2 has `max` and version 1 has -1.
    fn of(cgroup: Cgroup) -> Option<Self> {
        let read = |name| cgroup.read(name);
        let limit = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = limit.split_whitespace().map(|number| number.parse::<u64>().ok());
        let millicores = numbers.next()??.checked_mul(1000)?.checked_div(numbers.next()??)?;
        Some(Self {
            folder: cgroup.folder,
            cgroup: cgroup.path,
            millicores: millicores.try_into().ok()?,
        })
    }
}
