//! Programs that come to a session by themselves: through `perftap env`, or marked by `vsinstr`.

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

use crate::layout::JOIN_SOCKETS;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The name of the library that [`install_library`] writes.
pub const LIBRARY_NAME: &str = "libperftap-join.so";

/// The most that a program can say about itself.
pub(crate) const LONGEST_TEXT: usize = 64 << 10;

/// Callers that have not spoken yet are hung up on beyond this many.
const MOST_SILENT: usize = 256;

/// Writes the library to preload into a folder, and returns its path.
pub fn install_library(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(LIBRARY_NAME);
    let write = || -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        // Running programs have the old one mapped, so it is replaced and not overwritten.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
        Ok(())
    };
    if !fs::read(&path).is_ok_and(|found| found == LIBRARY) {
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}

/// The socket at which programs ask to join.
pub struct Door {
    listener: OwnedFd,
    silent: Vec<OwnedFd>,
}

/// A program that waits at its start. Dropping this lets it run.
pub struct Newcomer {
    /// Its pid.
    pub pid: u32,
    /// What it was marked with.
    pub text: Vec<u8>,
    _socket: OwnedFd,
}

impl Door {
    /// Takes the first of this account's names that is free. Programs try them in the same order.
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
        Ok(Self { listener, silent: Vec::new() })
    }

    /// What to wait on for newcomers.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.silent.iter().chain([&self.listener]).map(AsFd::as_fd)
    }

    /// Those that have arrived, of this account or, for root, of any.
    pub fn newcomers(&mut self) -> Vec<Newcomer> {
        self.silent.extend(
            std::iter::from_fn(|| net::accept_with(&self.listener, FLAGS).ok()).take(MOST_SILENT),
        );
        let (mut newcomers, us) = (Vec::new(), rustix::process::geteuid());
        for socket in std::mem::take(&mut self.silent) {
            let Some(peer) =
                socket_peercred(&socket).ok().filter(|it| it.uid == us || us.is_root())
            else {
                continue;
            };
            let mut text = vec![0; LONGEST_TEXT];
            match net::recv(&socket, &mut text[..], RecvFlags::empty()) {
                Err(rustix::io::Errno::AGAIN) if self.silent.len() < MOST_SILENT => {
                    self.silent.push(socket)
                }
                // The greeting tells it that its wait is worth while.
                Ok((length @ 1.., _)) if net::send(&socket, b"!", SendFlags::NOSIGNAL).is_ok() => {
                    text.truncate(length);
                    newcomers.push(Newcomer {
                        pid: peer.pid.as_raw_pid() as u32,
                        text,
                        _socket: socket,
                    });
                }
                _ => {}
            }
        }
        newcomers
    }
}
