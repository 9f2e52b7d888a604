//! The socket on which launched programs hand in their channels as they start.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};

/// A program can call before the session has heard of it, so its connection is kept for a while.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_WAITING: usize = 256;

static INBOX: OnceLock<Option<Inbox>> = OnceLock::new();

struct Inbox {
    name: String,
    listener: UnixListener,
    waiting: Mutex<VecDeque<(Instant, u32, UnixStream)>>,
}

/// A channel that a target handed in.
pub struct Offer {
    pub pid: u32,
    /// Its pid in its own namespace.
    pub inner_pid: u32,
    pub file: OwnedFd,
}

/// What to add to a launched program's environment so that none of its calls is lost, however soon
/// it exits. It must be called in the process that owns the [`Channels`](super::Channels).
pub fn launch_environment() -> Vec<(OsString, OsString)> {
    let listen = || {
        let name = format!("perftap-{}-{}", std::process::id(), perftap_sys::clock::now());
        let listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).ok()?).ok()?;
        listener.set_nonblocking(true).ok()?;
        Some(Inbox { name, listener, waiting: Mutex::default() })
    };
    let inbox = INBOX.get_or_init(listen);
    inbox.iter().map(|inbox| ("PERFTAP_API_1".into(), inbox.name.clone().into())).collect()
}

pub fn is_open() -> bool {
    matches!(INBOX.get(), Some(Some(_)))
}

/// Takes what targets have handed in. Anyone can connect, so nothing is read from others.
pub fn take(is_target: impl Fn(u32) -> bool) -> Vec<Offer> {
    let Some(Some(inbox)) = INBOX.get() else { return Vec::new() };
    let mut waiting = inbox.waiting.lock().unwrap_or_else(PoisonError::into_inner);
    for link in inbox.listener.incoming().map_while(Result::ok).take(MOST_WAITING) {
        if let Ok(peer) = sockopt::socket_peercred(&link) {
            waiting.push_back((Instant::now(), peer.pid.as_raw_pid() as u32, link));
        }
    }
    let mut offers = Vec::new();
    waiting.retain(|(since, pid, link)| match is_target(*pid).then(|| receive(*pid, link)) {
        None | Some(Err(Errno::AGAIN)) => since.elapsed() < PATIENCE,
        Some(offer) => {
            offers.extend(offer.ok().flatten());
            false
        }
    });
    let excess = waiting.len().saturating_sub(MOST_WAITING);
    waiting.drain(..excess);
    offers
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
