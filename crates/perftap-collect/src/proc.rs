//! Readers of `/proc`. A process can exit at any moment, so each returns `None` or an empty result
//! on failure.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::fd_broker::{self, FdRequest};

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

/// Fails unless `/proc` belongs to the caller's pid namespace; otherwise its pids would name other
/// processes.
pub fn check_mount() -> anyhow::Result<()> {
    anyhow::ensure!(
        fs::read_link("/proc/self")
            .is_ok_and(|own| own == Path::new(&std::process::id().to_string())),
        "/proc is missing, or belongs to another pid namespace; mount it, as `unshare \
         --mount-proc` does"
    );
    Ok(())
}

/// A process's state, summed over its threads.
pub fn stat(pid: u32) -> Option<Stat> {
    Stat::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
}

/// One thread's state.
pub fn thread_stat(pid: u32, tid: u32) -> Option<Stat> {
    Stat::parse(&fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?)
}

/// One thread's CPU time in nanoseconds.
pub fn thread_cpu_time(pid: u32, tid: u32) -> Option<u64> {
    let exact = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok();
    exact
        .and_then(|text| text.split(' ').next()?.parse().ok())
        .or_else(|| thread_stat(pid, tid).map(|stat| stat.user_time + stat.system_time))
}

/// A thread's name.
pub fn thread_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    name.pop();
    Some(name)
}

/// The `status` file of a process or thread.
pub struct Status(String);

impl Status {
    /// `None` once it has gone.
    pub fn read(id: u32) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{id}/status")).ok()?).into()))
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

/// A variable of the environment that a process began with.
pub fn env_var(pid: u32, name: &str) -> Option<OsString> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(OsString::from_vec(value.to_vec()))
}

/// The real user id of a process.
pub fn uid(pid: u32) -> Option<u32> {
    status_field(pid, "Uid")?.split_whitespace().next()?.parse().ok()
}

/// The owner of a process's `/proc` files: its user, or root if it is not dumpable or has gained
/// privileges.
pub fn owner(pid: u32) -> Option<u32> {
    use std::os::unix::fs::MetadataExt;
    Some(fs::metadata(format!("/proc/{}/maps", non_exiting_thread(pid)?)).ok()?.uid())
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

/// Every process that is visible.
pub fn pids() -> Vec<u32> {
    numbered_entries(Path::new("/proc"))
}

/// The threads of a process.
pub fn tasks(pid: u32) -> Vec<u32> {
    numbered_entries(Path::new(&format!("/proc/{pid}/task")))
}

/// The open descriptors of a thread.
pub fn descriptors(tid: u32) -> Vec<u32> {
    numbered_entries(Path::new(&format!("/proc/{tid}/fd")))
}

/// The child processes of a process, ended ones that it has not reaped included.
pub fn children(pid: u32) -> Vec<u32> {
    // Each thread lists only its own children, and some kernels list none. Asking every process for
    // its parent is also cheaper than asking thousands of threads.
    const MANY_THREADS: usize = 256;
    let threads = tasks(pid);
    if threads.len() > MANY_THREADS || !Path::new("/proc/thread-self/children").exists() {
        let is_child = |&other: &u32| stat(other).is_some_and(|stat| stat.parent == pid);
        return pids().into_iter().filter(is_child).collect();
    }
    let lists = threads
        .iter()
        .filter_map(|tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok());
    lists.flat_map(|list| list.split(' ').flat_map(str::parse).collect::<Vec<u32>>()).collect()
}

fn numbered_entries(folder: &Path) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A line of a `maps` file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapsEntry {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// Whether it may hold code.
    pub executable: bool,
    /// Where in the file it starts.
    pub offset: u64,
    /// The major and minor number of the file's device.
    pub device: (u32, u32),
    /// The file's inode; 0 without a file.
    pub inode: u64,
    /// The file's path, perhaps with ` (deleted)` after it; a name in brackets; or nothing.
    pub path: PathBuf,
}

impl MapsEntry {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (permissions, offset) = (field()?, field()?);
        let (major, minor) = field()?.split_once(':')?;
        let inode = field()?.parse().ok()?;
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            executable: permissions.contains('x'),
            offset: hex(offset)?,
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode,
            path: OsString::from_vec(unescape_newlines(path)).into(),
        })
    }
}

