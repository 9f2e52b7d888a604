//! Asks a JVM for a perf map at intervals, without blocking.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use perftap_sys::clock;

use super::attach::{AttachTriggerFile, Request};
use crate::jit::ProcessFs;

/// The pause between maps doubles from the first value to the second, since a JVM compiles most at
/// startup.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];

/// Its compilers are blocked while it writes a map, so the pause is at least this many times as
/// long as that took.
const PAUSE_PER_COST: u32 = 20;

const COMMAND: [&str; 4] = ["jcmd", "Compiler.perfmap", "", ""];
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// What perftap may do to get a JVM's perf map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AttachPolicy {
    /// Only read an existing map.
    Read,
    /// Request a map if the JVM's attach listener is already running.
    Ask,
    /// Send SIGQUIT to start the attach listener.
    Signal,
}

pub(super) struct MapRequests {
    policy: AttachPolicy,
    state: AttachState,
    /// When `state` last changed.
    since: u64,
    pause: Duration,
    /// The error that ended the requests.
    pub(super) problem: Option<String>,
    /// Whether it has written a map at our request.
    pub(super) has_answered: bool,
}

enum AttachState {
    Idle(Duration),
    Signalled { _trigger: AttachTriggerFile },
    Waiting(Request),
}

impl MapRequests {
    pub(super) fn new(policy: AttachPolicy) -> Self {
        let (state, since, pause) = (AttachState::Idle(Duration::ZERO), clock::now(), PAUSES[0]);
        Self { policy, state, since, pause, problem: None, has_answered: false }
    }

    /// Whether a request is in progress.
    pub(super) fn is_busy(&self) -> bool {
        !matches!(self.state, AttachState::Idle(_))
    }

    /// Makes the next map due at once.
    pub(super) fn expire_pause(&mut self) {
        if let AttachState::Idle(pause) = &mut self.state {
            *pause = Duration::ZERO;
        }
    }

    /// Advances the request for a map, or starts one if it `is_wanted` and due. If a map has
    /// arrived, returns when it was requested. `blocker` says why the JVM must not be signalled.
    pub(super) fn poll(
        &mut self,
        process_fs: &ProcessFs,
        blocker: Option<&'static str>,
        is_wanted: bool,
    ) -> Option<u64> {
        let asked_at = self.since;
        let has_arrived = self.advance(process_fs, blocker, is_wanted).unwrap_or_else(|error| {
            self.problem = process_fs.is_alive().then(|| format!("{error:#}"));
            (self.policy, self.state) = (AttachPolicy::Read, AttachState::Idle(Duration::ZERO));
            false
        });
        has_arrived.then_some(asked_at)
    }

    fn advance(
        &mut self,
        process_fs: &ProcessFs,
        blocker: Option<&'static str>,
        is_wanted: bool,
    ) -> Result<bool> {
        if self.policy == AttachPolicy::Read {
            return Ok(false);
        }
        let now = clock::now();
        let waited = Duration::from_nanos(now - self.since);
        ensure!(!self.is_busy() || waited < REPLY_TIMEOUT, "it did not answer");
        let next = match &mut self.state {
            AttachState::Idle(pause) if !is_wanted || waited < *pause => None,
            AttachState::Idle(_) => match (Request::send(process_fs, COMMAND), blocker) {
                (Some(request), _) => Some(AttachState::Waiting(request)),
                (None, Some(reason)) => bail!(reason),
                (None, None) if self.policy == AttachPolicy::Signal => {
                    Some(AttachState::Signalled { _trigger: AttachTriggerFile::new(process_fs)? })
                }
                // It is still starting.
                (None, None) => None,
            },
            AttachState::Signalled { .. } => {
                Request::send(process_fs, COMMAND).map(AttachState::Waiting)
            }
            AttachState::Waiting(request) => has_written(request)?.then(|| {
                let pause = self.pause.max(waited * PAUSE_PER_COST);
                self.pause = (2 * self.pause).min(PAUSES[1]);
                AttachState::Idle(pause)
            }),
        };
        let Some(next) = next else { return Ok(false) };
        (self.state, self.since) = (next, now);
        self.has_answered |= !self.is_busy();
        Ok(!self.is_busy())
    }
}

fn has_written(request: &mut Request) -> Result<bool> {
    match request.reply()?.as_deref().and_then(|it| it.split_once('\n')) {
        None => Ok(false),
        Some(("0", _)) => Ok(true),
        Some((_, text)) => {
            bail!("it answered \"{}\"; perf maps need Java 16 or later", text.trim())
        }
    }
}
