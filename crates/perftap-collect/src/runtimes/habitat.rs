//! A process's view of the files, through which those that its runtime writes are reached.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use perftap_sys::handle::{self, path_of};
use rustix::fs::{FileType, OFlags, fstat};
use rustix::time::{ClockId, clock_gettime};

use crate::proc;
use crate::secrets::{self, Secret};

/// What is needed to find a process's files and to trust them, also once it has exited.
#[derive(Clone)]
pub struct Habitat {
    pub(super) pid: u32,
    pub(super) inner_pid: u32,
    pub(super) uid: u32,
    /// When its program began, on perftap's clock; negative if that clock is younger.
    pub(super) started: i64,
    /// By how much its `CLOCK_MONOTONIC` is ahead.
    pub(super) clock_lead: i64,
    /// The folders in which it may have begun.
    pub(super) folders: Vec<Arc<OwnedFd>>,
    /// `None` for another account's process, whose files only the service can open.
    root: Option<Arc<OwnedFd>>,
}

impl Habitat {
    /// That of a running process.
    pub fn of(pid: u32) -> Option<Self> {
        let thread = proc::remaining_thread(pid)?;
        let folder = |name| handle::open(format!("/proc/{thread}/{name}")).ok().map(Arc::new);
        Some(Self {
            pid,
            inner_pid: proc::inner_id(pid).unwrap_or(pid),
            uid: owner_of_new_files(thread)?,
            started: proc::stat(pid)?.start_time as i64 - lead_of(ClockId::Boottime),
            clock_lead: perftap_sys::clock::namespace_offset(&thread.to_string()),
            folders: folder("cwd").into_iter().collect(),
            root: folder("root"),
        })
    }

    /// That of a descendant, whose program began at a time. If it has exited, it is taken to have had this one.
    pub fn of_descendant(&self, pid: u32, started: u64) -> Option<Self> {
        let started = started as i64;
        let Some(mut own) = Self::of(pid) else {
            // In another namespace there is no telling what its pid was.
            let is_plain = self.inner_pid == self.pid;
            return is_plain.then(|| Self { pid, inner_pid: pid, started, ..self.clone() });
        };
        own.folders.extend(self.folders.first().cloned());
        Some(Self { started, ..own })
    }

    /// The path of a file in its `/tmp` that is named after its pid.
    pub(super) fn temporary(&self, prefix: &str, suffix: &str) -> PathBuf {
        format!("/tmp/{prefix}{}{suffix}", self.inner_pid).into()
    }

    /// Opens a regular file of the process's own account for reading.
    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        if self.root.is_none() {
            let wanted = Secret::Names { pid: self.pid, path: path.into() };
            return secrets::open(wanted);
        }
        File::open(path_of(&self.own_file(path, FileType::RegularFile)?))
    }

    /// Like `open`, but only for its perf map or a jitdump that it has mapped.
    pub fn open_names(&self, path: &Path) -> io::Result<File> {
        let is_mapped = || proc::maps(self.pid).iter().any(|it| it.path == path);
        match path == self.temporary("perf-", ".map") || self.is_jitdump(path) && is_mapped() {
            true => self.open(path),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    /// Whether a file has the name of one of its jitdumps.
    pub(super) fn is_jitdump(&self, path: &Path) -> bool {
        let name = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix("jit-")?.strip_suffix(".dump"));
        name.and_then(|it| it.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok())
            == Some(self.inner_pid)
    }

    /// Refers to a file without opening it, if it is of this type and belongs to the process's account.
    pub(super) fn own_file(&self, path: &Path, wanted: FileType) -> io::Result<OwnedFd> {
        let handle = self.handle(path, OFlags::NOFOLLOW)?;
        let stat = fstat(&handle)?;
        if FileType::from_raw_mode(stat.st_mode) != wanted {
            return Err(io::Error::other("it is a link, a pipe or the like"));
        }
        // It may have given up root since we first saw it.
        if stat.st_uid != self.uid && Some(stat.st_uid) != owner_of_new_files(self.pid) {
            return Err(io::Error::other(format!(
                "it belongs to uid {}, and the process to uid {}",
                stat.st_uid, self.uid
            )));
        }
        Ok(handle)
    }

    pub(super) fn temporary_folder(&self) -> io::Result<OwnedFd> {
        self.handle(Path::new("/tmp"), OFlags::DIRECTORY)
    }

    /// Its memory, which takes the rights of a debugger. Reading it does not stop the process.
    pub(super) fn memory(&self) -> Option<File> {
        File::open(format!("/proc/{}/mem", proc::live_thread(self.pid)?)).ok()
    }

    /// Whether it still runs.
    pub(super) fn is_alive(&self) -> bool {
        proc::remaining_thread(self.pid).is_some()
    }

    /// Its command line, and those of its variables that have these names.
    pub(super) fn options(&self, variables: &[&str]) -> Option<String> {
        let line =
            fs::read(format!("/proc/{}/cmdline", self.pid)).ok().filter(|it| !it.is_empty())?;
        let value =
            |name: &&str| Some(proc::variable(self.pid, name)?.to_string_lossy().into_owned());
        let mut options: Vec<_> = variables.iter().filter_map(value).collect();
        options.extend(String::from_utf8_lossy(&line).split('\0').map(String::from));
        Some(options.join(" "))
    }

    /// Links among the folders are followed as the process would follow them.
    fn handle(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        handle::in_root(self.root.as_ref().ok_or(io::ErrorKind::PermissionDenied)?, path, flags)
    }
}

/// By how many nanoseconds a clock is ahead of perftap's.
pub(super) fn lead_of(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec - perftap_sys::clock::now() as i64
}

fn owner_of_new_files(id: u32) -> Option<u32> {
    proc::status_field(id, "Uid")?.split_whitespace().last()?.parse().ok()
}
