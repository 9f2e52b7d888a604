//! A process's CPU time, as the kernel accounts for it.

use perftap_proc as proc;
use perftap_sys::clock;

/// CPU time in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Time {
    pub(crate) total: u64,
    /// The part spent in the kernel, which is known only in whole clock ticks.
    pub(crate) system: u64,
}

impl std::ops::Add for Time {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { total: self.total + other.total, system: self.system + other.system }
    }
}

impl Time {
    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        Self {
            total: self.total.saturating_sub(other.total),
            system: self.system.saturating_sub(other.system),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) own: Time,
    /// Of the children that it has reaped, and theirs.
    pub(crate) reaped: Time,
    pub(crate) parent: u32,
    /// Distinguishes this process from a later one with its pid; 0 before the first reading.
    pub(crate) start_time: u64,
    pub(crate) has_exited: bool,
}

impl Usage {
    /// `None` once the process has been reaped.
    pub(crate) fn read(pid: u32, before: &Self) -> Option<Self> {
        let total = clock::process_cpu_time(pid)?;
        // Nothing else changes unless it has run, so skip `/proc` for sleeping processes.
        if total == before.own.total && before.start_time != 0 {
            return Some(*before);
        }
        let stat = proc::stat(pid).filter(|it| [0, it.start_time].contains(&before.start_time))?;
        let reaped = stat.children_user_time + stat.children_system_time;
        Some(Self {
            own: Time { total, system: stat.system_time },
            reaped: Time { total: reaped, system: stat.children_system_time },
            parent: stat.parent,
            start_time: stat.start_time,
            has_exited: stat.has_exited(),
        })
    }
}
