//! A session's way to the service. Where no service runs, its functions give `None`.

mod agent;
mod logger;
mod probes;

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

pub use agent::Tracer;
use anyhow::{Result, anyhow, bail, ensure};
pub use logger::logger;
use perftap_collect::events::{self, Listed, Pace, SamplingEvent};
use perftap_collect::proc;
use perftap_collect::targets::{self, ProcessRow};
pub use probes::{follower, sampler};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::SOCKET;
use crate::policy::{Account, Level, Policy, Rights};
use crate::protocol::{Answer, Purpose, Refusal, fingerprint};
use crate::wire::Wire;

/// Planning the patches of a large program takes the longest.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

const GREETING_TIME: Duration = Duration::from_secs(10);

/// What this account gets from the service, if that runs.
pub fn rights() -> Option<Rights> {
    crate::server::running().map(|_| Policy::read().rights(&Account::own()))
}

/// The processes, and whether this account may attach to each, by its own means or the service's.
pub fn processes() -> Vec<ProcessRow> {
    let (mut rows, lent) = (targets::list(), rights().unwrap_or_default());
    for row in rows.iter_mut().filter(|row| !row.may_attach) {
        let level = proc::owner(row.pid).map(|owner| lent.level_for(owner));
        row.may_attach = level >= Some(Level::Sample);
    }
    rows
}

/// The events, and whether this account can sample each, by its own means or the service's.
pub fn events() -> Vec<Listed> {
    let own = events::list();
    let asked = own.iter().any(|it| !it.works).then(|| Connection::open(&Purpose::ListEvents));
    let lent: Vec<Listed> = asked.flatten().and_then(Result::ok).map(|it| it.1).unwrap_or_default();
    let better = |own: Listed| {
        lent.iter().find(|it| it.name == own.name && it.works).cloned().unwrap_or(own)
    };
    own.into_iter().map(better).collect()
}

/// What the service would sample, given an event's name.
pub fn event(name: &str, pace: Pace) -> Option<Result<SamplingEvent>> {
    Some(Connection::open(&Purpose::FindEvent(name.into(), pace))?.map(|(_, event)| event))
}

struct Connection {
    wire: Wire,
    /// Why nothing more will be answered.
    end: Option<String>,
}

impl Connection {
    fn open<T: DeserializeOwned>(purpose: &Purpose) -> Option<Result<(Self, T)>> {
        let stream = UnixStream::connect(SOCKET).ok()?;
        perftap_sys::users::peer(&stream).ok().filter(|peer| peer.uid == 0)?;
        let timeout = Some(Duration::from_secs(1));
        stream.set_read_timeout(timeout).and(stream.set_write_timeout(timeout)).ok()?;
        let mut connection = Self { wire: Wire::to_service(stream), end: None };
        let mut begin = || {
            let (theirs, ours): (String, _) = (connection.answer(GREETING_TIME)?, fingerprint());
            ensure!(
                theirs == ours,
                "it is version {theirs}, and this is {ours}; have root run `perftap service install` with this one"
            );
            connection.ask(purpose)
        };
        let answer = begin().map_err(|error| error.context("the perftap service refuses"));
        Some(answer.map(|answer| (connection, answer)))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        if let Some(end) = &self.end {
            bail!(end.clone());
        }
        // If the service has hung up, its last words tell why.
        self.wire.send(request, None, &mut patience(LONGEST_WAIT)).ok();
        self.answer(LONGEST_WAIT)
    }

    fn answer<T: DeserializeOwned>(&mut self, longest: Duration) -> Result<T> {
        let end = match self.wire.receive::<Answer<T>>(&mut patience(longest)) {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(Refusal::Once(reason))) => bail!(reason),
            Ok(Err(Refusal::Final(reason))) => reason,
            Err(error) => broken(&error),
        };
        Err(anyhow!(self.end.insert(end).clone()))
    }

    /// The bytes that follow an answer.
    fn bytes(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let received = self.wire.receive_bytes(bytes, &mut patience(LONGEST_WAIT));
        received.map_err(|error| anyhow!(self.end.insert(broken(&error)).clone()))
    }
}

fn broken(error: &anyhow::Error) -> String {
    format!("the connection broke ({error}); see `perftap service status`")
}

fn patience(longest: Duration) -> impl FnMut() -> Result<()> {
    let began = Instant::now();
    move || {
        ensure!(began.elapsed() < longest, "no answer came");
        Ok(())
    }
}
