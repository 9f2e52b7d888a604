//! HotSpot's attach protocol, as far as it takes to ask for a perf map. Nothing here blocks.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use perftap_sys::handle::path_of;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Uid, fchown, openat, unlinkat};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::proc;
use crate::runtimes::Habitat;

/// The protocol's version, the operation, and its three arguments.
const REQUEST: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";

const LONGEST_REPLY: u64 = 4096;

/// The file that tells a JVM to take SIGQUIT as a request to listen, and not to print its threads.
pub(super) struct Knock {
    folder: OwnedFd,
    name: String,
}

impl Knock {
    /// Sends the signal, unless that would end the process.
    pub(super) fn new(habitat: &Habitat) -> Result<Self> {
        let caught = proc::status_field(habitat.pid, "SigCgt")
            .and_then(|it| u64::from_str_radix(&it, 16).ok());
        ensure!(
            caught.is_some_and(|mask| mask & 1 << (libc::SIGQUIT - 1) != 0)
                && super::has_thread(habitat, "Signal Dispatch"),
            "it does not handle SIGQUIT, as with -Xrs"
        );
        let (folder, name) =
            (habitat.temporary_folder()?, format!(".attach_pid{}", habitat.inner_pid));
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = openat(&folder, &name, flags, Mode::RUSR)
            .with_context(|| format!("cannot create /tmp/{name}"))?;
        let knock = Self { folder, name };
        if geteuid().is_root() {
            // In a user namespace it would not know root's file as root's.
            fchown(&file, Some(Uid::from_raw(habitat.uid)), None)?;
        }
        kill_process(Pid::from_raw(habitat.pid as i32).context("it has no pid")?, Signal::QUIT)?;
        Ok(knock)
    }
}

impl Drop for Knock {
    fn drop(&mut self) {
        unlinkat(&self.folder, &self.name, AtFlags::empty()).ok();
    }
}

/// A request that is on its way.
pub(super) struct Request {
    stream: UnixStream,
    reply: Vec<u8>,
}

impl Request {
    /// `None` if the JVM does not listen.
    pub(super) fn send(habitat: &Habitat) -> Option<Self> {
        let handle =
            habitat.own_file(&habitat.temporary(".java_pid", ""), FileType::Socket).ok()?;
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
        net::connect(&socket, &SocketAddrUnix::new(path_of(&handle)).ok()?).ok()?;
        // Containers that share their /tmp may each have a process of this number.
        let listener = net::sockopt::socket_peercred(&socket).ok()?.pid.as_raw_pid() as u32;
        let mut stream = Some(UnixStream::from(socket)).filter(|_| listener == habitat.pid)?;
        stream.write_all(REQUEST).ok()?;
        Some(Self { stream, reply: Vec::new() })
    }

    /// Whether the map has been written.
    pub(super) fn is_done(&mut self) -> Result<bool> {
        let room = LONGEST_REPLY - self.reply.len() as u64;
        match (&self.stream).take(room).read_to_end(&mut self.reply) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            other => other?,
        };
        match String::from_utf8_lossy(&self.reply).split_once('\n') {
            Some(("0", _)) => Ok(true),
            Some((_, text)) => bail!("it answered \"{}\"; maps came with Java 16", text.trim()),
            None => bail!("it hung up"),
        }
    }
}
