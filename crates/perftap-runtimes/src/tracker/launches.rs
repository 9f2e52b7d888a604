//! What targets inherit from a launch. A short-lived process exits before its mappings are
//! reported, and its files can then be found only through an ancestor.

use perftap_proc::Access;
use rustc_hash::FxHashMap;

use crate::jit::ProcessFs;

#[derive(Default)]
pub(super) struct Launches {
    access: Access,
    /// For targets whose start we saw: their parent, and when their program began.
    starts: FxHashMap<u32, (u32, u64)>,
    launches: FxHashMap<u32, ProcessFs>,
    /// For launched targets and their descendants, the runtimes that the launch has set up.
    set_up: FxHashMap<u32, Vec<String>>,
}

impl Launches {
    pub(super) fn new(access: Access) -> Self {
        Self { access, ..Self::default() }
    }

    pub(super) fn launch(&mut self, pid: u32, set_up: &[String]) {
        self.set_up.insert(pid, set_up.to_vec());
        self.launches.extend(ProcessFs::of(pid, &self.access).map(|it| (pid, it)));
    }

    pub(super) fn fork(&mut self, parent: u32, child: u32, time: u64) {
        // The pid may have been reused.
        self.forget(child);
        self.set_up.extend(self.set_up.get(&parent).cloned().map(|it| (child, it)));
        self.starts.insert(child, (parent, time));
    }

    pub(super) fn exec(&mut self, pid: u32, time: u64) {
        self.starts.entry(pid).or_insert((pid, 0)).1 = time;
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.set_up.remove(&pid);
        self.starts.remove(&pid);
        self.launches.remove(&pid);
    }

    pub(super) fn has_seen_start(&self, pid: u32) -> bool {
        self.starts.contains_key(&pid)
    }

    pub(super) fn is_set_up(&self, pid: u32, runtime: &str) -> bool {
        self.set_up.get(&pid).is_some_and(|names| names.iter().any(|it| it == runtime))
    }

    pub(super) fn process_fs(&self, pid: u32) -> ProcessFs {
        let running = |pid| ProcessFs::of(pid, &self.access);
        let inherited = |&(parent, started): &(u32, u64)| {
            let ancestors = std::iter::successors(Some(parent), |it| Some(self.starts.get(it)?.0));
            let known = |pid| running(pid).or_else(|| self.launches.get(&pid).cloned());
            let nearest = self.launches.get(&pid).cloned();
            let nearest = nearest.or_else(|| ancestors.take(self.starts.len()).find_map(known))?;
            nearest.of_descendant(pid, started)
        };
        let found = self.starts.get(&pid).and_then(inherited).or_else(|| running(pid));
        found.unwrap_or_else(|| ProcessFs::of_exited(pid))
    }
}
