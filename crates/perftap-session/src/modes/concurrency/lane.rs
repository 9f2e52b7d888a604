//! Cuts one thread's time into intervals, so that each moment is in exactly one.

use perftap_format::{Interval, Nanos, Onset, State, ThreadId, WaitId, WakerId};

/// How long before a thread has left its core the wake-up that ends that wait may have come.
const EARLIEST_WAKE_UP: Nanos = 20_000_000;

/// A wait, and the wait for a core that follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Waits {
    pub(super) own: WaitId,
    /// `None` if the thread needs no wake-up.
    pub(super) for_core: Option<WaitId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Doing {
    /// No change has been missed, so the next news tells what it has been doing all along.
    Unknown,
    Lost,
    Running(u32),
    Waiting(Waits),
}

/// Whether the kernel reports a thread's context switches. It lags behind the session's on and off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reporting {
    /// It has reported all of them since this time.
    EnabledAt(Nanos),
    /// It was told to stop at this time, so `doing` may be out of date.
    DisabledAt(Nanos),
}

pub(super) struct Lane {
    pub(super) thread: ThreadId,
    doing: Doing,
    /// Its time before this has been written.
    since: Nanos,
    onset: Onset,
    is_on: bool,
    /// When its collection last began.
    pub(super) on_since: Nanos,
    pub(super) reporting: Reporting,
    /// How many surveys in a row have not found it. It may have exited unseen.
    fruitless_surveys: u8,
    /// A wake-up that found it not blocked. It is about to be, or has been kept from it.
    early: Option<(Nanos, WakerId)>,
}

impl Lane {
    pub(super) fn new(
        thread: ThreadId,
        start: Nanos,
        doing: Doing,
        is_on: bool,
        reporting: Reporting,
    ) -> Self {
        let onset = if doing == Doing::Unknown { Onset::Earlier } else { Onset::Seen };
        Self {
            thread,
            doing,
            since: start,
            onset,
            is_on,
            on_since: start,
            reporting,
            fruitless_surveys: 0,
            early: None,
        }
    }

    /// Whether it is on, and the kernel reports it. Any other time is written as paused.
    pub(super) fn is_collected(&self) -> bool {
        self.is_on && matches!(self.reporting, Reporting::EnabledAt(_))
    }

    /// Whether an event is from before all hooks were enabled, so that the next may be missing.
    pub(super) fn is_stale(&self, time: Nanos) -> bool {
        let (Reporting::EnabledAt(since) | Reporting::DisabledAt(since)) = self.reporting;
        time < since
    }

