//! Splits one thread's time into on-CPU and off-CPU intervals, without gaps or overlaps.

use std::ops::Range;

use perftap_format::{Interval, Nanos, Onset, State, ThreadId, WaitId, WakerId};

/// How long before a switch out the wake-up that ends that wait may arrive.
const MAX_EARLY_WAKEUP: Nanos = 20_000_000;

/// An off-CPU wait, and the run queue wait that follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Waits {
    pub(super) own: WaitId,
    /// `None` if the thread needs no wake-up.
    pub(super) for_cpu: Option<WaitId>,
}

impl Waits {
    pub(super) fn copied(self, mut copy: impl FnMut(WaitId) -> WaitId) -> Self {
        Self { for_cpu: self.for_cpu.map(&mut copy), own: copy(self.own) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TaskState {
    /// No event has been missed, so the next one reveals the state that it has been in all along.
    Unknown,
    Lost,
    Running(u32),
    Waiting(Waits),
}

/// Whether the kernel reports a thread's context switches. This lags behind pause and resume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SwitchEvents {
    /// It has reported all of them since this time.
    EnabledAt(Nanos),
    /// It was told to stop at this time, so `task_state` may be out of date.
    DisabledAt(Nanos),
}

pub(super) struct ThreadTimeline {
    pub(super) thread: ThreadId,
    task_state: TaskState,
    /// While the kernel sums its switches: the time after which `task_state` is out of date.
    valid_until: Option<Nanos>,
    /// Its time before this has been written.
    since: Nanos,
    onset: Onset,
    is_on: bool,
    /// When the call that it is in began at the earliest, if that was not reported.
    pub(super) calls_since: Nanos,
    switched_out: Nanos,
    pub(super) reporting: SwitchEvents,
    /// How many thread snapshots in a row have not found it. Its exit may have been missed.
    failed_snapshots: u8,
    /// A wake-up that arrived while it was not blocked. It is about to block, or the wake-up
    /// prevented that.
    early_wakeup: Option<(Nanos, WakerId)>,
}

impl ThreadTimeline {
    pub(super) fn new(
        thread: ThreadId,
        start: Nanos,
        task_state: TaskState,
        is_on: bool,
        reporting: SwitchEvents,
    ) -> Self {
        let onset = if task_state == TaskState::Unknown { Onset::Earlier } else { Onset::Seen };
        Self {
            thread,
            task_state,
            valid_until: None,
            since: start,
            onset,
            is_on,
            calls_since: start,
            switched_out: start,
            reporting,
            failed_snapshots: 0,
            early_wakeup: None,
        }
    }

    /// Whether it is on, and the kernel reports it. Any other time is written as paused.
    pub(super) fn is_collected(&self) -> bool {
        self.is_on && matches!(self.reporting, SwitchEvents::EnabledAt(_))
    }

    /// Whether an event is from before all hooks were enabled, so that the next may be missing.
    pub(super) fn is_stale(&self, time: Nanos) -> bool {
        let (SwitchEvents::EnabledAt(since) | SwitchEvents::DisabledAt(since)) = self.reporting;
        time < since
    }

    pub(super) fn is_known(&self) -> bool {
        !matches!(self.task_state, TaskState::Unknown | TaskState::Lost)
    }

    fn is_waiting(&self) -> bool {
        matches!(self.task_state, TaskState::Waiting(_))
    }

    /// Sets a state that the thread was found in. A scheduler event takes precedence over a
    /// snapshot.
    pub(super) fn found(&mut self, task_state: TaskState, time: Nanos, out: &mut Vec<Interval>) {
        if self.task_state == TaskState::Lost {
            self.change(task_state, time, None, out);
            self.onset = Onset::Earlier;
        } else if self.task_state == TaskState::Unknown {
            self.task_state = task_state;
        }
    }

    pub(super) fn switch_out(
        &mut self,
        cpu: u32,
        waits: Waits,
        time: Nanos,
        out: &mut Vec<Interval>,
    ) {
        self.expect_running(cpu);
        self.change(TaskState::Waiting(waits), time, None, out);
        self.switched_out = time;
        self.early_wakeup =
            self.early_wakeup.filter(|&(woken, _)| time.saturating_sub(woken) < MAX_EARLY_WAKEUP);
    }

    /// Makes up for a switch-in that the kernel has not reported, if it tells how long the thread `ran`.
    pub(super) fn has_run(&mut self, cpu: u32, ran: Nanos, time: Nanos, out: &mut Vec<Interval>) {
        if ran > 0 && self.is_waiting() {
            self.switch_in(cpu, time.saturating_sub(ran), out);
        }
    }

    /// Ends the run after which the kernel sums its switches.
    pub(super) fn end_run(&mut self, cpu: u32, ran: Nanos, time: Nanos, out: &mut Vec<Interval>) {
        self.has_run(cpu, ran, time, out);
        self.expect_running(cpu);
        self.change(TaskState::Lost, time, None, out);
        self.early_wakeup = None;
    }

    /// Writes a period whose switches the kernel has summed as [`State::Paused`], and returns its start.
    /// If the sums are missing, or are for another time, it writes the period as lost instead.
    pub(super) fn write_summed_period(
        &mut self,
        period: Range<Nanos>,
        has_sums: bool,
        out: &mut Vec<Interval>,
    ) -> Option<Nanos> {
        // The times of events are made monotonic, which can move them a little.
        const MAX_SKEW: Nanos = 1_000_000;
        let (start, end, thread) = (self.since, period.end, self.thread);
        (start < end).then_some(())?;
        let fits = has_sums && self.is_collected() && start.abs_diff(period.start) <= MAX_SKEW;
        let state = if fits || !self.is_collected() { State::Paused } else { State::Lost };
        out.push(Interval { start, end, thread, state, onset: Onset::Seen });
        (self.since, self.switched_out, self.onset) = (end, end, Onset::Seen);
        fits.then_some(start)
    }

    /// Sets the state that it has been in since the last summed switch.
    pub(super) fn assume(&mut self, task_state: TaskState, valid_until: Option<Nanos>) {
        (self.task_state, self.valid_until) = (task_state, valid_until);
    }

    /// It was woken while its switches were summed, so the waker is unknown.
    pub(super) fn woken_without_waker(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        let TaskState::Waiting(Waits { for_cpu: Some(own), .. }) = self.task_state else { return };
        let runnable = TaskState::Waiting(Waits { own, for_cpu: None });
        match time > self.since {
            true => self.change(runnable, time, None, out),
            false => self.task_state = runnable,
        }
    }

    pub(super) fn woken(&mut self, waker: WakerId, time: Nanos, out: &mut Vec<Interval>) {
        self.early_wakeup = None;
        match self.task_state {
            // It has raced with the start of the kernel's sums, which include that wait.
            _ if self.valid_until.is_some() => {}
            TaskState::Waiting(Waits { for_cpu: Some(own), .. }) => {
                self.change(
                    TaskState::Waiting(Waits { own, for_cpu: None }),
                    time,
                    Some(waker),
                    out,
                );
            }
            _ => self.early_wakeup = Some((time, waker)),
        }
    }

    pub(super) fn switch_in(&mut self, cpu: u32, time: Nanos, out: &mut Vec<Interval>) {
        match (self.task_state, self.early_wakeup) {
            (TaskState::Waiting(Waits { for_cpu: Some(_), .. }), Some((_, waker))) => {
                self.woken(waker, self.since, out);
            }
            (TaskState::Running(_), _) => self.set_lost(),
            _ => {}
        }
        self.early_wakeup = None;
        self.change(TaskState::Running(cpu), time, None, out);
    }

    /// Its calls before `time` may not have been reported. One that it is blocked in began about when
    /// it blocked.
    pub(super) fn forget_earlier_calls(&mut self, time: Nanos) {
        let began = if self.is_waiting() { self.switched_out } else { time };
        self.calls_since = self.calls_since.max(began);
    }

    pub(super) fn mark_lost(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        self.change(TaskState::Lost, time, None, out);
        self.failed_snapshots = 0;
    }

    pub(super) fn set_enabled(&mut self, on: bool, time: Nanos, out: &mut Vec<Interval>) {
        if on != self.is_on {
            self.write(time, None, out);
            (self.is_on, self.calls_since) = (on, self.since);
            self.onset = if on { Onset::Earlier } else { Onset::Seen };
        }
    }

    /// From `time` on, the kernel reports the thread if it is on, and only then.
    pub(super) fn kernel_state_applied(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        match (self.is_on, self.reporting) {
            (true, SwitchEvents::DisabledAt(_)) => {
                self.write(time, None, out);
                (self.reporting, self.calls_since) = (SwitchEvents::EnabledAt(time), self.since);
                (self.task_state, self.onset, self.early_wakeup) =
                    (TaskState::Unknown, Onset::Earlier, None);
                self.valid_until = None;
            }
            (false, SwitchEvents::EnabledAt(_)) => self.reporting = SwitchEvents::DisabledAt(time),
            _ => {}
        }
    }

    /// The kernel has reported one of its context switches, so it reports them all.
    pub(super) fn switch_reported(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        if self.is_on {
            self.kernel_state_applied(time, out);
        }
    }

    /// Whether to request a snapshot of its process's threads now.
    pub(super) fn needs_snapshot(&mut self) -> bool {
        const ATTEMPTS: u8 = 8;
        let is_missing = self.is_collected() && !self.is_known();
        self.failed_snapshots =
            if is_missing { self.failed_snapshots.saturating_add(1) } else { 0 };
        (1..=ATTEMPTS).contains(&self.failed_snapshots)
    }

    /// Writes the open interval as far as it has come, so that it survives a crash.
    pub(super) fn flush(&mut self, time: Nanos, out: &mut Vec<Interval>) {
        if self.is_collected() && self.is_known() && self.valid_until.is_none() && time > self.since
        {
            self.write(time, None, out);
            self.onset = Onset::Continued;
        }
    }

    /// Continues in a new segment, given its id there and a way to copy its waits.
    pub(super) fn begin_segment(&mut self, thread: ThreadId, copy: impl FnMut(WaitId) -> WaitId) {
        (self.thread, self.early_wakeup) = (thread, None);
        if let TaskState::Waiting(waits) = &mut self.task_state {
            *waits = waits.copied(copy);
        }
    }

    pub(super) fn write(&mut self, time: Nanos, waker: Option<WakerId>, out: &mut Vec<Interval>) {
        let (start, end) = (self.since, self.since.max(time));
        let state = match self.task_state {
            _ if !self.is_collected() => State::Paused,
            _ if self.valid_until.is_some_and(|it| it < time) => State::Lost,
            TaskState::Unknown | TaskState::Lost => State::Lost,
            TaskState::Running(cpu) => State::Running { cpu },
            TaskState::Waiting(waits) => State::Waiting { wait: waits.own, waker },
        };
        if start < end || waker.is_some() {
            out.push(Interval { start, end, thread: self.thread, state, onset: self.onset });
        }
        self.since = end;
    }

    fn expect_running(&mut self, cpu: u32) {
        match self.task_state {
            TaskState::Unknown => self.task_state = TaskState::Running(cpu),
            TaskState::Waiting(_) => self.set_lost(),
            TaskState::Running(_) | TaskState::Lost => {}
        }
    }

    /// Called when an event contradicts the current state.
    fn set_lost(&mut self) {
        self.task_state = TaskState::Lost;
    }

    fn change(
        &mut self,
        task_state: TaskState,
        time: Nanos,
        waker: Option<WakerId>,
        out: &mut Vec<Interval>,
    ) {
        if self.is_collected() {
            self.write(time, waker, out);
            self.onset = Onset::Seen;
        }
        (self.task_state, self.valid_until) = (task_state, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAITS: Waits = Waits { own: WaitId(0), for_cpu: Some(WaitId(1)) };
    const RUNNING: State = State::Running { cpu: 0 };
    const FOR_CPU: State = State::Waiting { wait: WaitId(1), waker: None };

    fn wait(waker: Option<u32>) -> State {
        State::Waiting { wait: WaitId(0), waker: waker.map(WakerId) }
    }

    /// The end and the state of each interval up to 100, which must leave no hole.
    fn intervals(
        scenario: impl FnOnce(&mut ThreadTimeline, &mut Vec<Interval>),
    ) -> Vec<(Nanos, State)> {
        let mut timeline = ThreadTimeline::new(
            ThreadId(0),
            0,
            TaskState::Unknown,
            true,
            SwitchEvents::EnabledAt(0),
        );
        let mut out = Vec::new();
        scenario(&mut timeline, &mut out);
        timeline.write(100, None, &mut out);
        assert!(out[0].start == 0 && out.windows(2).all(|pair| pair[0].end == pair[1].start));
        out.iter().map(|it| (it.end, it.state)).collect()
    }

    #[test]
    fn a_wake_up_may_come_before_the_switch() {
        let seen = intervals(|timeline, out| {
            timeline.woken(WakerId(7), 9, out);
            timeline.switch_out(0, WAITS, 10, out);
            timeline.switch_in(0, 20, out);
        });
        assert_eq!(seen, [(10, RUNNING), (10, wait(Some(7))), (20, FOR_CPU), (100, RUNNING)]);
    }

    #[test]
    fn a_wake_up_that_prevented_a_wait_does_not_end_the_next() {
        let seen = intervals(|timeline, out| {
            timeline.woken(WakerId(7), 9, out);
            timeline.switch_out(0, WAITS, 10, out);
            timeline.woken(WakerId(8), 50, out);
            timeline.switch_in(0, 60, out);
        });
        assert_eq!(seen, [(10, RUNNING), (50, wait(Some(8))), (60, FOR_CPU), (100, RUNNING)]);
    }

    #[test]
    fn a_snapshot_applies_from_when_the_kernel_resumed_but_not_during_a_loss() {
        let seen = intervals(|timeline, out| {
            timeline.found(TaskState::Running(0), 5, out);
            timeline.set_enabled(false, 10, out);
            timeline.kernel_state_applied(12, out);
            timeline.set_enabled(true, 20, out);
            timeline.kernel_state_applied(30, out);
            assert!(timeline.is_stale(29) && !timeline.is_stale(30));
            timeline.found(TaskState::Waiting(WAITS), 35, out);
            timeline.mark_lost(50, out);
            timeline.found(TaskState::Running(0), 70, out);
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
