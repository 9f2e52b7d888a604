//! Loads the JVMTI agent into a running JVM.

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use perftap_sys::handle::path_of;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Uid, chownat, fstat, openat, unlinkat};
use rustix::net::sockopt::socket_peercred;

use super::counters::GcCounters;
use crate::jit::ProcessFs;
use crate::jvm::attach::{AttachTriggerFile, Request};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/jvm_heap.so"));

/// How long a JVM may take to start, to listen, or to answer.
const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A file in the JVM's `/tmp`, which is removed when this is dropped.
struct TempFileGuard<'a> {
    folder: &'a OwnedFd,
    name: String,
}

impl<'a> TempFileGuard<'a> {
    /// A perftap that was killed may have left one of this name.
    fn new(folder: &'a OwnedFd, name: String) -> Self {
        unlinkat(folder, &name, AtFlags::empty()).ok();
        Self { folder, name }
    }
}

impl Drop for TempFileGuard<'_> {
    fn drop(&mut self) {
        unlinkat(self.folder, &self.name, AtFlags::empty()).ok();
    }
}

/// Polls until there is a value, for as long as the JVM runs and `is_wanted`.
pub(super) fn wait_for<T>(
    process_fs: &ProcessFs,
    is_wanted: &dyn Fn() -> bool,
    mut poll: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = poll()? {
            return Ok(value);
        }
        ensure!(process_fs.is_alive() && is_wanted(), "it ended before it could be reached");
        ensure!(began.elapsed() < TIMEOUT, "it does not answer");
        sleep(POLL_INTERVAL);
    }
}

/// Starts the agent, and returns its connection.
pub(super) fn load(
    process_fs: &ProcessFs,
    interval: u32,
    counters: &GcCounters,
    is_wanted: &dyn Fn() -> bool,
) -> Result<UnixStream> {
    let folder = process_fs.tmp_dir().context("its /tmp cannot be opened; run perftap as root")?;
    // With the same name, a later attach finds the library loaded, and loads no second copy.
    let stem = format!(".perftap-{}-{:.8x}", process_fs.inner_pid, md5::compute(LIBRARY));
    let [library, socket] =
        ["so", "socket"].map(|it| TempFileGuard::new(&folder, format!("{stem}.{it}")));
    let listener = create(&library, &socket, process_fs.uid).context("cannot write to its /tmp")?;
    let numbers = [u64::from(interval)].into_iter().chain(counters.addresses());
    let options = String::from_iter(numbers.map(|it| format!("{it},"))) + "/tmp/" + &socket.name;
    let command = ["load", &format!("/tmp/{}", library.name), "true", &options];
    let (mut trigger, mut pending) = (None, None);
    let reply = wait_for(process_fs, is_wanted, || {
        pending = pending.take().or_else(|| Request::send(process_fs, command));
        let Some(request) = &mut pending else {
            if trigger.is_none() {
                trigger = Some(AttachTriggerFile::new(process_fs)?);
            }
            return Ok(None);
        };
        let Some(reply) = request.reply()? else { return Ok(None) };
        pending = None;
        Ok(Some(reply).filter(|it| !is_too_early(it)))
    });
    if pending.is_some() && process_fs.is_alive() {
        // The JVM may yet load it, so no other user must get the name.
        std::mem::forget(library);
    }
    check_reply(&reply?)?;
    // The agent has connected by now. Others may have too.
    let is_agent = |it: &UnixStream| {
        socket_peercred(it).is_ok_and(|it| it.pid.as_raw_pid() as u32 == process_fs.pid)
    };
    let mut connections = listener.incoming().map_while(Result::ok);
    connections.find(is_agent).context("its agent has not connected")
}

fn create(library: &TempFileGuard, socket: &TempFileGuard, uid: u32) -> Result<UnixListener> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
    let mut file = File::from(openat(library.folder, &library.name, flags, Mode::RUSR)?);
    file.write_all(LIBRARY)?;
    file.set_permissions(Permissions::from_mode(0o555))?;
    let listener = UnixListener::bind(path_of(socket.folder).join(&socket.name))?;
    listener.set_nonblocking(true)?;
    // Whoever controls the folder may have linked or mounted another file there by now.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = openat(socket.folder, &socket.name, flags, Mode::empty())?;
    let (found, ours) = (fstat(&handle)?, fstat(&file)?);
    ensure!(
        FileType::from_raw_mode(found.st_mode) == FileType::Socket
            && (found.st_uid, found.st_nlink) == (ours.st_uid, 1)
            && [ours.st_dev, fstat(socket.folder)?.st_dev].contains(&found.st_dev)
            && (found.st_mtime, found.st_mtime_nsec) >= (ours.st_mtime, ours.st_mtime_nsec),
        "perftap's socket there was replaced"
    );
    match chownat(handle, "", Some(Uid::from_raw(uid)), None, AtFlags::EMPTY_PATH) {
        Err(error) if error.kind() != ErrorKind::PermissionDenied => Err(error.into()),
        _ => Ok(listener),
    }
}

/// JVMTI is not there until the JVM's live phase.
fn is_too_early(reply: &str) -> bool {
    reply.contains("live phase") || reply.trim_end().ends_with("return code: 5")
}

/// The reply ends in what the agent has returned.
fn check_reply(reply: &str) -> Result<()> {
    let (status, text) = reply.trim().split_once('\n').unwrap_or((reply, ""));
    bail!(match (status, text.trim_start_matches("return code: ").parse()) {
        ("0", Ok(0)) => return Ok(()),
        ("0", Ok(1)) => "only Java 11 and later can sample allocations".into(),
        ("0", Ok(2)) => "another profiler samples its allocations; stop that one".into(),
        ("0", Ok(3)) => "it cannot connect to a socket in its /tmp".into(),
        ("0", Ok(_)) => "it cannot start a thread".into(),
        _ => format!(
            "it does not load perftap's agent from its /tmp, as with -XX:-EnableDynamicAgentLoading or a \
             noexec mount ({})",
            text.replace('\n', " ")
        ),
    })
}
