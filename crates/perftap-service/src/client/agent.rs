//! Runs the agent's tracer locally for this user's processes, or via the service for another
//! user's.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use perftap_agent::AgentBatch;
use perftap_agent::gate::BlockedExec;
use perftap_agent::trace::Selection;
use perftap_binary::Image;
use perftap_binary::names::{Location, Search};
use perftap_capture::ptrace::ProcPoller;
use perftap_proc as proc;
use perftap_stacks::{CodeFile, Event, EventKind, TracedCode, TracedFunction};
use perftap_sys::log::LogError;
use perftap_sys::threads::lock;
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::debug;

use super::Connection;
use crate::protocol::{AgentMode, AgentRequest, ConnectionKind};

const ONE_USER_ONLY: &str =
    "in this mode a session can record the processes of only one user; start another";

impl AgentMode {
    pub(crate) fn start(
        &self,
        search: Search,
        poller: ProcPoller,
    ) -> Result<perftap_agent::Tracer> {
        match self {
            Self::Calls(selection) => perftap_agent::Tracer::new(selection.clone(), search, poller),
            Self::Heap(interval) => perftap_agent::Tracer::for_heap(*interval, search, poller),
        }
    }
}

/// Has the same methods as [`perftap_agent::Tracer`]. The session's first target decides where they
/// run.
pub struct Tracer {
    work: AgentMode,
    uses_service: bool,
    local: perftap_agent::Tracer,
    has_local_targets: AtomicBool,
    remote: Mutex<Option<Remote>>,
    followed: Mutex<FxHashSet<u32>>,
    /// The pids to send in the next `DetachNow`. Whichever thread uses the connection next sends
    /// it.
    pending_detaches: Mutex<Vec<u32>>,
}

struct Remote {
    connection: Connection,
    /// By the service's keys.
    files: FxHashMap<u64, Arc<CodeFile>>,
}

impl Tracer {
    /// The service is used only if `uses_service` is set.
    pub fn new(
        work: AgentMode,
        uses_service: bool,
        search: Search,
        poller: ProcPoller,
    ) -> Result<Self> {
        let (has_local_targets, remote, followed, pending_detaches) = Default::default();
        Ok(Self {
            local: work.start(search, poller)?,
            work,
            uses_service,
            has_local_targets,
            remote,
            followed,
            pending_detaches,
        })
    }

    /// Patches a running process.
    pub fn attach(&self, pid: u32, selection: Option<&Selection>) -> Result<()> {
        let euid = rustix::process::geteuid().as_raw();
        if !self.uses_service || proc::uid(pid).is_none_or(|owner| owner == euid) {
            return self.locally(pid, |tracer| tracer.attach(pid, selection));
        }
        ensure!(!self.has_local_targets.load(Relaxed), ONE_USER_ONLY);
        let mut remote = lock(&self.remote);
        let remote = match &mut *remote {
            Some(remote) => remote,
            vacant => {
                let opened = Connection::open(&ConnectionKind::Agent(pid, self.work.clone()));
                let (connection, ()) = opened.context("the perftap service has stopped")??;
                vacant.insert(Remote { connection, files: FxHashMap::default() })
            }
        };
        remote
            .connection
            .call(&AgentRequest::Attach(pid))
            .inspect(|()| lock(&self.followed).extend([pid]))
    }

    /// Patches a process that is about to exec `program`.
    pub fn await_exec(&self, pid: u32, program: &Path) -> Result<()> {
        self.locally(pid, |tracer| tracer.await_exec(pid, program))
    }

    /// Patches a process that is blocked in its exec.
    pub fn attach_held(&self, held: BlockedExec) -> Result<()> {
        self.locally(held.pid, |tracer| tracer.attach_held(held))
    }

