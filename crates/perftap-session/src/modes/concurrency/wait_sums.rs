//! Turns the kernel's running sums of a thread's short waits into records.

use perftap_format::{Interval, Nanos, SummedWait, SummedWaits, WaitId, WakerId};
use perftap_stacks::{Recorder, SumStage, ThreadSums, WAIT_SITES};

use super::timeline::{TaskState, ThreadTimeline, Waits};

/// The kernel reports the end of any state that lasts for `LONG_INTERVAL`. So a state that a reading finds
/// to be this old is known to hold until the next event.
const LONG_STATE: Nanos = 2 * perftap_stacks::LONG_INTERVAL;
/// For how long after a reading any other state is taken to hold.
const MAX_AGE: Nanos = 5_000_000;

/// What the waits at a site are, and what ended the last one that was reported.
#[derive(Clone, Copy)]
struct Site {
    waits: Waits,
    waker: Option<WakerId>,
}

#[derive(Default)]
pub(super) struct WaitSums {
    sites: [Option<Site>; WAIT_SITES],
    /// The site of the wait that was reported last, until it ends.
    reported: Option<usize>,
    /// The last reading, while the kernel sums.
    previous: Option<Box<ThreadSums>>,
}

impl WaitSums {
    pub(super) fn define_site(&mut self, site: Option<u8>, waits: Waits) {
        self.reported = site.map(usize::from).filter(|&it| it < WAIT_SITES);
        self.reported.into_iter().for_each(|it| self.sites[it] = Some(Site { waits, waker: None }));
    }

    pub(super) fn woken(&mut self, waker: WakerId) {
        let site = self.reported.take().and_then(|it| self.sites[it].as_mut());
        site.into_iter().for_each(|it| it.waker = Some(waker));
    }

    /// Continues in a new segment, given a way to copy its waits.
    pub(super) fn begin_segment(&mut self, mut copy: impl FnMut(WaitId) -> WaitId) {
        for site in self.sites.iter_mut().flatten() {
            *site = Site { waits: site.waits.copied(&mut copy), waker: None };
        }
    }

    /// Writes what has been summed since the last reading, and returns how many switches that is.
    pub(super) fn add(
        &mut self,
        sums: Box<ThreadSums>,
        timeline: &mut ThreadTimeline,
        (recorder, out): (&mut Recorder, &mut Vec<Interval>),
    ) -> u64 {
        let [since, time] = [sums.since, sums.read_at].map(|it| recorder.relative(it));
        let state = match sums
            .waiting_at
            .map(|site| self.sites.get(usize::from(site)).copied().flatten())
        {
            None => TaskState::Running(sums.cpu),
            Some(Some(site)) => TaskState::Waiting(site.waits),
            Some(None) => TaskState::Lost,
        };
        let mut switches = 0;
        let previous =
            self.previous.as_ref().filter(|it| it.start == sums.start && it.since <= sums.since);
        match (sums.stage, previous) {
            (SumStage::Begin { ran }, _) => timeline.end_run(sums.cpu, ran, since, out),
            (_, Some(previous)) if previous.since < sums.since => {
                let period = recorder.relative(previous.since)..since;
                let waits = self.difference(previous, &sums);
                let counts =
                    |it: &ThreadSums| it.sites.iter().map(|it| u64::from(it.count)).sum::<u64>();
                switches = counts(&sums).saturating_sub(counts(previous));
                if let Some(start) = timeline.write_summed_period(period, waits.is_some(), out) {
                    let (thread, waits) = (timeline.thread, waits.unwrap_or_default());
                    recorder.writer().add(SummedWaits { thread, start, end: since, waits });
                }
            }
            (_, Some(_)) => {}
            // A reading can arrive after a later one, and the start may have been lost.
            (_, None) => return 0,
        }
        self.reported = None;
        let is_state_final =
            sums.stage == SumStage::End || time.saturating_sub(since) >= LONG_STATE;
        timeline.assume(state, (!is_state_final).then_some(time + MAX_AGE));
        if let Some(woken) = sums.woken.filter(|_| is_state_final) {
            timeline.woken_without_waker(recorder.relative(woken), out);
        }
        self.previous = (sums.stage != SumStage::End).then_some(sums);
        switches
    }

    /// `None` if some were at a site whose report is missing.
    fn difference(&self, before: &ThreadSums, now: &ThreadSums) -> Option<Vec<SummedWait>> {
        let mut waits = Vec::new();
        for ((before, now), site) in before.sites.iter().zip(&now.sites).zip(self.sites) {
            let count = now.count.checked_sub(before.count)?;
            if count == 0 {
                continue;
            }
            let Site { waits: Waits { own, for_cpu }, waker } = site?;
            let (blocked, runnable) = (
                now.blocked.checked_sub(before.blocked)?,
                now.runnable.checked_sub(before.runnable)?,
            );
            let mut add = |wait, waker, time: Nanos, longest: u32| {
                let longest = time.min(longest.into());
                waits.extend((time > 0).then_some(SummedWait { wait, waker, count, time, longest }))
            };
            add(own, waker, blocked, now.longest_blocked);
            add(for_cpu.unwrap_or(own), None, runnable, now.longest_runnable);
        }
        Some(waits)
    }
}
