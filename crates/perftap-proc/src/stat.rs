//! The `stat` file of a process or thread: proc_pid_stat(5).

use std::{fs, io};

use crate::read::unless_exited;

/// The fields of a `stat` file that perftap uses. Times are in nanoseconds, in steps of a clock
/// tick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    /// The `comm`: at most 15 bytes.
    pub name: Vec<u8>,
    /// `R`, `S`, `D`, `T`, `Z` and so on. A process whose main thread has ended shows `Z`.
    pub state: u8,
    /// The parent's pid.
    pub parent: u32,
    /// Whether it is a kernel thread.
    pub is_kernel_thread: bool,
    /// Whether it is a thread that the kernel runs for the process, as for io_uring or vhost.
    pub is_kernel_worker: bool,
    /// Whether the thread, or the process's first, has begun to exit.
    pub is_exiting: bool,
    /// `PF_FORKNOEXEC`: it has been forked and has not called exec since.
    pub is_fork_no_exec: bool,
    /// Page faults that needed no I/O.
    pub minor_faults: u64,
    /// Page faults that needed I/O.
    pub major_faults: u64,
    /// CPU time in user mode.
    pub user_time: u64,
    /// CPU time in the kernel.
    pub system_time: u64,
    /// CPU time in user mode of the children that it has reaped, and theirs.
    pub children_user_time: u64,
    /// The same, in the kernel.
    pub children_system_time: u64,
    /// How many threads it has, an ended main thread included.
    pub threads: u32,
    /// When it started, since boot. With the pid, this identifies a process.
    pub start_time: u64,
    /// The CPU that it last ran on.
    pub cpu: u32,
    /// Where its `brk` heap starts; 0 unless this user may inspect it.
    pub heap_start: u64,
}

impl Stat {
    /// Whether every thread has ended.
    pub fn has_exited(&self) -> bool {
        matches!(self.state, b'Z' | b'X') && self.threads <= 1
    }

    fn parse(text: &[u8]) -> Option<Self> {
        const PF_EXITING: u64 = 0x4;
        const PF_IO_WORKER: u64 = 0x10;
        const PF_FORKNOEXEC: u64 = 0x40;
        const PF_USER_WORKER: u64 = 0x4000;
        const PF_KTHREAD: u64 = 0x0020_0000;
        // The name may hold spaces and brackets of its own.
        let open = text.iter().position(|&byte| byte == b'(')?;
        let close = text.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<&str> =
            str::from_utf8(text.get(close + 1..)?).ok()?.split_ascii_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        Some(Self {
            name: text.get(open + 1..close)?.to_vec(),
            state: *fields.first()?.as_bytes().first()?,
            parent: field(4)? as u32,
            is_kernel_thread: field(9)? & PF_KTHREAD != 0,
            is_kernel_worker: field(9)? & (PF_IO_WORKER | PF_USER_WORKER) != 0,
            is_exiting: field(9)? & PF_EXITING != 0,
            is_fork_no_exec: field(9)? & PF_FORKNOEXEC != 0,
            minor_faults: field(10)?,
            major_faults: field(12)?,
            user_time: field(14)? * tick,
            system_time: field(15)? * tick,
            children_user_time: field(16)? * tick,
            children_system_time: field(17)? * tick,
            threads: field(20)? as u32,
            start_time: field(22)? * tick,
            cpu: field(39).unwrap_or_default() as u32,
            heap_start: field(47).unwrap_or_default(),
        })
    }
}

/// A process's state, summed over its threads; `None` after any error.
pub fn stat(pid: u32) -> Option<Stat> {
    try_stat(pid).ok()?
}

/// Like [`stat`], but `None` only if the process is gone.
pub fn try_stat(pid: u32) -> io::Result<Option<Stat>> {
    read(format!("/proc/{pid}/stat"))
}

/// One thread's state; `None` after any error.
pub fn thread_stat(pid: u32, tid: u32) -> Option<Stat> {
    try_thread_stat(pid, tid).ok()?
}

/// Like [`thread_stat`], but `None` only if the thread is gone.
pub fn try_thread_stat(pid: u32, tid: u32) -> io::Result<Option<Stat>> {
    read(format!("/proc/{pid}/task/{tid}/stat"))
}

/// Whether a thread is known to be gone, or a zombie.
pub fn has_thread_exited(pid: u32, tid: u32) -> bool {
    try_thread_stat(pid, tid).is_ok_and(|it| it.is_none_or(|it| matches!(it.state, b'Z' | b'X')))
}

fn read(path: String) -> io::Result<Option<Stat>> {
    let parse = |text: Vec<u8>| Stat::parse(&text).ok_or(io::ErrorKind::InvalidData.into());
    unless_exited(fs::read(path))?.map(parse).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_the_fields_after_it() {
        let line = b"7 (a) R 9 (\xff) S 1 7 7 0 -1 4194304 11 0 12 0 3 4 5 6 20 0 2 0 99 0 0\n";
        let stat = Stat::parse(line).unwrap();
        assert_eq!(stat.name, b"a) R 9 (\xff");
        assert_eq!((stat.state, stat.parent, stat.threads), (b'S', 1, 2));
        assert_eq!((stat.user_time, stat.children_system_time), (30_000_000, 60_000_000));
    }
}
