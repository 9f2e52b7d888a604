//! The channels of a session's targets, and whose calls are in them.

use std::collections::hash_map::Entry;
use std::os::fd::AsFd;

use perftap_sys::clock;
use rustc_hash::FxHashMap;

use super::channel::Channel;
use super::inbox::Inbox;
use super::target::Target;
use super::{Action, Call, Scope};
use crate::{proc, targets};

/// A forked child shares its parent's channel, and may call before the session has heard of it.
/// Calls of unknown processes are kept for this many nanoseconds, and up to this number.
const STRAY_LIFE: u64 = 2_000_000_000;
const MOST_STRAYS: usize = 8192;
const MOST_CHANNELS_PER_TARGET: usize = 16;

/// Collects the calls of a session's targets. Dropping it lets go of them all.
#[derive(Default)]
pub struct Channels {
    targets: FxHashMap<u32, Target>,
    /// By inode.
    open: FxHashMap<u64, Open>,
    inbox: Inbox,
}

struct Open {
    channel: Channel,
    /// Whether it was handed in at launch, so that every call in it is for us.
    is_offered: bool,
    /// With the time at which each was read.
    strays: Vec<(u64, Call)>,
}

impl Channels {
    /// Takes a process's calls from now on, and looks for channels that it has made since last time.
    pub fn discover(&mut self, pid: u32) {
        if !self.targets.contains_key(&pid) {
            let stat = proc::stat(pid);
            // A program that is being launched is still a copy of perftap.
            if let Some(stat) = stat.as_ref().filter(|stat| targets::is_perftap(pid, stat)) {
                self.inbox.listen(stat.parent);
            }
            let parent = stat.and_then(|stat| self.targets.get(&stat.parent));
            // A process that is already gone must be a child that lived only a moment.
            let oldest = || self.targets.values().map(|target| target.since).min();
            let since = parent.map(|parent| parent.since);
            let since = since.or_else(|| proc::live_thread(pid).is_none().then(oldest).flatten());
            self.targets.insert(pid, Target::new(pid, since.unwrap_or_else(clock::now)));
        }
        self.take_offers();
        let Some(target) = self.targets.get_mut(&pid) else { return };
        target.until = None;
        for entry in target.scan().iter().take(MOST_CHANNELS_PER_TARGET) {
            if !self.open.contains_key(&entry.inode) {
                let channel = target.locate(entry).and_then(Channel::open);
                self.open.extend(channel.map(|channel| (entry.inode, Open::new(channel))));
            }
            // Even if it did not open: searching the descriptors again would find no more.
            target.join(entry.inode);
        }
    }

    /// Lets go of a process. The next `drain` still returns the calls that it has made.
    pub fn forget(&mut self, pid: u32) {
        if let Some(target) = self.targets.get_mut(&pid) {
            target.until.get_or_insert_with(clock::now);
        }
    }

    /// Whether `drain` has nothing to do until the next `discover` or `forget`.
    pub fn is_empty(&self) -> bool {
        let is_leaving = |target: &Target| target.until.is_some();
        self.open.is_empty() && !self.inbox.is_open() && !self.targets.values().any(is_leaving)
    }

    /// Appends the new calls in order of time, and returns how many were lost.
    pub fn drain(&mut self, calls: &mut Vec<Call>) -> u64 {
        self.take_offers();
        let (first, mut lost) = (calls.len(), 0);
        self.targets.values_mut().for_each(|target| target.may_list_threads = true);
        for (&inode, open) in &mut self.open {
            let mut new = Vec::new();
            lost += open.channel.read(&mut new);
            if new.is_empty() && open.strays.is_empty() {
                continue;
            }
            let now = clock::now();
            let mut writers = Writers::of(inode, &mut self.targets);
            let strays = std::mem::take(&mut open.strays);
            for (read_at, call) in strays.into_iter().chain(new.into_iter().map(|call| (now, call)))
            {
                if let Some(pid) = writers.outer_pid(call.pid) {
                    calls.extend(writers.translate(pid, call, now, open.is_offered));
                } else if now - read_at < STRAY_LIFE && open.strays.len() < MOST_STRAYS {
                    open.strays.push((read_at, call));
                }
            }
        }
        calls[first..].sort_by_key(|call| call.time);
        lost + self.close_unused()
    }

