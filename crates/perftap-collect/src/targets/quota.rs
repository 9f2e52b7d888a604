//! The CPU quotas that hold a process back.

use std::fs;
use std::path::{Path, PathBuf};

use super::group::Hierarchy;

/// A cgroup that has a CPU quota.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    folder: PathBuf,
    /// The cgroup's path.
    pub cgroup: String,
    /// The quota, in thousandths of a core.
    pub millicores: u32,
}

impl Quota {
    /// Those of the cgroups in a process's `/proc/PID/cgroup`, and of the cgroups above them.
    pub fn above(cgroups: &str) -> Vec<Self> {
        let mut quotas = Vec::new();
        for hierarchy in Hierarchy::mounted().iter().filter(|it| it.has("") || it.has("cpu")) {
            let own = cgroups.lines().find_map(|line| hierarchy.folder_of(Path::new(line)));
            let levels = own.iter().flat_map(|own| own.ancestors()).map_while(|folder| {
                Some((
                    folder,
                    hierarchy.root.join(folder.strip_prefix(&hierarchy.mount_point).ok()?),
                ))
            });
            quotas.extend(levels.filter_map(|(folder, cgroup)| Self::at(folder, &cgroup)));
        }
        quotas
    }

    /// For how many nanoseconds it has held its processes back so far, added up over the cores.
    pub fn throttled(&self) -> Option<u64> {
        let statistics = fs::read_to_string(self.folder.join("cpu.stat")).ok()?;
        statistics.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_usec", time) => time.parse::<u64>().ok()?.checked_mul(1000),
            ("throttled_time", time) => time.parse().ok(),
            _ => None,
        })
    }

    /// Without a quota, version 2 has `max` and version 1 has -1.
    fn at(folder: &Path, cgroup: &Path) -> Option<Self> {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        let limit = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = limit.split_whitespace().map(|number| number.parse::<u64>().ok());
        let millicores = numbers.next()??.checked_mul(1000)?.checked_div(numbers.next()??)?;
        let cgroup = cgroup.components().collect::<PathBuf>().to_string_lossy().into_owned();
        Some(Self { folder: folder.into(), cgroup, millicores: millicores.try_into().ok()? })
    }
}
