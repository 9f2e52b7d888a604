//! What the scheduler says about a thread: its `schedstat`, `sched` and `syscall` files.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use procfs_core::FromRead;
use procfs_core::process::Schedstat;

use crate::read::read_lossy;
use crate::stat::thread_stat;

/// The three fields of `schedstat`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SchedStat {
    /// Its CPU time, in nanoseconds.
    pub cpu_time: u64,
    /// The time that it has waited for a CPU.
    pub run_delay: u64,
    /// How often it has been switched in; 0 on a kernel that does not count.
    pub pcount: u64,
}

/// An open `schedstat` file, which is cheaper to read again than to reopen.
pub struct SchedStatFile(File);

impl SchedStatFile {
    /// `None` also on a kernel without `CONFIG_SCHED_INFO`.
    pub fn open(pid: u32, tid: u32) -> Option<Self> {
        File::open(format!("/proc/{pid}/task/{tid}/schedstat")).ok().map(Self)
    }

    /// `None` once the thread has exited.
    pub fn read(&self) -> Option<SchedStat> {
        let mut text = [0; 64];
        let length = self.0.read_at(&mut text, 0).ok()?;
        let Schedstat { sum_exec_runtime, run_delay, pcount } =
            Schedstat::from_read(&text[..length]).ok()?;
        Some(SchedStat { cpu_time: sum_exec_runtime, run_delay, pcount })
    }
}

impl AsRawFd for SchedStatFile {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// One thread's CPU time in nanoseconds.
pub fn thread_cpu_time(pid: u32, tid: u32) -> Option<u64> {
    let exact = SchedStatFile::open(pid, tid).and_then(|file| Some(file.read()?.cpu_time));
    exact.or_else(|| thread_stat(pid, tid).map(|stat| stat.user_time + stat.system_time))
}

/// Whether a thread's state is `R`. This reads as little as possible, so the answer is recent.
pub fn is_runnable(pid: u32, tid: u32) -> bool {
    let mut text = [0; 64];
    let Ok(file) = File::open(format!("/proc/{pid}/task/{tid}/stat")) else { return false };
    let length = file.read_at(&mut text, 0).unwrap_or(0);
    // `TID (NAME) STATE ...`, where only the name can hold a parenthesis.
    let after_name = text[..length].rsplit(|&byte| byte == b')').next();
    after_name.is_some_and(|rest| rest.starts_with(b" R"))
}

/// The fields of a `sched` file that perftap uses.
#[derive(Clone, Copy)]
pub struct SchedInfo {
    /// `se.exec_start`: when it last ran, in nanoseconds of its CPU's task clock.
    pub last_ran: u64,
    /// How often it has blocked.
    pub voluntary_switches: u64,
}

impl SchedInfo {
    /// `None` also on a kernel without the file.
    pub fn read(tid: u32) -> Option<Self> {
        let text = read_lossy(format!("/proc/{tid}/sched")).ok()?;
        // The first line has the thread's name. Times are milliseconds with six decimals.
        let field = |key: &str| {
            let line = text.lines().rev().find_map(|line| line.strip_prefix(key))?;
            line.split_once(':')?.1.trim().replace('.', "").parse().ok()
        };
        Some(Self {
            last_ran: field("se.exec_start ")?,
            voluntary_switches: field("nr_voluntary_switches ")?,
        })
    }
}

/// The number and the first argument of the system call in which a thread is blocked, if it is:
/// proc_pid_syscall(5).
pub fn blocking_syscall(tid: u32) -> io::Result<Option<(i64, u64)>> {
    Ok(parse_syscall(&fs::read_to_string(format!("/proc/{tid}/syscall"))?))
}

fn parse_syscall(line: &str) -> Option<(i64, u64)> {
    let (number, arguments) = line.split_once(" 0x")?;
    let first = u64::from_str_radix(arguments.split(' ').next()?, 16).ok()?;
    Some((number.parse().ok().filter(|&it| it >= 0)?, first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_may_be_blocked_outside_a_system_call() {
        let lines =
            ["56 0x4111 0x0 0x0 0x0 0x0 0x0 0x7ffc 0x4010\n", "-1 0x7ffc 0x4010\n", "running\n"];
        assert_eq!(lines.map(parse_syscall), [Some((56, 0x4111)), None, None]);
    }
}
