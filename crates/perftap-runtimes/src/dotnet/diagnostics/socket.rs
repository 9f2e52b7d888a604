//! Finds a runtime's diagnostics socket, as the process itself sees the file system.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use perftap_proc as proc;
use perftap_sys::handle::{self, path_of};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// How the name of each socket begins. The pid in the process's own namespace follows.
pub(super) const PREFIX: &str = "dotnet-diagnostic-";

/// Connects to the diagnostics socket of a process, and checks that this process owns it. Neither
/// the call nor the stream blocks. This is the only step that needs permission over the process.
pub(super) fn connect(pid: u32) -> io::Result<UnixStream> {
    let root = handle::open(proc::paths::root(pid))?;
    let folder = handle::in_root(root, &temp_dir(pid), OFlags::DIRECTORY)?;
    let mut failure = io::Error::from(ErrorKind::NotFound);
    for name in socket_names(pid, &folder) {
        match connect_in(&folder, &name, pid) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Where a process's runtime puts its socket.
pub(super) fn temp_dir(pid: u32) -> PathBuf {
    let folder = proc::env_var(pid, "TMPDIR").filter(|it| !it.is_empty());
    let folder = PathBuf::from(folder.unwrap_or("/tmp".into()));
    fs::read_link(proc::paths::cwd(pid)).unwrap_or_default().join(folder)
}

/// The environment variable with which a process has disabled its socket, if any.
pub(super) fn disabling_variable(pid: u32) -> Option<String> {
    let names = ["DOTNET_", "COMPlus_"].into_iter().flat_map(|prefix| {
        ["EnableDiagnostics", "EnableDiagnostics_IPC"].map(|name| format!("{prefix}{name}"))
    });
    names.into_iter().find(|name| proc::env_var(pid, name).is_some_and(|value| value == "0"))
}

/// The name ends in the process's start time, which may read differently in other namespaces.
fn socket_names(pid: u32, folder: &OwnedFd) -> Vec<String> {
    let start = format!("{PREFIX}{}-", proc::inner_id(pid).unwrap_or(pid));
    if ["pid", "time"].into_iter().all(|kind| proc::shares_namespace(pid, kind)) {
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let name = |stat: proc::Stat| format!("{start}{}-socket", stat.start_time / tick);
        return Vec::from_iter(proc::stat(pid).map(name));
    }
    let entries = fs::read_dir(path_of(folder)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.starts_with(&start) && name.ends_with("-socket")).collect()
}

fn connect_in(folder: &OwnedFd, name: &str, pid: u32) -> io::Result<UnixStream> {
    let foreign = || io::Error::other("its diagnostics socket belongs to another process");
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, name, flags, Mode::empty())?;
    let stat = rustix::fs::fstat(&file)?;
    let uids = proc::status_field(pid, "Uid").unwrap_or_default();
    if FileType::from_raw_mode(stat.st_mode) != FileType::Socket
        || !uids.split_whitespace().any(|uid| uid.parse() == Ok(stat.st_uid))
    {
        return Err(foreign());
    }
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path_of(&file))?)?;
    let listener = perftap_sys::users::peer(&socket)?.pid;
    (listener == pid).then(|| socket.into()).ok_or_else(foreign)
}
