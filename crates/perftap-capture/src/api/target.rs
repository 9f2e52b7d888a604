//! A process whose API calls are collected: its channels, and its pid and time namespaces.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use perftap_proc as proc;
use perftap_proc::{MapsEntry, paths};
use perftap_sys::{clock, handle};
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

use super::is_channel;

pub struct Target {
    pub pid: u32,
    /// Its pid in its own namespace.
    pub inner_pid: u32,
    /// Calls before this time were made with no profiler attached.
    pub since: u64,
    /// When it was detached.
    pub until: Option<u64>,
    /// How far its clock is ahead of ours.
    pub clock_offset: i64,
    /// The inodes of its channels, oldest first. Each `exec` makes a new one.
    pub channels: Vec<u64>,
    next_scan: u64,
    /// Maps a tid in the target's pid namespace to ours.
    threads: FxHashMap<u32, u32>,
    /// Whether `threads` may be refreshed; once per drain is enough.
    pub may_list_threads: bool,
}

impl Target {
    pub fn new(pid: u32, since: u64) -> Self {
        Self {
            pid,
            inner_pid: proc::inner_id(pid).unwrap_or(pid),
            since,
            until: None,
            clock_offset: proc::clock_offset(std::process::id()),
            channels: Vec::new(),
            next_scan: 0,
            threads: FxHashMap::default(),
            may_list_threads: true,
        }
    }

    pub fn is_in_other_namespace(&self) -> bool {
        self.inner_pid != self.pid
    }

    /// The channels that it has mapped but not joined yet. A process with very many mappings is
    /// scanned less often, so that scanning uses at most 1% of a CPU.
    pub fn scan(&mut self) -> Vec<MapsEntry> {
        const NEGLIGIBLE: u64 = 2_000_000;
        if clock::now() < self.next_scan {
            return Vec::new();
        }
        let before = own_cpu_time();
        let mut maps = proc::maps(self.pid).unwrap_or_default();
        maps.retain(|entry| has_channel_path(&entry.path) && !self.channels.contains(&entry.inode));
        let cost = own_cpu_time() - before;
        self.next_scan = if cost > NEGLIGIBLE { clock::now() + 100 * cost } else { 0 };
        maps
    }

    pub fn join(&mut self, inode: u64) {
        if !self.channels.contains(&inode) {
            self.channels.push(inode);
        }
        let offset = proc::clock_offset(self.pid);
        if proc::live_thread(self.pid).is_some() {
            self.clock_offset = offset;
        }
    }

    /// An `O_PATH` descriptor for a mapped channel.
    pub fn locate(&self, entry: &MapsEntry) -> Option<OwnedFd> {
        let handle = |path: &Path| {
            let handle = handle::open(path).ok()?;
            (rustix::fs::fstat(&handle).ok()?.st_ino == entry.inode).then_some(handle)
        };
        let tid = proc::live_thread(self.pid)?;
        // `map_files` needs privilege, but works even if the program has closed its descriptors.
        handle(&paths::mapped_file(tid, entry.start..entry.end)).or_else(|| {
            let is_channel = |&it: &u32| {
                proc::descriptor_target(tid, it).is_some_and(|to| has_channel_path(&to))
            };
            let mut channels = proc::descriptors(tid).into_iter().filter(is_channel);
            channels.find_map(|it| handle(&paths::descriptor(tid, it)))
        })
    }

    /// Translates the tid of one of its threads to our pid namespace.
    pub fn outer_tid(&mut self, tid: u32) -> Option<u32> {
        if !self.is_in_other_namespace() {
            return Some(tid);
        }
        if tid == self.inner_pid {
            return Some(self.pid);
        }
        if !self.threads.contains_key(&tid) && std::mem::take(&mut self.may_list_threads) {
            let pair = |outer| Some((proc::inner_id(outer)?, outer));
            let live: FxHashMap<_, _> =
                proc::tasks(self.pid).into_iter().filter_map(pair).collect();
            // Threads that have just ended may still have calls in the channel.
            if self.threads.len() > 2 * live.len() + 1024 {
                self.threads.clear();
            }
            self.threads.extend(live);
        }
        self.threads.get(&tid).copied()
    }
}

fn has_channel_path(path: &Path) -> bool {
    is_channel(path.as_os_str().as_bytes())
}

fn own_cpu_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
