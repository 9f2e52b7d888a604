//! The socket on which launched programs hand in their channels as they start.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};

/// A program can call before the session has heard of it, so its connection is kept for a while.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_WAITING: usize = 256;
const MOST_LAUNCHES: usize = 64;

/// What to add to the environment of a program that this process launches, so that none of its calls
/// is lost, however soon it exits. The child must be given to
/// [`Channels::discover`](super::Channels::discover) before its `exec`.
pub fn launch_environment() -> Vec<(OsString, OsString)> {
    vec![("PERFTAP_API_1".into(), address(std::process::id()).into())]
}

/// The launcher need not be the session, so both work the address out from the launcher's pid.
fn address(launcher: u32) -> String {
    format!("perftap-launch-{launcher}")
}

/// A channel that a target handed in.
pub struct Offer {
    pub pid: u32,
    /// Its pid in its own namespace.
    pub inner_pid: u32,
    pub file: OwnedFd,
}

#[derive(Default)]
pub struct Inbox {
    listeners: VecDeque<UnixListener>,
    waiting: VecDeque<(Instant, u32, UnixStream)>,
}

impl Inbox {
    /// Listens for what a launcher starts. If that fails, channels are found as after an attach.
    pub fn listen(&mut self, launcher: u32) {
        let listener = SocketAddr::from_abstract_name(address(launcher))
            .and_then(|address| UnixListener::bind_addr(&address))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        self.listeners.extend(listener);
        self.listeners.drain(..self.listeners.len().saturating_sub(MOST_LAUNCHES));
    }

    pub fn is_open(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// Takes what targets have handed in. Anyone can connect, so nothing is read from others.
    pub fn take(&mut self, is_target: impl Fn(u32) -> bool) -> Vec<Offer> {
        let links = self.listeners.iter().flat_map(|l| l.incoming().map_while(Result::ok));
        for link in links.take(MOST_WAITING) {
            if let Ok(peer) = sockopt::socket_peercred(&link) {
                self.waiting.push_back((Instant::now(), peer.pid.as_raw_pid() as u32, link));
            }
        }
        let mut offers = Vec::new();
        self.waiting.retain(|(since, pid, link)| {
            match is_target(*pid).then(|| receive(*pid, link)) {
                None | Some(Err(Errno::AGAIN)) => since.elapsed() < PATIENCE,
                Some(offer) => {
                    offers.extend(offer.ok().flatten());
                    false
                }
            }
        });
        self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
        offers
    }
}

fn receive(pid: u32, link: &UnixStream) -> rustix::io::Result<Option<Offer>> {
    let mut inner_pid = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    recvmsg(link, &mut [IoSliceMut::new(&mut inner_pid)], &mut control, flags)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok(file.map(|file| Offer { pid, inner_pid: u32::from_ne_bytes(inner_pid), file }))
}
