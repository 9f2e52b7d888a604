//! The processes that share one arena: one that got the agent, and its forks until they exec.

use std::collections::VecDeque;
use std::sync::Arc;

use perftap_collect::proc;
use perftap_stacks::{HeapStep, Steps};
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use crate::arena::{Arena, Ring, TICK_BITS};
use crate::clock::TickClock;
use crate::heap::Mail;
use crate::layout::{CALIBRATION_PROBES, SITE_CALIBRATE};
use crate::trace::Replay;
use crate::trace::sites::Traits;

/// How long an event may stay half written before it is given up: a signal handler that interrupts a
/// probe may never return.
const LONGEST_WRITE: u64 = 50_000_000;
/// How long a ring is silent before we look whether its thread has ended.
const QUIET: u64 = 20_000_000;

pub(super) struct Family {
    pub arena: Arc<Arena>,
    /// In memory mode.
    pub mail: Option<Mail>,
    /// Each pid, and when it joined.
    pub members: FxHashMap<u32, u64>,
    /// Whether they live in another pid namespace than ours.
    is_nested: bool,
    /// By ticket.
    readers: FxHashMap<u64, Reader>,
    /// By thread, since the first thread of a static program changes rings when it gets its pointer.
    replays: FxHashMap<u32, Replay>,
}

struct Reader {
    pid: u32,
    tid: u32,
    calibration: Vec<u64>,
    probe_cost: Option<u32>,
    dropped: u64,
    /// When it last had an event, and when to look for its thread next.
    last_heard: u64,
    next_check: u64,
}

/// What reading needs, and what it gives.
pub(super) struct Reading<'a> {
    pub clock: TickClock,
    pub traits: &'a [Traits],
    /// The latest measurements of a probe's cost, in picoseconds.
    pub probe_cost: &'a mut u32,
    pub batches: &'a mut Vec<Steps>,
    pub new_threads: &'a mut Vec<(u32, u32)>,
    /// The heap's steps from before the reading `began`.
    pub heap: Vec<HeapStep>,
    pub began: u64,
    /// Whether some ring is filling quickly.
    pub is_busy: bool,
}

impl Family {
    pub fn new(arena: Arena, mail: Option<Mail>, pid: u32, time: u64) -> Self {
        let (readers, replays) = Default::default();
        let is_nested = own_ids(pid).len() > 1;
        Self {
            arena: Arc::new(arena),
            mail,
            members: [(pid, time)].into_iter().collect(),
            is_nested,
            readers,
            replays,
        }
    }

    /// Our names for a thread that has given its own.
    pub fn identify(&self, pid: u32, tid: u32) -> Option<(u32, u32)> {
        identify(&self.members, self.is_nested, pid, tid)
    }

    /// Its members, the earliest first.
    pub fn elders(&self) -> Vec<u32> {
        let mut pids: Vec<u32> = self.members.keys().copied().collect();
        pids.sort_unstable_by_key(|pid| self.members[pid]);
        pids
    }

    pub fn read(&mut self, reading: &mut Reading) {
        let now = clock::now();
        for ring in self.arena.rings() {
            let ticket = ring.ticket();
            let reader = self.readers.entry(ticket).or_insert_with(|| {
                let (pid, tid) = ring.ids();
                // A thread in a container that has ended already keeps the number that it had there.
                let process =
                    || identify(&self.members, self.is_nested, pid, pid).map_or(0, |it| it.0);
                let (pid, tid) = identify(&self.members, self.is_nested, pid, tid)
                    .unwrap_or_else(|| (process(), tid));
                reading.new_threads.push((pid, tid));
                Reader::new(pid, tid, now)
            });
            let mut has_ended = false;
            if now >= reader.next_check {
                has_ended =
                    proc::thread_stat(reader.pid, reader.tid).is_none_or(|it| it.state == b'Z');
                reader.next_check = now + (now - reader.last_heard).clamp(QUIET, 50 * QUIET);
            }
            if let Some(mail) = &mut self.mail {
                reader.read_heap(&ring, mail, reading, now);
                has_ended &= ring.backlog().0 == 0;
            } else if has_ended || ring.backlog().0 > 0 || ring.dropped() != reader.dropped {
                reader.read(
                    &ring,
                    self.replays.entry(reader.tid).or_default(),
                    reading,
                    now,
                    has_ended,
                );
            }
            if has_ended {
                self.replays.remove(&reader.tid);
                self.readers.remove(&ticket);
                ring.free();
            }
        }
    }
}

