//! The API channels of a session's targets, and the matching of each call to its target.

use std::collections::hash_map::Entry;
use std::os::fd::AsFd;

use perftap_proc as proc;
use perftap_proc::targets;
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use super::channel::Channel;
use super::launch_socket::LaunchSocket;
use super::target::Target;
use super::{Action, Call, Scope};

/// A forked child shares its parent's channel, and may make calls before the session knows of it.
/// Calls from unknown processes are kept for this many nanoseconds, up to the count below.
const UNMATCHED_CALL_TTL: u64 = 2_000_000_000;
const MAX_UNMATCHED_CALLS: usize = 8192;
const MAX_CHANNELS_PER_TARGET: usize = 16;

/// Collects the API calls of a session's targets. Dropping it detaches from all of them.
#[derive(Default)]
pub struct Channels {
    targets: FxHashMap<u32, Target>,
    /// By inode.
    open: FxHashMap<u64, OpenChannel>,
    launch_socket: LaunchSocket,
}

struct OpenChannel {
    channel: Channel,
    /// Whether it was received at launch, in which case every call in it belongs to this session.
    is_from_launch: bool,
    /// Calls from unknown processes, each with the time at which it was read.
    unmatched: Vec<(u64, Call)>,
}

impl Channels {
    /// Starts collecting a process's calls, and looks for channels created since the last call.
    pub fn discover(&mut self, pid: u32) {
        if !self.targets.contains_key(&pid) {
            let stat = proc::stat(pid);
            // A program that is being launched is still a copy of perftap.
            if let Some(stat) = stat.as_ref().filter(|stat| targets::is_perftap(pid, stat)) {
                self.launch_socket.listen(stat.parent);
            }
            let parent = stat.and_then(|stat| self.targets.get(&stat.parent));
            // A process that is already gone must be a child that lived only a moment.
            let oldest = || self.targets.values().map(|target| target.since).min();
            let since = parent.map(|parent| parent.since);
            let since = since.or_else(|| proc::live_thread(pid).is_none().then(oldest).flatten());
            self.targets.insert(pid, Target::new(pid, since.unwrap_or_else(clock::now)));
        }
        self.receive_channels();
        let Some(target) = self.targets.get_mut(&pid) else { return };
        target.until = None;
        for entry in target.scan().iter().take(MAX_CHANNELS_PER_TARGET) {
            if !self.open.contains_key(&entry.inode) {
                let channel = target.locate(entry).and_then(Channel::open);
                self.open.extend(channel.map(|channel| (entry.inode, OpenChannel::new(channel))));
            }
            // Join even if it failed to open: searching the descriptors again would not help.
            target.join(entry.inode);
        }
    }

    /// Detaches from a process. The next `drain` still returns the calls that it has made.
    pub fn forget(&mut self, pid: u32) {
        if let Some(target) = self.targets.get_mut(&pid) {
            target.until.get_or_insert_with(clock::now);
        }
    }

    /// Whether `drain` has nothing to do until the next `discover` or `forget`.
    pub fn is_empty(&self) -> bool {
        let is_leaving = |target: &Target| target.until.is_some();
        self.open.is_empty()
            && !self.launch_socket.is_open()
            && !self.targets.values().any(is_leaving)
    }

    /// Appends the new calls in order of time, and returns how many were lost.
    pub fn drain(&mut self, calls: &mut Vec<Call>) -> u64 {
        self.receive_channels();
        let (first, mut lost) = (calls.len(), 0);
        self.targets.values_mut().for_each(|target| target.may_list_threads = true);
        for (&inode, open) in &mut self.open {
            let mut new = Vec::new();
            lost += open.channel.read(&mut new);
            if new.is_empty() && open.unmatched.is_empty() {
                continue;
            }
            let now = clock::now();
            let mut writers = Writers::of(inode, &mut self.targets);
            let unmatched = std::mem::take(&mut open.unmatched);
            for (read_at, call) in
                unmatched.into_iter().chain(new.into_iter().map(|call| (now, call)))
            {
                if let Some(pid) = writers.outer_pid(call.pid) {
                    calls.extend(writers.translate(pid, call, now, open.is_from_launch));
                } else if now - read_at < UNMATCHED_CALL_TTL
                    && open.unmatched.len() < MAX_UNMATCHED_CALLS
                {
                    open.unmatched.push((read_at, call));
                }
            }
        }
        calls[first..].sort_by_key(|call| call.time);
        lost + self.close_unused()
    }

