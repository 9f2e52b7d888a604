//! The names of control sockets: `perftap/UID/SESSION/SALT`.
//!
//! Anyone can bind any abstract name. The salt lets a session avoid a name that another user has
//! taken, and a name counts only if the socket's credentials match its uid.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

const MAX_NAME_LENGTH: usize = 64;

/// How long to wait for room in a listener's queue.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) owner: u32,
    pub(super) session: String,
    pub(super) salt: u64,
}

impl Address {
    pub(super) fn name(&self) -> String {
        format!("perftap/{}/{}/{}", self.owner, self.session, self.salt)
    }

    /// The listening sockets of this network namespace that claim to be sessions.
    pub(super) fn claimed() -> Vec<Self> {
        let address = |name: &String| {
            let ["perftap", owner, session, salt] = *name.split('/').collect::<Vec<_>>() else {
                return None;
            };
            check_name(session).ok()?;
            Some(Self {
                owner: owner.parse().ok()?,
                session: session.into(),
                salt: salt.parse().ok()?,
            })
        };
        let mut addresses: Vec<Self> =
            perftap_proc::listening_abstract_sockets().iter().filter_map(address).collect();
        addresses.sort();
        addresses.dedup();
        addresses
    }

    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIMEOUT))?;
        connect(&socket, &SocketAddrUnix::new_abstract_name(self.name().as_bytes())?)?;
        if perftap_sys::users::peer(&socket)?.uid != self.owner {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(socket.into())
    }
}

pub(super) fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |it: char| it.is_alphanumeric() || "-_.+@:".contains(it);
    ensure!(
        (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_allowed),
        "{name:?} cannot name a session; use up to {MAX_NAME_LENGTH} letters, digits, `-`, `_` \
         and `.`"
    );
    Ok(())
}