    /// Restores a process's code.
    pub fn detach(&self, pid: u32) -> Result<()> {
        lock(&self.followed).remove(&pid);
        match self.call(&AgentRequest::Detach(pid)) {
            None => self.local.detach(pid),
            // If the service has closed the connection, it has restored all processes.
            Some(answer) => answer
                .map_or(Ok(()), |failure: Option<String>| failure.map_or(Ok(()), |it| bail!(it))),
        }
    }

    /// The processes that have been attached, and their forks.
    pub fn followed(&self) -> Vec<u32> {
        lock(&self.followed).iter().copied().collect()
    }

    /// Restores some processes now, from any thread. A later [`Self::detach`] returns each result.
    pub fn detach_now(&self, pids: &[u32]) {
        lock(&self.pending_detaches).extend(pids);
        let is_remote =
            lock(&self.remote).as_mut().map(|remote| self.send_detach_now(remote)).is_some();
        if !is_remote {
            lock(&self.pending_detaches).clear();
            self.local.detach_now(pids);
        }
    }

    fn send_detach_now(&self, remote: &mut Remote) {
        let pids = std::mem::take(&mut *lock(&self.pending_detaches));
        if !pids.is_empty() {
            remote
                .connection
                .call::<()>(&AgentRequest::DetachNow(pids))
                .ok_or_log(|error| debug!("the service did not detach at once: {error}"));
        }
    }

    /// Handles fork and exec events.
    pub fn observe(&self, event: &Event) {
        let parent = match event.kind {
            EventKind::Fork { parent_pid, .. } if parent_pid != event.pid => Some(parent_pid),
            EventKind::Exec(_) => None,
            _ => return,
        };
        lock(&self.followed).extend(parent.map(|_| event.pid));
        if self.call::<()>(&AgentRequest::Observe(event.time, event.pid, parent)).is_none() {
            self.local.observe(event);
        }
    }

    /// Everything that the probes have recorded up to now.
    pub fn take(&self) -> AgentBatch {
        let mut all = AgentBatch::default();
        loop {
            match self.call::<(AgentBatch, bool)>(&AgentRequest::Take) {
                None => return self.local.take(),
                Some(Ok((part, has_more))) => {
                    all.append(part);
                    if !has_more {
                        return all;
                    }
                }
                Some(Err(error)) => {
                    all.notices
                        .push(format!("The perftap service detached its agent early: {error:#}."));
                    return all;
                }
            }
        }
    }

    /// The function that this number refers to in call events.
    pub fn function(&self, number: u32) -> Option<TracedCode> {
        match &mut *lock(&self.remote) {
            Some(remote) => remote.function(number).map(TracedCode::Function),
            None => self.local.function(number),
        }
    }

    /// The patterns to include that have matched nothing so far.
    pub fn unmatched(&self) -> Vec<String> {
        self.call(&AgentRequest::Unmatched)
            .map_or_else(|| self.local.unmatched(), Result::unwrap_or_default)
    }

    fn locally(
        &self,
        pid: u32,
        work: impl FnOnce(&perftap_agent::Tracer) -> Result<()>,
    ) -> Result<()> {
        ensure!(lock(&self.remote).is_none(), ONE_USER_ONLY);
        work(&self.local)?;
        self.has_local_targets.store(true, Relaxed);
        lock(&self.followed).insert(pid);
        Ok(())
    }

    /// `None` unless the tracer runs in the service.
    fn call<T: serde::de::DeserializeOwned>(&self, request: &AgentRequest) -> Option<Result<T>> {
        let mut remote = lock(&self.remote);
        self.send_detach_now(remote.as_mut()?);
        Some(remote.as_mut()?.connection.call(request))
    }
}

impl Remote {
    fn function(&mut self, number: u32) -> Option<TracedFunction> {
        let found: Option<_> = self.connection.call(&AgentRequest::Function(number)).ok()?;
        let (key, address, name) = found?;
        if !self.files.contains_key(&key) {
            let (path, modified): (OsString, u64) =
                self.connection.call(&AgentRequest::File(key)).ok()?;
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
