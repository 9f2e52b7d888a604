//! Connects to the runtimes of a launched program as soon as they create their sockets.
//!
//! A small program exits within 30 ms, before the session has seen its events. The runtime could be
//! told to wait for us, but would then wait forever if we were killed.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use perftap_proc as proc;
use perftap_sys::clock;
use perftap_sys::threads::{Watcher, lock};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{EventPipeClient, EventSet, socket};

/// Watches the temporary directories of some processes with inotify.
pub struct SocketWatcher {
    shared: Arc<Shared>,
    _watcher: Watcher,
}

struct Shared {
    inotify: OwnedFd,
    event_set: EventSet,
    access: proc::Access,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ancestors: FxHashSet<u32>,
    /// Each with the time at which it was opened.
    clients: FxHashMap<u32, (EventPipeClient, u64)>,
    /// The processes whose connections the caller manages.
    claimed: FxHashSet<u32>,
}

impl SocketWatcher {
    /// Starts its thread.
    pub fn new(event_set: EventSet, access: proc::Access) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let shared = Arc::new(Shared { inotify, event_set, access, state: Mutex::default() });
        let worker = shared.clone();
        let _watcher = Watcher::spawn("dotnet-sockets", [shared.inotify.as_fd()], move || {
            worker.read_inotify()
        })?;
        Ok(Self { shared, _watcher })
    }

    /// Watches for the sockets of a process and its descendants.
    pub fn watch(&self, pid: u32) -> io::Result<()> {
        lock(&self.shared.state).ancestors.insert(pid);
        let folder = proc::paths::resolve(pid, &socket::temp_dir(pid));
        inotify::add_watch(&self.shared.inotify, folder, WatchFlags::CREATE)?;
        Ok(())
    }

    /// The processes that it connected to before `time`.
    pub fn connected_before(&self, time: u64) -> Vec<u32> {
        let state = lock(&self.shared.state);
        state.clients.iter().filter(|(_, it)| it.1 < time).map(|(&pid, _)| pid).collect()
    }

    /// Takes the client that it has opened for a process. It opens no other until `release`.
    pub fn claim(&self, pid: u32) -> Option<EventPipeClient> {
        let mut state = lock(&self.shared.state);
        state.claimed.insert(pid);
        state.clients.remove(&pid).map(|it| it.0)
    }

    /// Undoes `claim`.
    pub fn release(&self, pid: u32) {
        lock(&self.shared.state).claimed.remove(&pid);
    }

    /// Stops watching a process that has left the session.
    pub fn forget(&self, pid: u32) {
        let mut state = lock(&self.shared.state);
        state.ancestors.remove(&pid);
        state.clients.remove(&pid);
    }
}

impl Shared {
    fn read_inotify(&self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut changes = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(change) = changes.next() {
            let name = change.file_name().and_then(|name| name.to_str().ok());
            let rest = name.and_then(|name| name.strip_prefix(socket::PREFIX)?.split_once('-'));
            if let Some(pid) = rest.and_then(|it| it.0.parse().ok()) {
                self.connect(pid);
            }
        }
    }

    fn connect(&self, pid: u32) {
        let mut state = lock(&self.state);
        let mut ancestry = std::iter::successors(Some(pid), |&it| Some(proc::stat(it)?.parent));
        if !state.claimed.contains(&pid) && ancestry.any(|it| state.ancestors.contains(&it)) {
            state.clients.entry(pid).or_insert_with(|| {
                (EventPipeClient::open(pid, self.access.clone(), self.event_set), clock::now())
            });
        }
    }
}
