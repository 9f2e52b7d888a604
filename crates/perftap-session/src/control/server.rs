//! The session's end of the control socket. No client can make it wait for long.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::address::{Address, check_name, own_uid};
use super::{Peer, Reply, Request, Response};

const MAX_REQUEST_SIZE: usize = 1 << 20;
const MAX_CONNECTIONS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// The id of this process's session.
pub(crate) static SESSION_ID: LazyLock<String> =
    LazyLock::new(|| format!("{:016x}", RandomState::new().hash_one(std::process::id())));

pub(crate) struct Server {
    name: String,
    listener: UnixListener,
    allowed_uids: Vec<u32>,
    connections: Vec<Connection>,
}

struct Connection {
    caller: Caller,
    received: Vec<u8>,
    since: Instant,
}

/// A client that waits for its answer.
pub(crate) struct Caller {
    stream: UnixStream,
    uid: u32,
}

impl Server {
    /// Listens under `name`, or without one under `fallback`, numbered if that is taken.
    pub(crate) fn bind(name: Option<&str>, fallback: &str, allowed_uids: Vec<u32>) -> Result<Self> {
        let numbered = (2..).map(|number| format!("{fallback}-{number}"));
        let mut names = std::iter::once(name.unwrap_or(fallback).to_owned()).chain(numbered);
        loop {
            let candidate = names.next().context("no name is free")?;
            check_name(&candidate)?;
            match listen(&candidate).context("cannot open the control socket")? {
                Some(listener) => {
                    return Ok(Self {
                        name: candidate,
                        listener,
                        allowed_uids,
                        connections: Vec::new(),
                    });
                }
                None if name.is_none() => {}
                None => bail!(
                    "a session named {candidate} is running already; end it with `perftap stop \
                     --session {candidate}`, or choose another name with --session"
                ),
            }
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The file descriptors to poll.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.connections.iter().map(|it| it.caller.stream.as_fd()).chain([self.listener.as_fd()])
    }

    /// The complete requests that their callers are allowed to make. Even an `accept` that finds no
    /// client allocates a socket, so it is tried only if `is_readable`.
    pub(crate) fn requests(&mut self, is_readable: bool) -> Vec<(Request, Caller)> {
        if is_readable {
            self.accept();
        }
        let mut requests = Vec::new();
        for mut connection in std::mem::take(&mut self.connections) {
            let unwrapped = |request| match request {
                Request::To { id, request } if id == *SESSION_ID => *request,
                other => other,
            };
            match connection.receive().map(|it| it.map(unwrapped)) {
                Ok(Some(Request::To { .. })) => connection.caller.send(Err(format!(
                    "that session has ended, and another is now called {}",
                    self.name
                ))),
                Ok(None) => self.connections.push(connection),
                Ok(Some(request))
                    if connection.caller.uid == own_uid()
                        || request.is_allowed_for_other_users() =>
                {
                    requests.push((request, connection.caller));
                }
                Ok(Some(_)) => connection.caller.send(Err(format!(
                    "session {} belongs to another user; you may only mark, pause and resume",
                    self.name
                ))),
                Err(error) => connection
                    .caller
                    .send(Err(format!("the session cannot read the request: {error}"))),
            }
        }
        requests
    }

    fn accept(&mut self) {
        for _ in 0..MAX_CONNECTIONS {
            let Ok((stream, _)) = self.listener.accept() else { return };
            let Ok(peer) = perftap_sys::users::peer(&stream) else { continue };
            let caller = Caller { stream, uid: peer.uid };
            let of_this_user = self.connections.iter().filter(|it| it.caller.uid == caller.uid);
            if caller.uid != own_uid() && !self.allowed_uids.contains(&caller.uid) {
                caller.send(Err(format!(
                    "session {} belongs to another user (uid {}); run the command as that \
                     account, or have it start the session with --allow-user",
                    self.name,
                    own_uid()
                )));
            } else if of_this_user.count() >= MAX_CONNECTIONS {
                caller.send(Err("the session has too many clients; try again".into()));
            } else if caller.stream.set_nonblocking(true).is_ok() {
                self.connections.push(Connection {
                    caller,
                    received: Vec::new(),
                    since: Instant::now(),
                });
            }
        }
    }
}

/// `None` if this user has a session of that name.
fn listen(session: &str) -> io::Result<Option<UnixListener>> {
    let is_taken = || Peer::own().iter().any(|peer| peer.name() == session);
    // The first salt is fixed, so that of two sessions which start at once only one gets the name.
    for salt in [0, RandomState::new().hash_one(session)] {
        if is_taken() {
            return Ok(None);
        }
        let name = Address { owner: own_uid(), session: session.into(), salt }.name();
        match UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?) {
            Ok(listener) => return listener.set_nonblocking(true).map(|()| Some(listener)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

impl Connection {
    fn receive(&mut self) -> io::Result<Option<Request>> {
        let room = (MAX_REQUEST_SIZE - self.received.len()) as u64;
        let read = (&self.caller.stream).take(room).read_to_end(&mut self.received);
        if self.received.ends_with(b"\n") {
            return Ok(Some(serde_json::from_slice(&self.received)?));
        }
        match read {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            Err(_) if self.since.elapsed() < REQUEST_TIMEOUT => Ok(None),
            Err(_) => Err(io::ErrorKind::TimedOut.into()),
            Ok(_) => Err(io::Error::other("it is cut off, or longer than 1 MiB")),
        }
    }
}

impl Caller {
    pub(crate) fn answer(self, result: Result<Reply>) {
        self.send(result.map_err(|error| format!("{error:#}")));
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        matches!((&self.stream).read(&mut [0]), Ok(0))
    }

    fn send(mut self, answer: Response) {
        let mut deliver = || {
            self.stream.set_nonblocking(false)?;
            self.stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
            let mut line = serde_json::to_vec(&answer)?;
            line.push(b'\n');
            self.stream.write_all(&line)
        };
        // A client that has gone needs no answer.
        deliver().ok();
    }
}
