//! Finds sessions and sends them requests.

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::address::{Address, check_name, own_uid};
use super::{Reply, Request, Response};

/// More than the status of any real session.
const MAX_RESPONSE_SIZE: u64 = 64 << 20;

/// How long another user's session may take to answer `Hello`.
const HELLO_TIMEOUT: Duration = Duration::from_secs(2);

const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

/// A running session.
#[derive(Clone, Debug)]
pub struct Peer(Address);

impl Peer {
    /// This user's sessions.
    pub fn own() -> Vec<Self> {
        Self::listed().into_iter().filter(|it| it.0.connect().is_ok()).collect()
    }

    /// The sockets that claim to be this user's sessions. A request fails for one that is not.
    pub fn listed() -> Vec<Self> {
        Address::claimed()
            .into_iter()
            .filter(|address| address.owner == own_uid())
            .map(Self)
            .collect()
    }

    /// The session of this name, or the only one. This user's own come first, then those of other
    /// users that allow access.
    pub fn find(name: Option<&str>) -> Result<Self> {
        name.map(check_name).transpose()?;
        let is_selected = |peer: &Self| name.is_none_or(|name| name == peer.name());
        let own = Self::own();
        let mut found: Vec<Self> = own.iter().filter(|peer| is_selected(peer)).cloned().collect();
        let mut refusal = None;
        if found.is_empty() {
            let foreign =
                Address::claimed().into_iter().filter(|address| address.owner != own_uid());
            for peer in foreign.map(Self).filter(is_selected) {
                match peer.exchange(&Request::Hello, Some(HELLO_TIMEOUT)) {
                    Ok(Ok(_)) => found.push(peer),
                    Ok(Err(reason)) => refusal = Some(reason),
                    Err(_) => {}
                }
            }
        }
        let names = |peers: &[Self]| peers.iter().map(Self::name).collect::<Vec<_>>().join(", ");
        match (found.as_slice(), name, refusal) {
            ([only], ..) => Ok(only.clone()),
            ([], Some(_), Some(reason)) => bail!(reason),
            ([], Some(name), None) if !own.is_empty() => {
                bail!("no session is named {name}; these are running: {}", names(&own))
            }
            ([], _, None) => bail!("no session is running; begin one with `perftap start`"),
            ([], None, Some(reason)) => {
                bail!(
                    "no session is running for this user (begin one with `perftap start`); {reason}"
                )
            }
            (several, ..) => bail!(
                "several sessions are running: {}; choose one with --session NAME",
                names(several)
            ),
        }
    }

    /// The session's name.
    pub fn name(&self) -> &str {
        &self.0.session
    }

    /// The session's process; `None` if it has ended.
    pub fn pid(&self) -> Option<rustix::process::Pid> {
        Some(rustix::net::sockopt::socket_peercred(self.0.connect().ok()?).ok()?.pid)
    }

    /// Makes a request, and waits until it has taken effect.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        // A session that has been suspended, as by Ctrl-Z, must not hang a read-only command.
        self.send_within(request, matches!(request, Request::Status).then_some(STATUS_TIMEOUT))
    }

    /// Like [`send`](Self::send), for a caller that can wait for a suspended session.
    pub fn send_without_timeout(&self, request: &Request) -> Result<Reply> {
        self.send_within(request, None)
    }

    fn send_within(&self, request: &Request, timeout: Option<Duration>) -> Result<Reply> {
        match self.exchange(request, timeout) {
            Ok(answer) => answer.map_err(|reason| anyhow!(reason)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!(
                    "session {} does not answer; if it has been suspended, let it continue",
                    self.name()
                )
            }
            // Not chained as the error's source: a broken pipe would be taken for a closed stdout.
            Err(error) => bail!("session {} ended without an answer ({error})", self.name()),
        }
    }

    fn exchange(&self, request: &Request, timeout: Option<Duration>) -> io::Result<Response> {
        let mut stream = self.0.connect()?;
        stream.set_read_timeout(timeout)?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        // A session that refuses us says why and hangs up without reading, so only the answer
        // counts.
        stream.write_all(&line).ok();
        let mut answer = Vec::new();
        let read = stream.take(MAX_RESPONSE_SIZE).read_to_end(&mut answer);
        if !answer.ends_with(b"\n") {
            read?;
        }
        Ok(serde_json::from_slice(&answer)?)
    }
}
