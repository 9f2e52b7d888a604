//! Reads the ring of one thread.

use perftap_collect::proc;
use perftap_stacks::{HeapStep, Steps};

use crate::clock::TickClock;
use crate::layout::{CALIBRATION_PROBES, SITE_CALIBRATE, SPARE_EVENTS};
use crate::shared::{Id, Ring, TICK_BITS};
use crate::trace::Replay;
use crate::trace::sites::Traits;

/// How long an event may stay half written before it is given up: a signal handler that interrupts a
/// probe may never return.
const WRITE_TIMEOUT: u64 = 50_000_000;
/// How long a ring is silent before we look whether its thread has ended.
const QUIET: u64 = 20_000_000;

/// What one pass over the rings needs, and what it gives.
pub(super) struct Reading<'a> {
    pub clock: TickClock,
    pub traits: &'a [Traits],
    /// The latest measurement of a probe's cost, in picoseconds.
    pub probe_cost: &'a mut u32,
    pub batches: &'a mut Vec<Steps>,
    pub new_threads: &'a mut Vec<(u32, u32)>,
    /// The heap's steps from before the pass `began`.
    pub heap: Vec<HeapStep>,
    pub began: u64,
    /// Whether some ring is filling quickly, or its thread is waiting.
    pub is_busy: bool,
}

pub(super) struct Reader {
    pub id: Id,
    pub pid: u32,
    pub tid: u32,
    calibration: Vec<u64>,
    probe_cost: Option<u32>,
    /// How many of the thread's dropped events have been reported.
    dropped: u64,
    /// When it last had an event, and when to look for its thread next.
    last_active: u64,
    next_check: u64,
}

impl Reader {
    pub fn new(id: Id, (pid, tid): (u32, u32), now: u64) -> Self {
        let (calibration, probe_cost, dropped) = Default::default();
        Self {
            id,
            pid,
            tid,
            calibration,
            probe_cost,
            dropped,
            last_active: now,
            next_check: now + QUIET,
        }
    }

    /// It reads `/proc` only when the ring has been silent for a while, and is false otherwise.
    pub fn has_ended(&mut self, now: u64) -> bool {
        let is_due = now >= self.next_check;
        if is_due {
            self.next_check = now + (now - self.last_active).clamp(QUIET, 50 * QUIET);
        }
        is_due && proc::thread_stat(self.pid, self.tid).is_none_or(|it| it.state == b'Z')
    }

    pub fn note_activity(&mut self, now: u64) {
        (self.last_active, self.next_check) = (now, now + QUIET);
    }

    /// Reads the events of probes. Returns how many it has given up, because they were never written.
    pub fn read_calls(
        &mut self,
        ring: &mut Ring,
        replay: &mut Replay,
        reading: &mut Reading,
        now: u64,
        has_ended: bool,
    ) -> u64 {
        let (clock, traits) = (reading.clock, reading.traits);
        let (mut steps, mut skipped) = (Vec::with_capacity(ring.left() as usize), 0);
        while ring.left() > 0 {
            // In portions, so that a thread which waits for room gets some soon.
            let count = ring.read(ring.capacity() / 8, |event| {
                let time = clock.time(event.tick, TICK_BITS);
                if u64::from(event.site) == SITE_CALIBRATE {
                    self.calibrate(time);
                } else {
                    replay.apply(event, time, traits, &mut steps);
                }
            });
            // An event that holds up a full ring will not be written: its thread is waiting for room.
            let is_full = ring.left() > ring.capacity() - 2 * SPARE_EVENTS;
            if count > 0 {
                self.note_activity(now);
            } else if has_ended
                || is_full
                || ring.left() > 1 && now - self.last_active > WRITE_TIMEOUT
            {
                ring.skip(1);
                skipped += 1;
            } else {
                // Until others follow it, the event may just be that of a thread which is not running.
                self.last_active = if ring.left() > 1 { self.last_active } else { now };
                break;
            }
        }
        *reading.probe_cost = self.probe_cost.unwrap_or(*reading.probe_cost);
        if !steps.is_empty() || skipped > 0 {
            let (pid, tid, probe_cost) = (self.pid, self.tid, *reading.probe_cost);
            reading.batches.push(Steps { pid, tid, probe_cost, dropped: skipped, steps });
        }
        skipped
    }

    /// Reports the events that the thread has dropped, given their total.
    pub fn report_dropped(&mut self, total: u64, reading: &mut Reading) {
        if let dropped @ 1.. = total.wrapping_sub(std::mem::replace(&mut self.dropped, total)) {
            let (pid, tid, probe_cost) = (self.pid, self.tid, *reading.probe_cost);
            reading.batches.push(Steps { pid, tid, probe_cost, dropped, steps: Vec::new() });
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
