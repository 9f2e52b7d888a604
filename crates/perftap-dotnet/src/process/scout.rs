//! Links to the runtimes of a launched program as they open their sockets.
//!
//! A small program is over in 30 ms, before the session has heard of it. The runtime could be told to
//! wait for us, but would then wait for ever if we were killed.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use perftap_collect::proc;
use perftap_sys::clock;
use perftap_sys::threads::{Watcher, lock};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Link, Subject, socket};

/// Watches the temporary folders of some processes.
pub struct Scout {
    shared: Arc<Shared>,
    _watcher: Watcher,
}

struct Shared {
    inotify: OwnedFd,
    subject: Subject,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ancestors: FxHashSet<u32>,
    /// Each with the time at which it was opened.
    links: FxHashMap<u32, (Link, u64)>,
    /// The processes whose links are somebody else's business.
    claimed: FxHashSet<u32>,
}

impl Scout {
    /// Starts its thread.
    pub fn new(subject: Subject) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let shared = Arc::new(Shared { inotify, subject, state: Mutex::default() });
        let worker = shared.clone();
        let _watcher =
            Watcher::spawn("dotnet-scout", [shared.inotify.as_fd()], move || worker.look())?;
        Ok(Self { shared, _watcher })
    }

    /// Looks out for a process and its descendants.
    pub fn watch(&self, pid: u32) -> io::Result<()> {
        lock(&self.shared.state).ancestors.insert(pid);
        let folder = format!("/proc/{pid}/root{}", socket::temporary_folder(pid).display());
        inotify::add_watch(&self.shared.inotify, folder, WatchFlags::CREATE)?;
        Ok(())
    }

    /// The processes to which it had opened a link by a time.
    pub fn met_before(&self, time: u64) -> Vec<u32> {
        let state = lock(&self.shared.state);
        state.links.iter().filter(|(_, it)| it.1 < time).map(|(&pid, _)| pid).collect()
    }

    /// The link that it has opened to a process. It opens no other until that is released.
    pub fn claim(&self, pid: u32) -> Option<Link> {
        let mut state = lock(&self.shared.state);
        state.claimed.insert(pid);
        state.links.remove(&pid).map(|it| it.0)
    }

    /// Ends a claim.
    pub fn release(&self, pid: u32) {
        lock(&self.shared.state).claimed.remove(&pid);
    }

    /// Looks out no longer for a process that has left the session.
    pub fn forget(&self, pid: u32) {
        let mut state = lock(&self.shared.state);
        state.ancestors.remove(&pid);
        state.links.remove(&pid);
    }
}

impl Shared {
    fn look(&self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut changes = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(change) = changes.next() {
            let name = change.file_name().and_then(|name| name.to_str().ok());
            let rest = name.and_then(|name| name.strip_prefix(socket::PREFIX)?.split_once('-'));
            if let Some(pid) = rest.and_then(|it| it.0.parse().ok()) {
                self.meet(pid);
            }
        }
    }

    fn meet(&self, pid: u32) {
        let mut state = lock(&self.state);
        let mut lineage = std::iter::successors(Some(pid), |&it| Some(proc::stat(it)?.parent));
        if !state.claimed.contains(&pid) && lineage.any(|it| state.ancestors.contains(&it)) {
            state.links.entry(pid).or_insert_with(|| (Link::open(pid, self.subject), clock::now()));
        }
    }
}
