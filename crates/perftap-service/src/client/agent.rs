//! The agent's tracer: here for this account's processes, or in the service for another's.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use perftap_agent::gate::Held;
use perftap_agent::trace::{self, AgentBatch, Selection};
use perftap_binary::Image;
use perftap_binary::names::{Location, Search};
use perftap_collect::proc;
use perftap_stacks::{CodeFile, Event, EventKind, TracedFunction};
use perftap_sys::threads::lock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Connection;
use crate::protocol::{AgentRequest, AgentWork, Purpose};

const ONE_ACCOUNT: &str =
    "in this mode a session reaches the processes of one account; start another";

impl AgentWork {
    pub(crate) fn start(&self, search: Search) -> Result<trace::Tracer> {
        match self {
            Self::Calls(selection) => trace::Tracer::new(selection.clone(), search),
            Self::Heap(interval) => trace::Tracer::for_heap(*interval, search),
        }
    }
}

/// It has the methods of [`trace::Tracer`]. The session's first target decides where they run.
pub struct Tracer {
    work: AgentWork,
    is_served: bool,
    local: trace::Tracer,
    has_local_targets: AtomicBool,
    remote: Mutex<Option<Remote>>,
    followed: Mutex<FxHashSet<u32>>,
    /// Those that the service is to halt. Whichever thread has the connection next tells it.
    halting: Mutex<Vec<u32>>,
}

struct Remote {
    connection: Connection,
    /// By the service's keys.
    files: FxHashMap<u64, Arc<CodeFile>>,
}

impl Tracer {
    /// Only a session that `is_served` turns to the service.
    pub fn new(work: AgentWork, is_served: bool, search: Search) -> Result<Self> {
        let (has_local_targets, remote, followed, halting) = Default::default();
        Ok(Self {
            local: work.start(search)?,
            work,
            is_served,
            has_local_targets,
            remote,
            followed,
            halting,
        })
    }

    /// Patches a running process.
    pub fn attach(&self, pid: u32, selection: Option<&Selection>) -> Result<()> {
        let us = rustix::process::geteuid().as_raw();
        if !self.is_served || proc::uid(pid).is_none_or(|owner| owner == us) {
            return self.locally(pid, |tracer| tracer.attach(pid, selection));
        }
        ensure!(!self.has_local_targets.load(Relaxed), ONE_ACCOUNT);
        let mut remote = lock(&self.remote);
        let remote = match &mut *remote {
            Some(remote) => remote,
            vacant => {
                let opened = Connection::open(&Purpose::Agent(pid, self.work.clone()));
                let (connection, ()) = opened.context("the perftap service has stopped")??;
                vacant.insert(Remote { connection, files: FxHashMap::default() })
            }
        };
        remote
            .connection
            .ask(&AgentRequest::Attach(pid))
            .inspect(|()| lock(&self.followed).extend([pid]))
    }

    /// Patches a process that is about to exec `program`.
    pub fn await_exec(&self, pid: u32, program: &Path) -> Result<()> {
        self.locally(pid, |tracer| tracer.await_exec(pid, program))
    }

    /// Patches a process that is held in the midst of its exec.
    pub fn attach_held(&self, held: Held) -> Result<()> {
        self.locally(held.pid, |tracer| tracer.attach_held(held))
    }

    /// Restores a process's code.
    pub fn detach(&self, pid: u32) -> Result<()> {
        lock(&self.followed).remove(&pid);
        match self.ask(&AgentRequest::Detach(pid)) {
            None => self.local.detach(pid),
            // A service that has hung up has restored all processes.
            Some(answer) => answer
                .map_or(Ok(()), |failure: Option<String>| failure.map_or(Ok(()), |it| bail!(it))),
        }
    }

    /// The processes that have been attached, and their forks.
    pub fn followed(&self) -> Vec<u32> {
        lock(&self.followed).iter().copied().collect()
    }

    /// Restores some processes now, from any thread. Their later [`Self::detach`] tells how that went.
    pub fn halt(&self, pids: &[u32]) {
        lock(&self.halting).extend(pids);
        let is_remote = lock(&self.remote).as_mut().map(|remote| self.send_halt(remote)).is_some();
        if !is_remote {
            lock(&self.halting).clear();
            self.local.halt(pids);
        }
    }

    fn send_halt(&self, remote: &mut Remote) {
        let pids = std::mem::take(&mut *lock(&self.halting));
        if !pids.is_empty() {
            remote.connection.ask::<()>(&AgentRequest::Halt(pids)).ok();
        }
    }

    /// Takes note of forks and execs.
    pub fn observe(&self, event: &Event) {
        let parent = match event.kind {
            EventKind::Fork { parent_pid, .. } if parent_pid != event.pid => Some(parent_pid),
            EventKind::Exec(_) => None,
            _ => return,
        };
        lock(&self.followed).extend(parent.map(|_| event.pid));
        if self.ask::<()>(&AgentRequest::Observe(event.time, event.pid, parent)).is_none() {
            self.local.observe(event);
        }
    }

    /// Everything that the probes have recorded up to now.
    pub fn take(&self) -> AgentBatch {
        let mut all = AgentBatch::default();
        loop {
            match self.ask::<(AgentBatch, bool)>(&AgentRequest::Take) {
                None => return self.local.take(),
                Some(Ok((part, has_more))) => {
                    all.append(part);
                    if !has_more {
                        return all;
                    }
                }
                Some(Err(error)) => {
                    all.notices
                        .push(format!("The perftap service took its agent away early: {error:#}."));
                    return all;
                }
            }
        }
    }

    /// The function that steps enter by this number.
    pub fn function(&self, number: u32) -> Option<TracedFunction> {
        match &mut *lock(&self.remote) {
            Some(remote) => remote.function(number),
            None => self.local.function(number),
        }
    }

    /// The patterns to include that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<String> {
        self.ask(&AgentRequest::Unmatched)
            .map_or_else(|| self.local.unmatched(), Result::unwrap_or_default)
    }

    fn locally(&self, pid: u32, work: impl FnOnce(&trace::Tracer) -> Result<()>) -> Result<()> {
        ensure!(lock(&self.remote).is_none(), ONE_ACCOUNT);
        work(&self.local)?;
        self.has_local_targets.store(true, Relaxed);
        lock(&self.followed).insert(pid);
        Ok(())
    }

    /// `None` unless the tracer runs in the service.
    fn ask<T: serde::de::DeserializeOwned>(&self, request: &AgentRequest) -> Option<Result<T>> {
        let mut remote = lock(&self.remote);
        self.send_halt(remote.as_mut()?);
        Some(remote.as_mut()?.connection.ask(request))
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
