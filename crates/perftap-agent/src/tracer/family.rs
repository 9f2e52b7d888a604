//! The processes that have one shared memory: one that got the agent, and its forks until they exec.

use std::collections::VecDeque;
use std::sync::Arc;

use perftap_collect::proc;
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use super::reader::{Reader, Reading};
use super::slots::SlotRings;
use crate::heap::HeapReader;
use crate::shared::{Id, Pool, SharedMemory, Slot};
use crate::trace::Replay;

/// How many free slots have a ring ready.
const SPARE_SLOTS: u64 = 4;

pub(super) struct Family {
    pub shared: Arc<SharedMemory>,
    pub pool: Pool,
    /// In memory mode.
    pub heap: Option<HeapReader>,
    /// Each pid, and when it joined.
    pub members: FxHashMap<u32, u64>,
    /// The one that got the agent.
    first: u32,
    /// Whether they live in another pid namespace than ours.
    is_nested: bool,
    /// By index.
    slots: Vec<(SlotRings, Option<Reader>)>,
    /// By thread, since the first thread of a static program changes slots when it gets its pointer.
    replays: FxHashMap<u32, Replay>,
    /// Whether an event has been given up that a preempted probe may yet write.
    has_skipped: bool,
}

impl Family {
    pub fn new(
        shared: SharedMemory,
        pool: Pool,
        heap: Option<HeapReader>,
        pid: u32,
        time: u64,
    ) -> Self {
        let (slots, replays, has_skipped) = Default::default();
        let (members, is_nested) = ([(pid, time)].into_iter().collect(), own_ids(pid).len() > 1);
        Self {
            shared: Arc::new(shared),
            pool,
            heap,
            members,
            first: pid,
            is_nested,
            slots,
            replays,
            has_skipped,
        }
    }

    /// Our names for a thread that has given its own.
    pub fn identify(&self, pid: u32, tid: u32) -> Option<(u32, u32)> {
        identify(&self.members, self.is_nested, pid, tid)
    }

    /// Its members, the earliest first.
    pub fn by_age(&self) -> Vec<u32> {
        let mut pids: Vec<u32> = self.members.keys().copied().collect();
        pids.sort_unstable_by_key(|pid| self.members[pid]);
        pids
    }

    /// Those that have a slot.
    pub fn threads_of(&self, pid: u32) -> impl Iterator<Item = u32> {
        self.slots.iter().filter_map(move |(_, reader)| {
            reader.as_ref().filter(|it| it.pid == pid).map(|it| it.tid)
        })
    }

    /// Forgets a member that has been detached or has run an exec. Its threads live on, and so would their slots.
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

    /// For a process that is stopped: whether no probe in it has been preempted with the address of a
    /// ring in hand. A fork may have a copy of such a probe, of which its own slots show nothing.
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

    pub fn read(&mut self, reading: &mut Reading) {
        let (shared, now, mut free) = (self.shared.clone(), clock::now(), 0);
        for slot in shared.slots(SPARE_SLOTS) {
            if self.slots.len() == slot.index as usize {
                self.slots.push(Default::default());
            }
            if let Some(id) = slot.owner() {
                self.read_slot(slot, id, reading, now);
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

    fn read_slot(&mut self, slot: Slot, id: Id, reading: &mut Reading, now: u64) {
        let (rings, reader) = &mut self.slots[slot.index as usize];
        reader.take_if(|it| it.id != id);
        let known = reader.get_or_insert_with(|| {
            let identify = |tid| identify(&self.members, self.is_nested, id.pid(), tid);
            // A thread in a container that has ended already keeps the number that it had there.
            let ids = identify(id.tid())
                .unwrap_or_else(|| (identify(id.pid()).map_or(0, |it| it.0), id.tid()));
            reading.new_threads.push(ids);
            Reader::new(id, ids, now)
        });
        let mut has_ended = known.has_ended(now);
        let backlog = slot.backlog();
        reading.is_busy |= rings.update(slot, &self.shared, &mut self.pool, known.pid);
        if let Some(mut ring) =
            rings.current.filter(|_| backlog > 0).map(|it| slot.ring(it, backlog))
        {
            reading.is_busy |= ring.left() > ring.capacity() / 16;
            rings.count(ring.left(), now);
            if let Some(heap) = &mut self.heap {
                known.note_activity(now);
                let ids = (known.pid, known.tid);
                if heap.read(&mut ring, ids, &reading.clock, reading.began, &mut reading.heap) {
                    heap.publish(&self.shared, &mut self.pool, known.pid);
                    reading.is_busy = true;
                }
                has_ended &= ring.left() == 0;
            } else {
                let replay = self.replays.entry(known.tid).or_default();
                self.has_skipped |=
                    known.read_calls(&mut ring, replay, reading, now, has_ended) > 0;
            }
        }
        known.report_dropped(slot.dropped(), reading);
        if has_ended {
            self.replays.remove(&known.tid);
            rings.release(slot, &mut self.pool);
            *reader = None;
        }
    }
}

/// A fork may have a namespace of its own, even where the family's first process has ours.
fn identify(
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
    let is = |ours: u32, theirs: u32| own_ids(ours).last() == Some(&theirs);
    // The fork may be so new that we have not been told of it.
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
fn own_ids(tid: u32) -> Vec<u32> {
    let ids = proc::status_field(tid, "NSpid").unwrap_or_default();
    ids.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}