impl Reader {
    fn new(pid: u32, tid: u32, now: u64) -> Self {
        Self {
            pid,
            tid,
            calibration: Vec::new(),
            probe_cost: None,
            dropped: 0,
            last_heard: now,
            next_check: now + QUIET,
        }
    }

    fn read(
        &mut self,
        ring: &Ring,
        replay: &mut Replay,
        reading: &mut Reading,
        now: u64,
        has_ended: bool,
    ) {
        let ((mut left, capacity), clock, traits) = (ring.backlog(), reading.clock, reading.traits);
        reading.is_busy |= left > capacity / 16;
        let mut steps = Vec::with_capacity(left as usize);
        let mut dropped =
            ring.dropped().wrapping_sub(std::mem::replace(&mut self.dropped, ring.dropped()));
        while left > 0 {
            // In portions, so that a thread which waits for room gets some soon.
            let count = ring.read(left.min(capacity / 8), |event| {
                let time = clock.time(event.tick, TICK_BITS);
                if u64::from(event.site) == SITE_CALIBRATE {
                    self.calibrate(time);
                } else {
                    replay.apply(event, time, traits, &mut steps);
                }
            });
            if count > 0 {
                (self.last_heard, self.next_check) = (now, now + QUIET);
            } else if has_ended || left > 1 && now - self.last_heard > LONGEST_WRITE {
                ring.skip(1);
                dropped += 1;
            } else {
                // Until others follow it, the event may just be that of a thread which is not running.
                self.last_heard = if left > 1 { self.last_heard } else { now };
                break;
            }
            left -= count.max(1);
        }
        *reading.probe_cost = self.probe_cost.unwrap_or(*reading.probe_cost);
        if !steps.is_empty() || dropped > 0 {
            let (pid, tid, probe_cost) = (self.pid, self.tid, *reading.probe_cost);
            reading.batches.push(Steps { pid, tid, probe_cost, dropped, steps });
        }
    }

    fn read_heap(&mut self, ring: &Ring, mail: &mut Mail, reading: &mut Reading, now: u64) {
        let Self { pid, tid, .. } = *self;
        if ring.backlog().0 > 0 {
            (self.last_heard, self.next_check) = (now, now + QUIET);
            reading.is_busy |=
                mail.read(ring, (pid, tid), &reading.clock, reading.began, &mut reading.heap);
        }
        let before = std::mem::replace(&mut self.dropped, ring.dropped());
        if let dropped @ 1.. = self.dropped.wrapping_sub(before) {
            reading.batches.push(Steps { pid, tid, probe_cost: 0, dropped, steps: Vec::new() });
        }
    }

    /// Takes the mean time between the probes, less the slowest, which met a cold cache or an interrupt.
    #[cold]
    fn calibrate(&mut self, time: u64) {
        self.calibration.push(time);
        if self.calibration.len() == CALIBRATION_PROBES as usize {
            let times = std::mem::take(&mut self.calibration);
            let mut gaps: Vec<u64> =
                times.windows(2).map(|it| it[1].saturating_sub(it[0])).collect();
            gaps.sort_unstable();
            // Some clocks advance in steps of about the time that a probe takes.
            let usual = gaps[gaps.len() * 3 / 4];
            gaps.retain(|&gap| gap <= usual.saturating_mul(2));
            self.probe_cost =
                (gaps.iter().sum::<u64>().saturating_mul(1000) / gaps.len() as u64).try_into().ok();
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
