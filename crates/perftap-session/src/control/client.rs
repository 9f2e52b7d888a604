//! Finds sessions and sends them requests.

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::address::{Address, check_name, own_uid};
use super::{Answer, Reply, Request};

/// More than the status of any real session.
const LONGEST_ANSWER: u64 = 64 << 20;

/// How long another account's session may take to say whether it lets us in.
const GREETING_TIME: Duration = Duration::from_secs(2);

const STATUS_TIME: Duration = Duration::from_secs(10);

/// A running session.
#[derive(Clone, Debug)]
pub struct Peer(Address);

impl Peer {
    /// This account's sessions.
    pub fn own() -> Vec<Self> {
        let own = Address::claimed().into_iter().filter(|address| address.owner == own_uid());
        own.filter(|address| address.connect().is_ok()).map(Self).collect()
    }

    /// The session of this name, or the only one. This account's own come first, then those of other
    /// accounts that let it in.
    pub fn find(name: Option<&str>) -> Result<Self> {
        name.map(check_name).transpose()?;
        let is_meant = |peer: &Self| name.is_none_or(|name| name == peer.name());
        let own = Self::own();
        let mut found: Vec<Self> = own.iter().filter(|peer| is_meant(peer)).cloned().collect();
        let mut refusal = None;
        if found.is_empty() {
            let foreign =
                Address::claimed().into_iter().filter(|address| address.owner != own_uid());
            for peer in foreign.map(Self).filter(is_meant) {
                match peer.exchange(&Request::Hello, Some(GREETING_TIME)) {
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
                    "no session is running for this account (begin one with `perftap start`); {reason}"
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
        // A session that has been suspended, as by Ctrl-Z, must not hang a command that only looks.
        let patience = matches!(request, Request::Status).then_some(STATUS_TIME);
        match self.exchange(request, patience) {
            Ok(answer) => answer.map_err(|reason| anyhow!(reason)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!(
                    "session {} does not answer; if it has been suspended, let it continue",
                    self.name()
                )
            }
            // Not as a cause: a broken pipe would be taken for a closed standard output.
            Err(error) => bail!("session {} ended without an answer ({error})", self.name()),
        }
    }

    fn exchange(&self, request: &Request, patience: Option<Duration>) -> io::Result<Answer> {
        let mut stream = self.0.connect()?;
        stream.set_read_timeout(patience)?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        // A session that refuses us says why and hangs up without reading, so only the answer counts.
        stream.write_all(&line).ok();
        let mut answer = Vec::new();
        let read = stream.take(LONGEST_ANSWER).read_to_end(&mut answer);
        if !answer.ends_with(b"\n") {
            read?;
        }
        Ok(serde_json::from_slice(&answer)?)
    }
}