    /// Tells the targets for which of them collection is enabled, and that the drained calls have
    /// taken effect.
    ///
    /// Call it after applying each drain, and after an external pause or resume: a target that
    /// resumes collection waits for this, for up to 100 ms.
    pub fn publish(&mut self, is_on: impl Fn(u32) -> bool) {
        let users = self.targets.values().filter(|target| !target.channels.is_empty());
        let off: Vec<&Target> = users.filter(|target| !is_on(target.pid)).collect();
        for (inode, open) in &self.open {
            let attached = off.iter().filter(|target| target.channels.contains(inode));
            open.channel.publish(attached.map(|target| target.inner_pid));
        }
    }

    fn receive_channels(&mut self) {
        for received in self.launch_socket.take(|pid| self.targets.contains_key(&pid)) {
            let Some(target) = self.targets.get_mut(&received.pid) else { continue };
            let Ok(inode) = rustix::fs::fstat(&received.file).map(|stat| stat.st_ino) else {
                continue;
            };
            if let Entry::Vacant(place) = self.open.entry(inode) {
                let Some(mut channel) = Channel::open(received.file.as_fd()) else { continue };
                channel.rewind();
                place.insert(OpenChannel::new(channel));
            }
            self.open.entry(inode).and_modify(|open| open.is_from_launch = true);
            target.inner_pid = received.inner_pid;
            target.join(inode);
        }
    }

    /// Returns how many calls were left half written.
    fn close_unused(&mut self) -> u64 {
        let count = self.targets.len();
        self.targets.retain(|_, target| target.until.is_none());
        if self.targets.is_empty() {
            self.launch_socket = LaunchSocket::default();
        }
        let mut has_changed = self.targets.len() < count;
        for target in self.targets.values_mut() {
            let excess = target.channels.len().saturating_sub(MAX_CHANNELS_PER_TARGET);
            has_changed |= target.channels.drain(..excess).len() > 0;
        }
        let is_used = |inode| self.targets.values().any(|target| target.channels.contains(&inode));
        let closed = self.open.extract_if(|&inode, _| has_changed && !is_used(inode));
        closed.map(|(_, open)| open.channel.unfinished()).sum()
    }
}

impl OpenChannel {
    fn new(channel: Channel) -> Self {
        Self { channel, is_from_launch: false, unmatched: Vec::new() }
    }
}

/// The targets that may have written to one channel.
struct Writers<'a> {
    targets: &'a mut FxHashMap<u32, Target>,
    /// The targets known to have it mapped: from the pid in their own namespace to ours.
    attached: FxHashMap<u32, u32>,
    is_in_our_namespace: bool,
}

impl<'a> Writers<'a> {
    fn of(inode: u64, targets: &'a mut FxHashMap<u32, Target>) -> Self {
        let attached = targets.values().filter(|target| target.channels.contains(&inode));
        let attached: FxHashMap<_, _> = attached.map(|t| (t.inner_pid, t.pid)).collect();
        let is_in_our_namespace = attached.iter().all(|(inner, outer)| inner == outer);
        Self { targets, attached, is_in_our_namespace }
    }

    fn outer_pid(&self, pid: u32) -> Option<u32> {
        let is_known_pid = || self.is_in_our_namespace && self.targets.contains_key(&pid);
        self.attached.get(&pid).copied().or_else(|| is_known_pid().then_some(pid))
    }

    /// Translates a call to our ids and clock; `None` if its target was not attached at the time.
    fn translate(&mut self, pid: u32, call: Call, now: u64, is_from_launch: bool) -> Option<Call> {
        let Call { time, tid, mut action, .. } = call;
        let target = self.targets.get_mut(&pid)?;
        let offset = target.clock_offset;
        let time = time.saturating_sub_signed(offset).min(now);
        let since = if is_from_launch { 0 } else { target.since };
        (since..=target.until.unwrap_or(now)).contains(&time).then_some(())?;
        let is_nested = target.is_in_other_namespace();
        // The tid of an exited thread in another pid namespace cannot be translated: use the pid.
        let tid = target.outer_tid(tid).unwrap_or(pid);
        match &mut action {
            Action::Mark { at: Some(at), .. } => *at = at.saturating_sub_signed(offset),
            Action::Start(scope)
            | Action::Stop(scope)
            | Action::Suspend(scope)
            | Action::Resume(scope)
            | Action::Name(scope, _)
                if is_nested =>
            {
                *scope = match *scope {
                    Scope::Global => Scope::Global,
                    Scope::Process(inner) => Scope::Process(*self.attached.get(&inner)?),
                    Scope::Thread(inner) => Scope::Thread(target.outer_tid(inner)?),
                };
            }
            _ => {}
        }
        Some(Call { time, pid, tid, action })
    }
}
