//! Accepts programs that ask to join a session at startup: those run under `perftap env`, or marked
//! by `vsinstr`.

use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::dotnet;
use crate::layout::JOIN_SOCKETS;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The name of the library that is preloaded.
pub const LIBRARY_NAME: &str = "libperftap-join.so";

/// The maximum length of a join request.
pub(crate) const MAX_TEXT_LENGTH: usize = 64 << 10;

/// The maximum number of connections that have not sent a request yet. Any more are closed.
const MAX_PENDING: usize = 256;

/// Writes the library to preload and the .NET profiler into a folder, and returns their paths.
pub fn install_libraries(folder: &Path) -> Result<[PathBuf; 2]> {
    let profiler = install(folder, dotnet::LIBRARY_NAME, dotnet::LIBRARY)?;
    Ok([install(folder, LIBRARY_NAME, LIBRARY)?, profiler])
}

fn install(folder: &Path, name: &str, library: &[u8]) -> Result<PathBuf> {
    let path = folder.join(name);
    let write = || -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        // Running programs have the old one mapped, so it is replaced and not overwritten.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(library)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
        Ok(())
    };
    if !fs::read(&path).is_ok_and(|found| found == library) {
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}

/// The socket at which programs ask to join.
pub struct JoinListener {
    listener: OwnedFd,
    pending: Vec<OwnedFd>,
}

/// A program waiting at startup. Dropping this lets it run.
pub struct JoinRequest {
    /// Its pid.
    pub pid: u32,
    /// The text that it was marked with.
    pub text: Vec<u8>,
    _socket: OwnedFd,
}

impl JoinListener {
    /// Binds the first free one of this user's socket names. Programs try them in the same order.
    pub fn open() -> Result<Self> {
        let listener = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        let bind = |index| {
            let name = format!("perftap-join/{}/{index}", rustix::process::geteuid().as_raw());
            net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()?).ok()
        };
        (0..JOIN_SOCKETS)
            .find_map(bind)
            .context("too many trace sessions are running; stop one")?;
        net::listen(&listener, 1024)?;
        Ok(Self { listener, pending: Vec::new() })
    }

    /// The descriptors to poll for join requests.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pending.iter().chain([&self.listener]).map(AsFd::as_fd)
    }

    /// Returns the pending requests from this user or, for root, from any user.
    pub fn requests(&mut self) -> Vec<JoinRequest> {
        self.pending.extend(
            std::iter::from_fn(|| net::accept_with(&self.listener, FLAGS).ok()).take(MAX_PENDING),
        );
        let (mut requests, euid) = (Vec::new(), rustix::process::geteuid());
        for socket in std::mem::take(&mut self.pending) {
            let Some(peer) =
                socket_peercred(&socket).ok().filter(|it| it.uid == euid || euid.is_root())
            else {
                continue;
            };
            let mut text = vec![0; MAX_TEXT_LENGTH];
            match net::recv(&socket, &mut text[..], RecvFlags::empty()) {
                Err(rustix::io::Errno::AGAIN) if self.pending.len() < MAX_PENDING => {
                    self.pending.push(socket)
                }
                // The acknowledgement tells the program to keep waiting until it is patched.
                Ok((length @ 1.., _)) if net::send(&socket, b"!", SendFlags::NOSIGNAL).is_ok() => {
                    text.truncate(length);
                    requests.push(JoinRequest {
                        pid: peer.pid.as_raw_pid() as u32,
                        text,
                        _socket: socket,
                    });
                }
                _ => {}
            }
        }
        requests
    }
}
