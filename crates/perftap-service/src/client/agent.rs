//! The agent's tracer: here for this account's processes, or in the service for another's.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use perftap_agent::gate::Held;
use perftap_agent::trace::{self, Selection, Yield};
use perftap_binary::Image;
use perftap_binary::names::Location;
use perftap_collect::proc;
use perftap_stacks::{CodeFile, Event, EventKind, TracedFunction};
use rustc_hash::FxHashMap;

use super::Connection;
use crate::protocol::{AgentRequest, AgentWork, Purpose};

const ONE_ACCOUNT: &str =
    "in this mode a session reaches the processes of one account; start another";

impl AgentWork {
    pub(crate) fn start(&self) -> Result<trace::Tracer> {
        match self {
            Self::Calls(selection) => trace::Tracer::new(selection.clone()),
            Self::Heap(interval) => trace::Tracer::for_heap(*interval),
        }
    }
}

/// It has the methods of [`trace::Tracer`]. The session's first target decides where they run.
pub struct Tracer {
    work: AgentWork,
    is_served: bool,
    local: trace::Tracer,
    has_local_targets: Cell<bool>,
    remote: RefCell<Option<Remote>>,
}

struct Remote {
    connection: Connection,
    /// By the service's keys.
    files: FxHashMap<u64, Arc<CodeFile>>,
}

impl Tracer {
    /// Only a session that `is_served` turns to the service.
    pub fn new(work: AgentWork, is_served: bool) -> Result<Self> {
        let (has_local_targets, remote) = Default::default();
        Ok(Self { local: work.start()?, work, is_served, has_local_targets, remote })
    }

    /// Patches a running process.
    pub fn attach(&self, pid: u32, selection: Option<&Selection>) -> Result<()> {
        let us = rustix::process::geteuid().as_raw();
        if !self.is_served || proc::uid(pid).is_none_or(|owner| owner == us) {
            return self.locally(|tracer| tracer.attach(pid, selection));
        }
        ensure!(!self.has_local_targets.get(), ONE_ACCOUNT);
        let mut remote = self.remote.borrow_mut();
        let remote = match &mut *remote {
            Some(remote) => remote,
            vacant => {
                let opened = Connection::open(&Purpose::Agent(pid, self.work.clone()));
                let (connection, ()) = opened.context("the perftap service has stopped")??;
                vacant.insert(Remote { connection, files: FxHashMap::default() })
            }
        };
        remote.connection.ask(&AgentRequest::Attach(pid))
    }

    /// Patches a process that is about to exec `program`.
    pub fn await_exec(&self, pid: u32, program: &Path) -> Result<()> {
        self.locally(|tracer| tracer.await_exec(pid, program))
    }

    /// Patches a process that is held in the midst of its exec.
    pub fn attach_held(&self, held: Held) -> Result<()> {
        self.locally(|tracer| tracer.attach_held(held))
    }

    /// Restores a process's code.
    pub fn detach(&self, pid: u32) {
        if self.ask::<()>(&AgentRequest::Detach(pid)).is_none() {
            self.local.detach(pid);
        }
    }

    /// Takes note of forks and execs.
    pub fn observe(&self, event: &Event) {
        let parent = match event.kind {
            EventKind::Fork { parent_pid, .. } if parent_pid != event.pid => Some(parent_pid),
            EventKind::Exec(_) => None,
            _ => return,
        };
        if self.ask::<()>(&AgentRequest::Observe(event.time, event.pid, parent)).is_none() {
            self.local.observe(event);
        }
    }

    /// Everything that the probes have recorded up to now.
    pub fn take(&self) -> Yield {
        match self.ask(&AgentRequest::Take) {
            None => self.local.take(),
            Some(Ok(found)) => found,
            Some(Err(error)) => Yield {
                notices: vec![format!("The perftap service took its agent away early: {error:#}.")],
                ..Yield::default()
            },
        }
    }

    /// The function that steps enter by this number.
    pub fn function(&self, number: u32) -> Option<TracedFunction> {
        match &mut *self.remote.borrow_mut() {
            Some(remote) => remote.function(number),
            None => self.local.function(number),
        }
    }

    /// The patterns to include that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<String> {
        self.ask(&AgentRequest::Unmatched)
            .map_or_else(|| self.local.unmatched(), Result::unwrap_or_default)
    }

    fn locally(&self, work: impl FnOnce(&trace::Tracer) -> Result<()>) -> Result<()> {
        ensure!(self.remote.borrow().is_none(), ONE_ACCOUNT);
        work(&self.local).inspect(|()| self.has_local_targets.set(true))
    }

    /// `None` unless the tracer runs in the service.
    fn ask<T: serde::de::DeserializeOwned>(&self, request: &AgentRequest) -> Option<Result<T>> {
        Some(self.remote.borrow_mut().as_mut()?.connection.ask(request))
    }
}

impl Remote {
    fn function(&mut self, number: u32) -> Option<TracedFunction> {
        let found: Option<_> = self.connection.ask(&AgentRequest::Function(number)).ok()?;
        let (key, address, name) = found?;
        if !self.files.contains_key(&key) {
            let (path, modified): (OsString, u64) =
                self.connection.ask(&AgentRequest::File(key)).ok()?;
            let mut bytes = Vec::new();
            self.connection.bytes(&mut bytes).ok()?;
            let location = Location { path: path.into(), root: None };
            self.files.insert(
                key,
                Arc::new(CodeFile::new(location, Image::from_bytes(bytes).ok()?, modified)),
            );
        }
        Some(TracedFunction { file: self.files.get(&key)?.clone(), address, name })
    }
}
