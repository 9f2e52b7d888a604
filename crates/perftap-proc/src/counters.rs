//! The kernel's counters for the machine, and a process's for I/O. An unreadable file gives empty values.

use std::collections::HashMap;

pub use procfs_core::DiskStat;
pub use procfs_core::net::DeviceStatus;
use procfs_core::net::InterfaceDeviceStatus;
pub use procfs_core::process::Io;
use procfs_core::{FromRead, LoadAverage, VmStat};

use crate::read::read_lossy;

/// The time that a CPU has spent in each state, in clock ticks. `user` and `nice` include guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of proc_stat(5)")]
pub struct CpuTimes {
    pub cpu: u32,
    pub user: u64,
    pub nice: u64,
    pub system: u64,
    pub idle: u64,
    pub iowait: u64,
    pub irq: u64,
    pub softirq: u64,
    pub steal: u64,
}

impl CpuTimes {
    /// Parses a line such as `cpu3 5 0 2 90 1 0 0 0 0 0`. Missing columns are 0.
    fn parse(line: &str) -> Option<Self> {
        let (cpu, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
        let mut columns = columns.split_whitespace().flat_map(str::parse::<u64>);
        let [user, nice, system, idle, iowait, irq, softirq, steal] =
            std::array::from_fn(|_| columns.next().unwrap_or(0));
        Some(Self { cpu: cpu.parse().ok()?, user, nice, system, idle, iowait, irq, softirq, steal })
    }
}

/// `/proc/stat`: proc_stat(5).
pub struct KernelStat {
    /// The CPUs that are online.
    pub cpus: Vec<CpuTimes>,
    /// Context switches since boot.
    pub context_switches: Option<u64>,
    /// Runnable threads, the reader included.
    pub running: Option<u64>,
}

impl KernelStat {
    /// Reads it.
    pub fn read() -> Self {
        Self::parse(&text("stat"))
    }

    fn parse(text: &str) -> Self {
        Self {
            cpus: text.lines().filter_map(CpuTimes::parse).collect(),
            context_switches: value_of(text, "ctxt"),
            running: value_of(text, "procs_running"),
        }
    }
}

/// `/proc/meminfo`, in bytes: proc_meminfo(5).
pub struct MemInfo {
    /// `MemTotal`.
    pub total: Option<u64>,
    /// `MemAvailable`.
    pub available: Option<u64>,
    /// `CommitLimit`.
    pub commit_limit: Option<u64>,
    /// `Committed_AS`.
    pub committed: Option<u64>,
}

impl MemInfo {
    /// Reads it.
    pub fn read() -> Self {
        let text = text("meminfo");
        let bytes = |key| Some(value_of(&text, key)? << 10);
        Self {
            total: bytes("MemTotal:"),
            available: bytes("MemAvailable:"),
            commit_limit: bytes("CommitLimit:"),
            committed: bytes("Committed_AS:"),
        }
    }
}

/// The virtual memory counters, by name.
pub fn vmstat() -> HashMap<String, i64> {
    parse("vmstat").map(|VmStat(values)| values).unwrap_or_default()
}

/// Disks, partitions and volumes.
pub fn disks() -> Vec<DiskStat> {
    text("diskstats").lines().flat_map(DiskStat::from_line).collect()
}

/// The network interfaces, in order of name.
pub fn interfaces() -> Vec<DeviceStatus> {
    let by_name = parse("net/dev").map(|InterfaceDeviceStatus(all)| all).unwrap_or_default();
    let mut all: Vec<_> = by_name.into_values().collect();
    all.sort_by(|one, other| one.name.cmp(&other.name));
    all
}

/// The threads of all processes.
pub fn threads() -> Option<u32> {
    Some(parse::<LoadAverage>("loadavg")?.max)
}

/// The open files of all processes.
pub fn open_files() -> Option<u64> {
    text("sys/fs/file-nr").split_whitespace().next()?.parse().ok()
}

/// A process's I/O: proc_pid_io(5).
pub fn io(pid: u32) -> Option<Io> {
    parse(&format!("{pid}/io"))
}

/// The number after a key, in lines such as `active_file 4096`.
pub(crate) fn value_of(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        line.strip_prefix(key)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok()
    })
}

fn text(name: &str) -> String {
    read_lossy(format!("/proc/{name}")).unwrap_or_default()
}

fn parse<T: FromRead>(name: &str) -> Option<T> {
    T::from_read(text(name).as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_keep_their_numbers_in_a_partial_stat_file() {
        let stat =
            KernelStat::parse("cpu  9 9 9 9\ncpu0 1 2 3 4\ncpu2 5 6 7 8 9 1 2 3 4 5\nctxt 7\n");
        let cpus: Vec<_> = stat.cpus.iter().map(|it| (it.cpu, it.idle, it.steal)).collect();
        assert_eq!(cpus, [(0, 4, 0), (2, 8, 3)]);
        assert_eq!((stat.context_switches, stat.running), (Some(7), None));
    }

    #[test]
    fn procfs_accepts_this_kernels_files() {
        assert!(vmstat()["pgfault"] > 0 && threads() > Some(0));
        assert!(interfaces().iter().any(|it| it.name == "lo"));
        assert_eq!(disks().len(), text("diskstats").lines().count());
        assert!(io(std::process::id()).unwrap().rchar > 0);
    }
}
