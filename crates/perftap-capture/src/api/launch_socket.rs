//! The socket on which launched programs send their channel's descriptor at startup.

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

/// A program can connect before the session knows of it, so its connection is kept this long.
const PENDING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PENDING: usize = 256;
const MAX_LAUNCHES: usize = 64;

/// What to add to the environment of a program that this process launches, so that none of its
/// calls is lost, however soon it exits. The child must be given to
/// [`Channels::discover`](super::Channels::discover) before its `exec`.
pub fn launch_environment() -> Vec<(OsString, OsString)> {
    vec![("PERFTAP_API_1".into(), address(std::process::id()).into())]
}

/// The launcher may not be the session process, so both derive the address from the launcher's pid.
fn address(launcher: u32) -> String {
    format!("perftap-launch-{launcher}")
}

/// A channel that a target has sent.
pub struct ReceivedChannel {
    pub pid: u32,
    /// Its pid in its own namespace.
    pub inner_pid: u32,
    pub file: OwnedFd,
}

#[derive(Default)]
pub struct LaunchSocket {
    listeners: VecDeque<UnixListener>,
    waiting: VecDeque<(Instant, u32, UnixStream)>,
}

impl LaunchSocket {
    /// Listens for the programs that a launcher starts. If that fails, channels are discovered as
    /// they are after an attach.
    pub fn listen(&mut self, launcher: u32) {
        let listener = SocketAddr::from_abstract_name(address(launcher))
            .and_then(|address| UnixListener::bind_addr(&address))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        self.listeners.extend(listener);
        self.listeners.drain(..self.listeners.len().saturating_sub(MAX_LAUNCHES));
    }

    pub fn is_open(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// Takes the channels that targets have sent. Anyone can connect, so only targets are read
    /// from.
    pub fn take(&mut self, is_target: impl Fn(u32) -> bool) -> Vec<ReceivedChannel> {
        let streams = self.listeners.iter().flat_map(|l| l.incoming().map_while(Result::ok));
        for stream in streams.take(MAX_PENDING) {
            if let Ok(peer) = sockopt::socket_peercred(&stream) {
                self.waiting.push_back((Instant::now(), peer.pid.as_raw_pid() as u32, stream));
            }
        }
        let mut received_channels = Vec::new();
        self.waiting.retain(|(since, pid, stream)| {
            match is_target(*pid).then(|| receive(*pid, stream)) {
                None | Some(Err(Errno::AGAIN)) => since.elapsed() < PENDING_TIMEOUT,
                Some(received) => {
                    received_channels.extend(received.ok().flatten());
                    false
                }
            }
        });
        self.waiting.drain(..self.waiting.len().saturating_sub(MAX_PENDING));
        received_channels
    }
}

fn receive(pid: u32, stream: &UnixStream) -> rustix::io::Result<Option<ReceivedChannel>> {
    let mut inner_pid = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    recvmsg(stream, &mut [IoSliceMut::new(&mut inner_pid)], &mut control, flags)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok(file.map(|file| ReceivedChannel { pid, inner_pid: u32::from_ne_bytes(inner_pid), file }))
}
