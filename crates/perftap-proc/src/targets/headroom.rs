//! How much more memory a process can allocate under each of its limits.

use procfs_core::FromRead;
use procfs_core::process::{Limit, LimitValue, Limits};

use super::cgroup::Cgroup;
use crate::Status;
use crate::counters::{MemInfo, value_of};

const CAP_IPC_LOCK: u64 = 1 << 14;

/// What is left under one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headroom {
    /// The limit's name in messages. It is identical for processes that share the limit.
    pub limit: String,
    /// Whether the limit is the process's own, rather than a cgroup's or the machine's.
    pub is_rlimit: bool,
    /// In bytes.
    pub bytes: u64,
}

/// The soft resource limits of a process, in bytes; `None` where there is none.
#[derive(Default)]
pub struct ResourceLimits {
    /// `RLIMIT_STACK`.
    pub stack: Option<u64>,
    address_space: Option<u64>,
    data: Option<u64>,
    locked: Option<u64>,
}

impl ResourceLimits {
    /// Unlike `prlimit`, this needs no privilege.
    pub fn of(tid: u32) -> Self {
        let Ok(limits) = Limits::from_file(format!("/proc/{tid}/limits")) else {
            return Self::default();
        };
        let soft = |limit: Limit| match limit.soft_limit {
            LimitValue::Value(bytes) => Some(bytes),
            LimitValue::Unlimited => None,
        };
        Self {
            stack: soft(limits.max_stack_size),
            address_space: soft(limits.max_address_space),
            data: soft(limits.max_data_size),
            locked: soft(limits.max_locked_memory),
        }
    }
}

impl Headroom {
    /// The headroom under each limit of a process. `may_lock_all` tells whether its code calls
    /// `mlockall`.
    pub fn of(pid: u32, may_lock_all: bool) -> Vec<Self> {
        let tid = crate::non_exiting_thread(pid).unwrap_or(pid);
        let mut all = Self::of_machine();
        all.extend(Cgroup::of(tid, "memory").iter().filter_map(Self::of_cgroup));
        let Some(status) = Status::read(tid) else { return all };
        let limits = ResourceLimits::of(tid);
        let under = |limit: Option<u64>, option, used| {
            let bytes = limit?.checked_sub(status.bytes(used)?);
            Some((format!("pid {pid}'s `ulimit -{option}`"), bytes))
        };
        let capabilities = status.field("CapEff").and_then(|it| u64::from_str_radix(it, 16).ok());
        let is_locking = may_lock_all || status.bytes("VmLck") > Some(0);
        // `mlockall` needs the whole address space to be within the limit. If it is not, that fails
        // anyway.
        let locked = under(limits.locked, 'l', "VmSize").filter(|it| {
            it.1.is_some() && is_locking && capabilities.is_some_and(|it| it & CAP_IPC_LOCK == 0)
        });
        let own =
            [under(limits.address_space, 'v', "VmSize"), under(limits.data, 'd', "VmData"), locked];
        all.extend(own.into_iter().flatten().map(|(limit, bytes)| Self {
            limit,
            is_rlimit: true,
            bytes: bytes.unwrap_or(0),
        }));
        all
    }

    fn of_machine() -> Vec<Self> {
        const NEVER_OVERCOMMIT: u8 = 2;
        let meminfo = MemInfo::read();
        let uncommitted = || Some(meminfo.commit_limit?.saturating_sub(meminfo.committed?));
        let is_strict = crate::sysctl("vm/overcommit_memory") == Some(NEVER_OVERCOMMIT);
        let limits = [
            ("the machine's memory", meminfo.available),
            ("the machine's commit limit", uncommitted().filter(|_| is_strict)),
        ];
        limits
            .into_iter()
            .filter_map(|(limit, bytes)| {
                Some(Self { limit: limit.into(), is_rlimit: false, bytes: bytes? })
            })
            .collect()
    }

    /// A long-running cgroup is full of page cache, which the kernel reclaims on demand.
    fn of_cgroup(cgroup: &Cgroup) -> Option<Self> {
        const UNLIMITED: u64 = 1 << 62;
        let number = |name| cgroup.read(name)?.trim().parse::<u64>().ok();
        let limits =
            ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter().filter_map(number);
        let limit = limits.min().filter(|&it| it < UNLIMITED)?;
        let (used, cache) = match number("memory.current") {
            Some(used) => (used, ["active_file", "inactive_file"]),
            None => {
                (number("memory.usage_in_bytes")?, ["total_active_file", "total_inactive_file"])
            }
        };
        let statistics = cgroup.read("memory.stat").unwrap_or_default();
        let cache: u64 = cache.into_iter().filter_map(|key| value_of(&statistics, key)).sum();
        let bytes = limit.saturating_sub(used.saturating_sub(cache));
        Some(Self {
            limit: format!("the memory limit of cgroup {}", cgroup.path),
            is_rlimit: false,
            bytes,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustix::process::{Resource, getrlimit};

    use super::*;

    #[test]
    fn the_limits_file_agrees_with_getrlimit() {
        let limits = ResourceLimits::of(std::process::id());
        let expected = [Resource::Stack, Resource::Memlock].map(|it| getrlimit(it).current);
        assert_eq!([limits.stack, limits.locked], expected);
    }

    #[test]
    fn page_cache_counts_as_headroom_in_both_versions() {
        let headroom = |files: &[(&str, &str)]| {
            let folder = tempfile::tempdir().unwrap();
            files
                .iter()
                .for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
            Headroom::of_cgroup(&Cgroup { folder: folder.path().into(), path: "/a".into() })
                .map(|it| it.bytes)
        };
        let used = [
            ("memory.current", "990\n"),
            ("memory.stat", "anon 700\ninactive_file 200\nactive_file 90\n"),
        ];
        let version_2 =
            |max, high| headroom(&[used[0], used[1], ("memory.max", max), ("memory.high", high)]);
        assert_eq!(version_2("1000\n", "max\n"), Some(300));
        assert_eq!(version_2("1000\n", "750\n"), Some(50));
        assert_eq!(version_2("max\n", "max\n"), None);
        let used = [
            ("memory.usage_in_bytes", "990\n"),
            ("memory.stat", "active_file 1\ntotal_active_file 90\n"),
        ];
        let version_1 = |limit| headroom(&[used[0], used[1], ("memory.limit_in_bytes", limit)]);
        assert_eq!(version_1("1000\n"), Some(100));
        assert_eq!(version_1("9223372036854771712\n"), None);
    }
}
