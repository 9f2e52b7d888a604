//! The processes that share one agent's memory: the one that was injected, and its forks until they
//! exec.

use std::collections::VecDeque;
use std::sync::Arc;

use perftap_proc as proc;
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use super::reader::{ReadPass, Reader};
use super::slots::SlotRings;
use crate::heap::HeapReader;
use crate::inject::{Agent, Memory};
use crate::shared::{Id, Pool, SharedMemory, Slot};
use crate::trace::Replay;

/// How many free slots have a ring ready.
const SPARE_SLOTS: u64 = 4;

pub(super) struct ForkGroup {
    pub shared: Arc<SharedMemory>,
    pub pool: Pool,
    /// In memory mode.
    pub heap: Option<HeapReader>,
    /// Each pid, and when it joined.
    pub members: FxHashMap<u32, u64>,
    /// The process that the agent was injected into.
    first: u32,
    /// The agent in that process, and its memory. This stays accessible if the process makes itself
    /// non-dumpable, and reads as empty after an exec.
    injected: (Agent, Memory),
    /// Whether they live in another pid namespace than ours.
    is_nested: bool,
    /// By index.
    slots: Vec<(SlotRings, Option<Reader>)>,
    /// By tid, since a static program's main thread changes slots when it sets its thread pointer.
    replays: FxHashMap<u32, Replay>,
    /// Whether we skipped an event that a preempted probe may still write.
    has_skipped: bool,
}

impl ForkGroup {
    pub fn new(
        shared: SharedMemory,
        pool: Pool,
        heap: Option<HeapReader>,
        pid: u32,
        injected: (Agent, Memory),
        time: u64,
    ) -> Self {
        let (slots, replays, has_skipped) = Default::default();
        let (members, is_nested) = ([(pid, time)].into_iter().collect(), nspids(pid).len() > 1);
        Self {
            shared: Arc::new(shared),
            pool,
            heap,
            members,
            first: pid,
            injected,
            is_nested,
            slots,
            replays,
            has_skipped,
        }
    }

    /// Translates a pid and tid from the thread's pid namespace to ours.
    pub fn translate_ids(&self, pid: u32, tid: u32) -> Option<(u32, u32)> {
        translate_ids(&self.members, self.is_nested, pid, tid)
    }

    /// Disables the agent in a process that we may no longer inspect, if we still have its memory
    /// open from the injection.
    pub fn disable_in_uninspectable(&self, pid: u32) {
        let (agent, memory) = &self.injected;
        if pid == self.first && self.has_agent_in_uninspectable(pid) {
            // The caller reports the remaining probes either way.
            agent.disable(memory).ok();
        }
    }

    /// Whether a process that we may no longer inspect still has the agent. Events do not show
    /// that: a plain user gets none for a setuid exec.
    pub fn has_agent_in_uninspectable(&self, pid: u32) -> bool {
        let (agent, memory) = &self.injected;
        match self.members.contains_key(&pid) {
            true if pid == self.first => agent.is_ours(memory),
            true => proc::stat(pid).is_some_and(|it| it.is_fork_no_exec),
            false => false,
        }
    }

    /// The members' pids, oldest first.
    pub fn members_by_age(&self) -> Vec<u32> {
        let mut pids: Vec<u32> = self.members.keys().copied().collect();
        pids.sort_unstable_by_key(|pid| self.members[pid]);
        pids
    }

    /// The process's threads that have a slot.
    pub fn threads_of(&self, pid: u32) -> impl Iterator<Item = u32> {
        self.slots.iter().filter_map(move |(_, reader)| {
            reader.as_ref().filter(|it| it.pid == pid).map(|it| it.tid)
        })
    }

    /// Removes a member that was detached or ran an exec. Its threads still exist, so their slots
    /// must be freed here.
    pub fn remove(&mut self, pid: u32) {
        self.members.remove(&pid);
        for (slot, (rings, reader)) in self.shared.slots(0).zip(&mut self.slots) {
            if let Some(reader) = reader.take_if(|it| it.pid == pid) {
                self.replays.remove(&reader.tid);
                self.has_skipped |= slot.backlog() > 0 && pid == self.first;
                rings.release(slot, &mut self.pool);
            }
        }
    }

