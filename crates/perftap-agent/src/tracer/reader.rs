//! Reads the ring of one thread.

use perftap_proc as proc;
use perftap_stacks::{CallEventBatch, HeapEvent};

use crate::clock::TscClock;
use crate::layout::{CALIBRATION_PROBES, SITE_CALIBRATE, SPARE_EVENTS};
use crate::shared::{Id, Ring};
use crate::trace::Replay;
use crate::trace::sites::SiteInfo;

/// How long an event may stay half written before it is skipped: a signal handler that interrupts a
/// probe may never return.
const WRITE_TIMEOUT: u64 = 50_000_000;
/// How long a ring must be idle before we check whether its thread has exited.
const IDLE_THRESHOLD: u64 = 20_000_000;

/// The inputs and outputs of one pass over the rings.
pub(super) struct ReadPass<'a> {
    pub clock: TscClock,
    pub site_info: &'a [SiteInfo],
    /// The latest measurement of a probe's cost, in picoseconds.
    pub probe_cost: &'a mut u32,
    /// Where the agent of the process that is being read is mapped.
    pub agent_base: u64,
    pub batches: &'a mut Vec<CallEventBatch>,
    pub new_threads: &'a mut Vec<(u32, u32)>,
    /// The heap's events from before the pass `began`.
    pub heap: Vec<HeapEvent>,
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
    /// When it last had an event, and when to check next whether its thread has exited.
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
            next_check: now + IDLE_THRESHOLD,
        }
    }

    /// Checks `/proc` only once the ring has been idle for a while, and returns false until then.
    pub fn has_ended(&mut self, now: u64) -> bool {
        let is_due = now >= self.next_check;
        if is_due {
            self.next_check =
                now + (now - self.last_active).clamp(IDLE_THRESHOLD, 50 * IDLE_THRESHOLD);
        }
        is_due && proc::has_thread_exited(self.pid, self.tid)
    }

    pub fn note_activity(&mut self, now: u64) {
        (self.last_active, self.next_check) = (now, now + IDLE_THRESHOLD);
    }

    /// Reads probe events. Returns how many it skipped because they were never written.
    pub fn read_calls(
        &mut self,
        ring: &mut Ring,
        replay: &mut Replay,
        read_pass: &mut ReadPass,
        now: u64,
        has_ended: bool,
    ) -> u64 {
        let (clock, site_info) = (read_pass.clock, read_pass.site_info);
        let (mut steps, mut skipped) = (Vec::with_capacity(ring.left() as usize), 0);
        while ring.left() > 0 {
            // Read in chunks, so that a thread waiting for room gets some soon.
            let count = ring.read(ring.capacity() / 8, |event| {
                let time = clock.time(event.tick);
                if u64::from(event.site) == SITE_CALIBRATE {
                    self.calibrate(time);
                } else {
                    replay.apply(event, time, site_info, &mut steps);
                }
            });
            // An unwritten event that blocks a full ring will stay so: its thread is waiting for
            // room.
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
                // If no events follow it, its thread may simply have been preempted.
                self.last_active = if ring.left() > 1 { self.last_active } else { now };
                break;
            }
        }
        *read_pass.probe_cost = self.probe_cost.unwrap_or(*read_pass.probe_cost);
        if !steps.is_empty() || skipped > 0 {
            let (pid, tid, probe_cost) = (self.pid, self.tid, *read_pass.probe_cost);
            read_pass.batches.push(CallEventBatch {
                pid,
                tid,
                probe_cost,
                agent_base: read_pass.agent_base,
                dropped: skipped,
                steps,
            });
        }
        skipped
    }

    /// Reports the events that the thread has dropped, given their total.
    pub fn report_dropped(&mut self, total: u64, read_pass: &mut ReadPass) {
        if let dropped @ 1.. = total.wrapping_sub(std::mem::replace(&mut self.dropped, total)) {
            let (pid, tid, probe_cost) = (self.pid, self.tid, *read_pass.probe_cost);
            read_pass.batches.push(CallEventBatch {
                pid,
                tid,
                probe_cost,
                agent_base: 0,
                dropped,
                steps: Vec::new(),
            });
        }
    }

    /// Takes the mean time between probes, without outliers caused by a cold cache or an interrupt.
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