    /// Tells the targets which of them are on, and that the drained calls have taken effect.
    ///
    /// Call it after applying each drain, and after a switch from outside: a program that turns
    /// collection on waits for this, up to a tenth of a second.
    pub fn publish(&mut self, is_on: impl Fn(u32) -> bool) {
        let users = self.targets.values().filter(|target| !target.channels.is_empty());
        let off: Vec<&Target> = users.filter(|target| !is_on(target.pid)).collect();
        for (inode, open) in &self.open {
            let members = off.iter().filter(|target| target.channels.contains(inode));
            open.channel.publish(members.map(|target| target.inner_pid));
        }
    }

    fn take_offers(&mut self) {
        for offer in self.inbox.take(|pid| self.targets.contains_key(&pid)) {
            let Some(target) = self.targets.get_mut(&offer.pid) else { continue };
            let Ok(inode) = rustix::fs::fstat(&offer.file).map(|stat| stat.st_ino) else {
                continue;
            };
            if let Entry::Vacant(place) = self.open.entry(inode) {
                let Some(mut channel) = Channel::open(offer.file.as_fd()) else { continue };
                channel.rewind();
                place.insert(Open::new(channel));
            }
            self.open.entry(inode).and_modify(|open| open.is_offered = true);
            target.inner_pid = offer.inner_pid;
            target.join(inode);
        }
    }

    /// Returns how many calls were left half written.
    fn close_unused(&mut self) -> u64 {
        let count = self.targets.len();
        self.targets.retain(|_, target| target.until.is_none());
        if self.targets.is_empty() {
            self.inbox = Inbox::default();
        }
        let mut has_changed = self.targets.len() < count;
        for target in self.targets.values_mut() {
            let excess = target.channels.len().saturating_sub(MOST_CHANNELS_PER_TARGET);
            has_changed |= target.channels.drain(..excess).len() > 0;
        }
        let is_used = |inode| self.targets.values().any(|target| target.channels.contains(&inode));
        let closed = self.open.extract_if(|&inode, _| has_changed && !is_used(inode));
        closed.map(|(_, open)| open.channel.unfinished()).sum()
    }
}

impl Open {
    fn new(channel: Channel) -> Self {
        Self { channel, is_offered: false, strays: Vec::new() }
    }
}

/// The targets that may have written to one channel.
struct Writers<'a> {
    targets: &'a mut FxHashMap<u32, Target>,
    /// Those that are known to have it mapped, by their own idea of their pid.
    members: FxHashMap<u32, u32>,
    is_in_our_namespace: bool,
}

impl<'a> Writers<'a> {
    fn of(inode: u64, targets: &'a mut FxHashMap<u32, Target>) -> Self {
        let members = targets.values().filter(|target| target.channels.contains(&inode));
        let members: FxHashMap<_, _> = members.map(|t| (t.inner_pid, t.pid)).collect();
        let is_in_our_namespace = members.iter().all(|(inner, outer)| inner == outer);
        Self { targets, members, is_in_our_namespace }
    }

    fn outer_pid(&self, pid: u32) -> Option<u32> {
        let is_as_it_says = || self.is_in_our_namespace && self.targets.contains_key(&pid);
        self.members.get(&pid).copied().or_else(|| is_as_it_says().then_some(pid))
    }

    /// The call in our ids and time; `None` if it falls outside the time of its target.
    fn translate(&mut self, pid: u32, call: Call, now: u64, is_offered: bool) -> Option<Call> {
        let Call { time, tid, mut action, .. } = call;
        let target = self.targets.get_mut(&pid)?;
        let offset = target.clock_offset;
        let time = time.saturating_sub_signed(offset).min(now);
        let since = if is_offered { 0 } else { target.since };
        (since..=target.until.unwrap_or(now)).contains(&time).then_some(())?;
        let is_nested = target.is_in_other_namespace();
        // A thread of another namespace that has ended can no longer be told from its process.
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
                    Scope::Process(inner) => Scope::Process(*self.members.get(&inner)?),
                    Scope::Thread(inner) => Scope::Thread(target.outer_tid(inner)?),
                };
            }
            _ => {}
        }
        Some(Call { time, pid, tid, action })
    }
}