    /// For a stopped process: whether no probe was preempted while holding a ring's address. This
    /// is never known for a fork, which may have a copy of such a probe that its own slots do not
    /// show.
    pub fn is_done_with_rings(&self, pid: u32) -> bool {
        let is_writing = |slot: Slot| {
            let Some((rings, Some(reader))) = self.slots.get(slot.index as usize) else {
                return slot.owner().is_some();
            };
            let is_whole =
                |it| slot.uses(it) && !slot.ring(it, slot.backlog()).has_unwritten_event();
            reader.pid == pid && slot.backlog() > 0 && !rings.current.is_some_and(is_whole)
        };
        pid == self.first
            && !self.has_skipped
            && (self.heap.is_some() || !self.shared.slots(0).any(is_writing))
    }

    pub fn read(&mut self, read_pass: &mut ReadPass) {
        read_pass.agent_base = self.injected.0.base();
        let (shared, now, mut free) = (self.shared.clone(), clock::now(), 0);
        for slot in shared.slots(SPARE_SLOTS) {
            if self.slots.len() == slot.index as usize {
                self.slots.push(Default::default());
            }
            if let Some(id) = slot.owner() {
                self.read_slot(slot, id, read_pass, now);
            } else {
                free += 1;
                if free <= SPARE_SLOTS {
                    self.slots[slot.index as usize].0.prepare(
                        slot,
                        &shared,
                        &mut self.pool,
                        self.first,
                    );
                }
            }
        }
        if free > 0 {
            shared.announce_free_slot();
        }
    }

    fn read_slot(&mut self, slot: Slot, id: Id, read_pass: &mut ReadPass, now: u64) {
        let (rings, reader) = &mut self.slots[slot.index as usize];
        reader.take_if(|it| it.id != id);
        let known = reader.get_or_insert_with(|| {
            let translate_ids = |tid| translate_ids(&self.members, self.is_nested, id.pid(), tid);
            // A thread in a container that has already exited keeps its tid from that namespace.
            let ids = translate_ids(id.tid())
                .unwrap_or_else(|| (translate_ids(id.pid()).map_or(0, |it| it.0), id.tid()));
            read_pass.new_threads.push(ids);
            Reader::new(id, ids, now)
        });
        let mut has_ended = known.has_ended(now);
        let backlog = slot.backlog();
        read_pass.is_busy |= rings.update(slot, &self.shared, &mut self.pool, known.pid);
        if let Some(mut ring) =
            rings.current.filter(|_| backlog > 0).map(|it| slot.ring(it, backlog))
        {
            read_pass.is_busy |= ring.left() > ring.capacity() / 16;
            rings.count(ring.left(), now);
            if let Some(heap) = &mut self.heap {
                known.note_activity(now);
                let ids = (known.pid, known.tid);
                if heap.read(&mut ring, ids, &read_pass.clock, read_pass.began, &mut read_pass.heap)
                {
                    heap.publish(&self.shared, &mut self.pool, known.pid);
                    read_pass.is_busy = true;
                }
                has_ended &= ring.left() == 0;
            } else {
                let replay = self.replays.entry(known.tid).or_default();
                self.has_skipped |=
                    known.read_calls(&mut ring, replay, read_pass, now, has_ended) > 0;
            }
        }
        known.report_dropped(slot.dropped(), read_pass);
        if has_ended {
            self.replays.remove(&known.tid);
            rings.release(slot, &mut self.pool);
            *reader = None;
        }
    }
}

/// A fork may be in a new pid namespace, even if the group's first process is in ours.
fn translate_ids(
    members: &FxHashMap<u32, u64>,
    is_nested: bool,
    pid: u32,
    tid: u32,
) -> Option<(u32, u32)> {
    let as_given = (!is_nested).then_some((pid, tid));
    if !is_nested
        && (members.contains_key(&pid)
            || proc::stat(pid).is_none_or(|it| members.contains_key(&it.parent)))
    {
        return as_given;
    }
    let is = |ours: u32, theirs: u32| nspids(ours).last() == Some(&theirs);
    // Search children too: the fork event may not have arrived yet.
    let mut candidates: VecDeque<u32> = members.keys().copied().collect();
    while let Some(candidate) = candidates.pop_front() {
        if is(candidate, pid) {
            return Some((candidate, proc::tasks(candidate).into_iter().rfind(|&it| is(it, tid))?));
        }
        candidates
            .extend(proc::children(candidate).into_iter().filter(|it| !members.contains_key(it)));
    }
    as_given
}

/// A thread's ids, from our namespace down to its own.
fn nspids(tid: u32) -> Vec<u32> {
    let ids = proc::status_field(tid, "NSpid").unwrap_or_default();
    ids.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}