/// A path as a [`MapsEntry`] has it, in which a literal `\012` cannot be told from a newline.
pub fn as_in_maps(path: &Path) -> PathBuf {
    OsString::from_vec(unescape_newlines(path.as_os_str().as_encoded_bytes())).into()
}

/// `maps` escapes a newline in a path as `\012`, and nothing else.
fn unescape_newlines(mut path: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(path.len());
    while let Some(at) = path.windows(4).position(|it| it == b"\\012") {
        plain.extend(path[..at].iter().chain(b"\n"));
        path = &path[at + 4..];
    }
    plain.extend(path);
    plain
}

/// A thread of the process that still has its memory and files: not the first, if that has ended.
/// `None` also if this user may not inspect it.
pub fn live_thread(pid: u32) -> Option<u32> {
    first_thread(pid, |&tid| fs::read_link(format!("/proc/{tid}/exe")).is_ok())
}

/// Like [`live_thread`], but it also works for another user's process.
pub fn non_exiting_thread(pid: u32) -> Option<u32> {
    let remains = |it: Stat| !it.is_exiting && !it.is_kernel_thread;
    live_thread(pid)
        .or_else(|| first_thread(pid, |&tid| thread_stat(pid, tid).is_some_and(remains)))
}

fn first_thread(pid: u32, is_wanted: impl Fn(&u32) -> bool) -> Option<u32> {
    Some(pid).filter(&is_wanted).or_else(|| tasks(pid).into_iter().find(is_wanted))
}

/// The memory mappings of a process, in order of address.
pub fn maps(pid: u32) -> Vec<MapsEntry> {
    let text = maps_text(non_exiting_thread(pid).unwrap_or(pid));
    text.unwrap_or_default().split(|&byte| byte == b'\n').filter_map(MapsEntry::parse).collect()
}

/// The executable `MAP_SHARED` mappings of a thread's process, or `None` if its `maps` cannot be
/// read.
pub fn shared_code(tid: u32) -> Option<Vec<MapsEntry>> {
    // The permissions are the second field: `7f3c2a400000-7f3c2a600000 r-xs 00000000 …`.
    let is_shared = |line: &&[u8]| {
        line.split(|&byte| byte == b' ').nth(1).is_some_and(|it| it.ends_with(b"xs"))
    };
    let text = maps_text(tid)?;
    Some(text.split(|&byte| byte == b'\n').filter(is_shared).filter_map(MapsEntry::parse).collect())
}

/// The text of a thread's `maps` file.
pub(crate) fn maps_text(tid: u32) -> Option<Vec<u8>> {
    let mut file = match fs::File::open(format!("/proc/{tid}/maps")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            fd_broker::open(FdRequest::Maps(tid)).ok()?
        }
        file => file.ok()?,
    };
    let mut text = Vec::new();
    file.read_to_end(&mut text).ok().map(|_| text)
}

/// The value of a sysctl, such as `kernel/perf_event_paranoid`.
pub fn sysctl<T: FromStr>(name: &str) -> Option<T> {
    fs::read_to_string(Path::new("/proc/sys").join(name)).ok()?.trim().parse().ok()
}

/// The numbers in a list such as `0-3,8`.
pub(crate) fn parse_cpu_list(list: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The CPUs that are online.
pub fn online_cpus() -> Vec<u32> {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    // Containers often have a virtualized /proc/stat, and sometimes no /sys.
    fs::read_to_string("/sys/devices/system/cpu/online")
        .map_or_else(|_| stat.lines().filter_map(number).collect(), |list| parse_cpu_list(&list))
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

    #[test]
    fn a_mapped_path_may_hold_spaces() {
        let line = b"7f00-8f00 r-xp 00002000 fe:01 42      /opt/my app/lib.so (deleted)";
        let entry = MapsEntry::parse(line).unwrap();
        assert_eq!((entry.start, entry.end, entry.offset), (0x7f00, 0x8f00, 0x2000));
        assert_eq!((entry.executable, entry.device, entry.inode), (true, (0xfe, 1), 42));
        assert_eq!(entry.path, Path::new("/opt/my app/lib.so (deleted)"));
    }

    #[test]
    fn cpu_lists_have_ranges_and_holes() {
        assert_eq!(parse_cpu_list("0-2,5,8-9\n"), [0, 1, 2, 5, 8, 9]);
    }
}