    pub(super) fn is_known(&self) -> bool {
        !matches!(self.doing, Doing::Unknown | Doing::Lost)
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.doing, Doing::Waiting(_))
    }

    /// It has been doing this for a while. News of a change overrides a survey.
    pub(super) fn found(&mut self, doing: Doing, time: Nanos, out: &mut Vec<Interval>) {
        if self.doing == Doing::Lost {
            self.change(doing, time, None, out);
            self.onset = Onset::Earlier;
        } else if self.doing == Doing::Unknown {
            self.doing = doing;
        }
    }

    pub(super) fn left(&mut self, cpu: u32, waits: Waits, time: Nanos, out: &mut Vec<Interval>) {
        match self.doing {
            Doing::Unknown => self.doing = Doing::Running(cpu),
            Doing::Waiting(_) => self.lose_track(),
            Doing::Running(_) | Doing::Lost => {}
        }
        self.change(Doing::Waiting(waits), time, None, out);
        self.early = self.early.filter(|&(woken, _)| time.saturating_sub(woken) < EARLIEST_WAKE_UP);
    }

    pub(super) fn woken(&mut self, waker: WakerId, time: Nanos, out: &mut Vec<Interval>) {
        self.early = None;
        match self.doing {
            Doing::Waiting(Waits { for_core: Some(own), .. }) => {
                self.change(Doing::Waiting(Waits { own, for_core: None }), time, Some(waker), out);
            }
            _ => self.early = Some((time, waker)),
        }
    }

    pub(super) fn arrived(&mut self, cpu: u32, time: Nanos, out: &mut Vec<Interval>) {
        match (self.doing, self.early) {
            (Doing::Waiting(Waits { for_core: Some(_), .. }), Some((_, waker))) => {
                self.woken(waker, self.since, out);
            }
            (Doing::Running(_), _) => self.lose_track(),
            _ => {}
        }
        self.early = None;
        self.change(Doing::Running(cpu), time, None, out);
    }

    pub(super) fn blind(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        self.change(Doing::Lost, time, None, out);
        self.fruitless_surveys = 0;
    }

    pub(super) fn switch(&mut self, on: bool, time: Nanos, out: &mut Vec<Interval>) {
        if on != self.is_on {
            self.write(time, None, out);
            (self.is_on, self.on_since) = (on, self.since);
            self.onset = if on { Onset::Earlier } else { Onset::Seen };
        }
    }

    /// From `time` on, the kernel reports the thread if it is on, and only then.
    pub(super) fn kernel_switched(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        match (self.is_on, self.reporting) {
            (true, Reporting::DisabledAt(_)) => {
                self.write(time, None, out);
                (self.reporting, self.on_since) = (Reporting::EnabledAt(time), self.since);
                (self.doing, self.onset, self.early) = (Doing::Unknown, Onset::Earlier, None);
            }
            (false, Reporting::EnabledAt(_)) => self.reporting = Reporting::DisabledAt(time),
            _ => {}
        }
    }

    /// The kernel has reported one of its context switches, so it reports them all.
    pub(super) fn switch_reported(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        if self.is_on {
            self.kernel_switched(time, out);
        }
    }

    /// Whether to have its process surveyed now.
    pub(super) fn wants_survey(&mut self) -> bool {
        const ATTEMPTS: u8 = 8;
        let is_missing = self.is_collected() && !self.is_known();
        self.fruitless_surveys =
            if is_missing { self.fruitless_surveys.saturating_add(1) } else { 0 };
        (1..=ATTEMPTS).contains(&self.fruitless_surveys)
    }

    /// Writes the open interval as far as it has come, so that it survives a crash.
    pub(super) fn flush(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        if self.is_collected() && self.is_known() && time > self.since {
            self.write(time, None, out);
            self.onset = Onset::Continued;
        }
    }

    pub(super) fn write(&mut self, time: Nanos, waker: Option<WakerId>, out: &mut Vec<Interval>) {
        let (start, end) = (self.since, self.since.max(time));
        let state = match self.doing {
            _ if !self.is_collected() => State::Paused,
            Doing::Unknown | Doing::Lost => State::Lost,
            Doing::Running(cpu) => State::Running { cpu },
            Doing::Waiting(waits) => State::Waiting { wait: waits.own, waker },
        };
        if start < end || waker.is_some() {
            out.push(Interval { start, end, thread: self.thread, state, onset: self.onset });
        }
        self.since = end;
    }

    /// The news contradicts what it was doing.
    fn lose_track(&mut self) {
        self.doing = Doing::Lost;
    }

    fn change(
        &mut self,
        doing: Doing,
        time: Nanos,
        waker: Option<WakerId>,
        out: &mut Vec<Interval>,
    ) {
        if self.is_collected() {
            self.write(time, waker, out);
            self.onset = Onset::Seen;
        }
        self.doing = doing;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAITS: Waits = Waits { own: WaitId(0), for_core: Some(WaitId(1)) };
    const RUNNING: State = State::Running { cpu: 0 };
    const FOR_CORE: State = State::Waiting { wait: WaitId(1), waker: None };

    fn wait(waker: Option<u32>) -> State {
        State::Waiting { wait: WaitId(0), waker: waker.map(WakerId) }
    }

    /// The end and the state of each interval up to 100, which must leave no hole.
    fn intervals(story: impl FnOnce(&mut Lane, &mut Vec<Interval>)) -> Vec<(Nanos, State)> {
        let mut lane = Lane::new(ThreadId(0), 0, Doing::Unknown, true, Reporting::EnabledAt(0));
        let mut out = Vec::new();
        story(&mut lane, &mut out);
        lane.write(100, None, &mut out);
        assert!(out[0].start == 0 && out.windows(2).all(|pair| pair[0].end == pair[1].start));
        out.iter().map(|it| (it.end, it.state)).collect()
    }

    #[test]
    fn a_wake_up_may_come_before_the_switch() {
        let seen = intervals(|lane, out| {
            lane.woken(WakerId(7), 9, out);
            lane.left(0, WAITS, 10, out);
            lane.arrived(0, 20, out);
        });
        assert_eq!(seen, [(10, RUNNING), (10, wait(Some(7))), (20, FOR_CORE), (100, RUNNING)]);
    }

    #[test]
    fn a_wake_up_that_prevented_a_wait_does_not_end_the_next() {
        let seen = intervals(|lane, out| {
            lane.woken(WakerId(7), 9, out);
            lane.left(0, WAITS, 10, out);
            lane.woken(WakerId(8), 50, out);
            lane.arrived(0, 60, out);
        });
        assert_eq!(seen, [(10, RUNNING), (50, wait(Some(8))), (60, FOR_CORE), (100, RUNNING)]);
    }

    #[test]
    fn a_survey_reaches_back_to_when_the_kernel_resumed_but_not_into_a_loss() {
        let seen = intervals(|lane, out| {
            lane.found(Doing::Running(0), 5, out);
            lane.switch(false, 10, out);
            lane.kernel_switched(12, out);
            lane.switch(true, 20, out);
            lane.kernel_switched(30, out);
            assert!(lane.is_stale(29) && !lane.is_stale(30));
            lane.found(Doing::Waiting(WAITS), 35, out);
            lane.blind(50, out);
            lane.found(Doing::Running(0), 70, out);
        });
        assert_eq!(
            seen,
            [
                (10, RUNNING),
                (20, State::Paused),
                (30, State::Paused),
                (50, wait(None)),
                (70, State::Lost),
                (100, RUNNING)
            ]
        );
    }
}
