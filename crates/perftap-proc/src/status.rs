//! The `status` file of a process or thread: proc_pid_status(5).

use crate::read::read_lossy;

/// The `status` file of a process or thread.
pub struct Status(String);

impl Status {
    /// `None` once it has gone.
    pub fn read(id: u32) -> Option<Self> {
        read_lossy(format!("/proc/{id}/status")).ok().map(Self)
    }

    /// The same, if the thread belongs to this process.
    pub fn of_thread(pid: u32, tid: u32) -> Option<Self> {
        read_lossy(format!("/proc/{pid}/task/{tid}/status")).ok().map(Self)
    }

    /// A thread's voluntary and involuntary context switches.
    pub fn context_switches(&self) -> Option<(u64, u64)> {
        // They are among the last lines.
        let count =
            |key| self.0.lines().rev().find_map(|it| it.strip_prefix(key))?.trim().parse().ok();
        count("voluntary_ctxt_switches:").zip(count("nonvoluntary_ctxt_switches:"))
    }

    /// The value of a line, such as `Tgid`.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }

    /// A size such as `VmSize`, in bytes.
    pub fn bytes(&self, key: &str) -> Option<u64> {
        Some(self.field(key)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    }
}

/// The value of a line of a process's or thread's `status` file, such as `Tgid`.
pub fn status_field(id: u32, key: &str) -> Option<String> {
    Some(Status::read(id)?.field(key)?.to_owned())
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status_field(tid, "Tgid")?.parse().ok()
}

/// The id of a process or thread in its own (innermost) pid namespace.
pub fn inner_id(id: u32) -> Option<u32> {
    status_field(id, "NSpid")?.split_whitespace().last()?.parse().ok()
}

/// The real user id of a process.
pub fn uid(pid: u32) -> Option<u32> {
    status_field(pid, "Uid")?.split_whitespace().next()?.parse().ok()
}

/// The credentials that decide who may inspect a thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    /// The real, effective and saved user id.
    pub uids: [u32; 3],
    /// The same for its group.
    pub gids: [u32; 3],
    /// The permitted capabilities.
    pub capabilities: u64,
}

/// A thread's credentials, from a single read so that the fields are consistent.
pub fn credentials(tid: u32) -> Option<Credentials> {
    let status = Status::read(tid)?;
    let ids = |key| {
        let ids: Vec<u32> = status.field(key)?.split_whitespace().flat_map(str::parse).collect();
        ids.first_chunk().copied()
    };
    let capabilities = u64::from_str_radix(status.field("CapPrm")?, 16).ok()?;
    Some(Credentials { uids: ids("Uid")?, gids: ids("Gid")?, capabilities })
}
