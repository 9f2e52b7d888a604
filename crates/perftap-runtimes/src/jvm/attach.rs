//! The part of HotSpot's attach protocol that is needed to request a perf map or load an agent. Nothing here blocks.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use perftap_proc as proc;
use perftap_sys::handle::path_of;
use perftap_sys::log::LogError;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Uid, fchown, openat, unlinkat};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tracing::warn;

use crate::jit::ProcessFs;

const MAX_REPLY: u64 = 4096;

/// The `.attach_pid` file, which makes SIGQUIT start a JVM's attach listener instead of printing a
/// thread dump.
pub(super) struct AttachTriggerFile {
    folder: OwnedFd,
    name: String,
}

impl AttachTriggerFile {
    /// Creates the file and sends SIGQUIT, unless that would kill the process.
    pub(super) fn new(process_fs: &ProcessFs) -> Result<Self> {
        let caught = proc::status_field(process_fs.pid, "SigCgt")
            .and_then(|it| u64::from_str_radix(&it, 16).ok());
        ensure!(
            caught.is_some_and(|mask| mask & 1 << (libc::SIGQUIT - 1) != 0)
                && has_thread(process_fs, "Signal Dispatch"),
            "it does not handle SIGQUIT, as with -Xrs"
        );
        let (folder, name) =
            (process_fs.tmp_dir()?, format!(".attach_pid{}", process_fs.inner_pid));
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = openat(&folder, &name, flags, Mode::RUSR)
            .with_context(|| format!("cannot create /tmp/{name}"))?;
        let trigger = Self { folder, name };
        if geteuid().is_root() {
            // In a user namespace, the JVM would not see our file as owned by root.
            fchown(&file, Some(Uid::from_raw(process_fs.uid)), None)?;
        }
        kill_process(Pid::from_raw(process_fs.pid as i32).context("it has no pid")?, Signal::QUIT)?;
        Ok(trigger)
    }
}

impl Drop for AttachTriggerFile {
    fn drop(&mut self) {
        unlinkat(&self.folder, &self.name, AtFlags::empty())
            .ok_or_log(|error| warn!("cannot remove a JVM's attach trigger file: {error}"));
    }
}

pub(super) fn has_thread(process_fs: &ProcessFs, name: &str) -> bool {
    let is_match =
        |&tid: &u32| proc::thread_name(process_fs.pid, tid).is_some_and(|it| it == name.as_bytes());
    proc::tasks(process_fs.pid).iter().any(is_match)
}

/// A request that awaits its reply.
pub(super) struct Request {
    stream: UnixStream,
    reply: Vec<u8>,
}

impl Request {
    /// Sends an operation and its three arguments. `None` if the JVM does not listen.
    pub(super) fn send(process_fs: &ProcessFs, command: [&str; 4]) -> Option<Self> {
        let handle =
            process_fs.own_file(&process_fs.tmp_path(".java_pid", ""), FileType::Socket).ok()?;
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
        net::connect(&socket, &SocketAddrUnix::new(path_of(&handle)).ok()?).ok()?;
        // Containers that share /tmp may each have a process with this pid.
        let listener = net::sockopt::socket_peercred(&socket).ok()?.pid.as_raw_pid() as u32;
        let mut stream = Some(UnixStream::from(socket)).filter(|_| listener == process_fs.pid)?;
        // The protocol's version comes first.
        stream.write_all(format!("1\0{}\0", command.join("\0")).as_bytes()).ok()?;
        Some(Self { stream, reply: Vec::new() })
    }

    /// A status, and more lines. `None` until the reply is complete.
    pub(super) fn reply(&mut self) -> Result<Option<String>> {
        let room = MAX_REPLY - self.reply.len() as u64;
        match (&self.stream).take(room).read_to_end(&mut self.reply) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        };
        ensure!(self.reply.contains(&b'\n'), "it closed the connection");
        Ok(Some(String::from_utf8_lossy(&self.reply).into_owned()))
    }
}
