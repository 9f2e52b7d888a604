//! How much more memory a process can allocate under each of its limits.

use std::fs;

use super::cgroup::Cgroup;

use crate::Status;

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

/// The soft resource limits of a process.
pub struct ResourceLimits(String);

impl ResourceLimits {
    /// Unlike `prlimit`, this needs no privilege.
    pub fn of(tid: u32) -> Self {
        Self(fs::read_to_string(format!("/proc/{tid}/limits")).unwrap_or_default())
    }

    /// The limit with a name such as `Max stack size`; `None` if there is none.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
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
        let under = |name, option, used| {
            let bytes = limits.get(name)?.checked_sub(status.bytes(used)?);
            Some((format!("pid {pid}'s `ulimit -{option}`"), bytes))
        };
        let capabilities = status.field("CapEff").and_then(|it| u64::from_str_radix(it, 16).ok());
        let is_locking = may_lock_all || status.bytes("VmLck") > Some(0);
        // `mlockall` needs the whole address space to be within the limit. If it is not, that fails
        // anyway.
        let locked = under("Max locked memory", 'l', "VmSize").filter(|it| {
            it.1.is_some() && is_locking && capabilities.is_some_and(|it| it & CAP_IPC_LOCK == 0)
        });
        let own = [
            under("Max address space", 'v', "VmSize"),
            under("Max data size", 'd', "VmData"),
            locked,
        ];
        all.extend(own.into_iter().flatten().map(|(limit, bytes)| Self {
            limit,
            is_rlimit: true,
            bytes: bytes.unwrap_or(0),
        }));
        all
    }

    fn of_machine() -> Vec<Self> {
        const NEVER_OVERCOMMIT: u8 = 2;
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let field = |key| Some(value_of(&meminfo, key)? << 10);
        let uncommitted = || Some(field("CommitLimit:")?.saturating_sub(field("Committed_AS:")?));
        let is_strict = crate::sysctl("vm/overcommit_memory") == Some(NEVER_OVERCOMMIT);
        let limits = [
            ("the machine's memory", field("MemAvailable:")),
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

/// The number after a key, in lines such as `active_file 4096`.
fn value_of(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        line.strip_prefix(key)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
