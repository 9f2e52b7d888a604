//! Concurrency mode: turns scheduler events into each thread's on-CPU and off-CPU intervals and
//! wake-ups.

mod system_load;
mod timeline;
mod transfers;
mod wait_cache;
mod wait_sums;

use perftap_format::{
    Interval, Nanos, Onset, PreviousSegment, StackId, State, ThreadId, TransferCall, WaitCategory,
    Waker,
};
use perftap_stacks::{Event, EventKind, Recorder, Scheduling, WakeSource};
use rustc_hash::FxHashMap;
use system_load::SystemLoad;
use timeline::{SwitchEvents, TaskState, ThreadTimeline, Waits};
use transfers::PendingTransfers;
use wait_cache::{WaitCache, bare_wait};
use wait_sums::WaitSums;

use crate::enable_state::EnableState;
use crate::observer::{Context, Driver, Observer};

/// For how long a thread that has exited may still wake others, such as the one that joins it.
const EXITED_THREAD_RETENTION: Nanos = 5_000_000_000;

/// For how long other CPUs may still report context switches after one has been lost.
const LOSS_WINDOW: Nanos = 1_000_000;

/// What the threads of all targets are doing.
#[derive(Default)]
pub(super) struct Timelines {
    /// By pid, then by tid.
    threads: FxHashMap<u32, FxHashMap<u32, ThreadTimeline>>,
    exited: FxHashMap<(u32, u32), (ThreadId, Nanos)>,
    /// Processes that may have threads without a timeline, and are about to be enabled in the
    /// kernel.
    snapshot_pids: Vec<u32>,
    /// The process whose program ended last, and what its next program inherits.
    before_exec: Option<(u32, SwitchEvents)>,
    /// When context switch events began to be lost. The loss lasts until one is reported again.
    lost_since: Option<Nanos>,
    wait_cache: WaitCache,
    /// By pid and tid, for the threads whose short waits the kernel has been summing.
    sums: FxHashMap<(u32, u32), WaitSums>,
    transfers: PendingTransfers,
    /// When the last reconciliation was.
    flushed: Nanos,
    system_load: SystemLoad,
    /// Intervals on their way to the writer.
    finished: Vec<Interval>,
}

impl Driver for Timelines {
    /// Its threads get their timelines in `kernel_state_applied`: until then they are not reported.
    fn snapshot_taken(&mut self, pid: u32, _: &mut Context) {
        self.wait_cache.forget(pid);
        self.snapshot_pids.push(pid);
    }

    fn record(&mut self, event: Event, Context { recorder, enable_state, .. }: &mut Context) {
        let (ids, time) = ((event.pid, event.tid), recorder.relative(event.time));
        let mut begins = None;
        match event.kind {
            EventKind::Scheduling(change) => {
                self.handle_sched_event(ids, change, time, recorder);
                return self.write_finished(recorder);
            }
            EventKind::Sample(ref sample) if self.lost_since.is_none() => {
                if let Some(timeline) =
                    timeline(&mut self.threads, ids).filter(|it| !it.is_stale(time))
                {
                    timeline.found(TaskState::Running(sample.cpu), time, &mut self.finished);
                }
            }
            EventKind::Fork { parent_pid, parent_tid } => {
                let own = bare_wait(WaitCategory::Preempted, StackId::WHOLE, recorder);
                let parent = timeline(&mut self.threads, (parent_pid, parent_tid));
                let task_state = TaskState::Waiting(Waits { own, for_cpu: None });
                begins = Some((task_state, parent.map(|it| it.reporting)));
            }
            EventKind::Exec(_) => {
                let before = self.before_exec.take().filter(|it| it.0 == ids.0);
                begins = Some((TaskState::Unknown, before.map(|it| it.1)));
            }
            EventKind::Exit => {
                if let Some(mut timeline) =
                    self.threads.get_mut(&ids.0).and_then(|threads| threads.remove(&ids.1))
                {
                    timeline.write(time, None, &mut self.finished);
                    self.exited.insert(ids, (timeline.thread, time));
                    self.sums.remove(&ids);
                }
            }
            EventKind::Mapped(_) => self.wait_cache.forget(ids.0),
            _ => {}
        }
        self.write_finished(recorder);
        recorder.apply(event);
        if let Some((task_state, inherited)) = begins {
            self.open(
                ids,
                task_state,
                inherited.unwrap_or(SwitchEvents::EnabledAt(0)),
                enable_state,
                recorder,
            );
        }
    }

    fn kernel_state_applied(
        &mut self,
        time: u64,
        Context { recorder, enable_state, .. }: &mut Context,
    ) -> Vec<u32> {
        let (time, was_collecting) = (recorder.relative(time), self.is_collecting());
        for pid in std::mem::take(&mut self.snapshot_pids) {
            for tid in recorder.tids(pid) {
                let reporting = SwitchEvents::EnabledAt(time);
                self.open((pid, tid), TaskState::Unknown, reporting, enable_state, recorder);
            }
        }
        // The kernel does not keep up the sums of a thread that is paused.
        self.sums
            .retain(|&ids, _| timeline(&mut self.threads, ids).is_some_and(|it| it.is_collected()));
        for timeline in self.threads.values_mut().flat_map(FxHashMap::values_mut) {
            timeline.kernel_state_applied(time, &mut self.finished);
        }
        self.write_finished(recorder);
        if !was_collecting && self.is_collecting() {
            // The targets' own use of the CPUs until now would be taken for that of others.
            let pids = Vec::from_iter(self.threads.keys().copied());
            self.system_load.account(&pids, false, time, recorder.writer());
        }
        let pids_to_snapshot = self.threads.iter_mut().filter_map(|(&pid, threads)| {
            (threads.values_mut().map(ThreadTimeline::needs_snapshot).filter(|&it| it).count() > 0)
                .then_some(pid)
        });
        pids_to_snapshot.collect()
    }
}

impl Observer for Timelines {
    fn after_enable_change(
        &mut self,
        time: u64,
        Context { recorder, enable_state, .. }: &mut Context,
    ) {
        for (&pid, threads) in &mut self.threads {
            for (&tid, timeline) in threads {
                timeline.set_enabled(
                    enable_state.is_on(pid, tid),
                    recorder.relative(time),
                    &mut self.finished,
                );
            }
        }
        self.write_finished(recorder);
    }

    /// Writes how busy the machine has been since the last call, and the reads and writes.
    fn reconciled(&mut self, Context { recorder, now, .. }: &mut Context) {
        let (end, pids) = (recorder.relative(*now), Vec::from_iter(self.threads.keys().copied()));
        let was_on =
            self.is_collecting() || self.exited.values().any(|&(_, exited)| exited > self.flushed);
        self.system_load.account(&pids, was_on, end, recorder.writer());
        self.transfers.write(end, recorder.writer());
        self.exited.retain(|_, (_, exited)| *exited + EXITED_THREAD_RETENTION > end);
        self.flushed = end;
    }

    /// Writes what each thread is doing, as far as it has come.
    fn flush(&mut self, Context { recorder, now, .. }: &mut Context) {
        for timeline in self.threads.values_mut().flat_map(FxHashMap::values_mut) {
            timeline.flush(recorder.relative(*now), &mut self.finished);
        }
        self.write_finished(recorder);
    }

    fn begin_segment(&mut self, previous: &mut PreviousSegment, context: &mut Context) {
        (self.exited, self.wait_cache) = Default::default();
        let Context { recorder, now, .. } = context;
        let mut renewed = FxHashMap::default();
        for (&pid, threads) in &mut self.threads {
            threads.retain(|&tid, timeline| {
                let ids = recorder.process(pid).zip(recorder.thread(pid, tid, *now));
                let Some((process, thread)) = ids else { return false };
                renewed.insert(timeline.thread, (process, thread));
                let mut copy = |it| previous.wait(it, process, recorder.writer());
                timeline.begin_segment(thread, &mut copy);
                self.sums.entry((pid, tid)).and_modify(|it| it.begin_segment(copy));
                true
            });
        }
        self.transfers.begin_segment(|thread, resource| {
            let &(process, thread) = renewed.get(&thread)?;
            Some((thread, previous.resource(resource, process, recorder.writer())))
        });
    }

    fn program_ended(&mut self, pid: u32, time: u64, Context { recorder, .. }: &mut Context) {
        for (tid, mut timeline) in self.threads.remove(&pid).into_iter().flatten() {
            self.sums.remove(&(pid, tid));
            timeline.write(recorder.relative(time), None, &mut self.finished);
            self.before_exec = Some((pid, timeline.reporting));
        }
        self.wait_cache.forget(pid);
        self.write_finished(recorder);
    }
}

impl Timelines {
    fn is_collecting(&self) -> bool {
        self.threads.values().flat_map(FxHashMap::values).any(ThreadTimeline::is_collected)
    }

    /// Creates a thread's timeline, unless it has one. If the kernel began to report the thread
    /// only after it was found or created, it joins the recording at that later time.
    fn open(
        &mut self,
        (pid, tid): (u32, u32),
        task_state: TaskState,
        reporting: SwitchEvents,
        enable_state: &EnableState,
        recorder: &mut Recorder,
    ) {
        let is_new = timeline(&mut self.threads, (pid, tid)).is_none();
        let Some(found) = recorder.thread_start(pid, tid).filter(|_| is_new) else { return };
        let (start, task_state) = match reporting {
            SwitchEvents::EnabledAt(since) if since > found => (since, TaskState::Unknown),
            _ => (found, task_state),
        };
        recorder.delay_thread_start(pid, tid, start);
        let Some(thread) = recorder.thread(pid, tid, 0) else { return };
        // The recording may have the thread already, with its earlier start.
        if let Some(joined) = recorder.thread_start(pid, tid).filter(|&it| it < start) {
            let (state, onset) = (State::Paused, Onset::Earlier);
            self.finished.push(Interval { start: joined, end: start, thread, state, onset });
        }
        let task_state = if self.lost_since.is_some() { TaskState::Lost } else { task_state };
        let is_on = enable_state.is_on(pid, tid);
        let reporting = if is_on { reporting } else { SwitchEvents::DisabledAt(start) };
        let timeline = ThreadTimeline::new(thread, start, task_state, is_on, reporting);
        self.threads.entry(pid).or_default().insert(tid, timeline);
    }

    fn handle_sched_event(
        &mut self,
        ids: (u32, u32),
        change: Scheduling,
        time: Nanos,
        recorder: &mut Recorder,
    ) {
        let threads = self.threads.values_mut().flat_map(FxHashMap::values_mut);
        match change {
            Scheduling::Lost => {
                self.lost_since = Some(time);
                self.sums.clear();
                return threads.for_each(|timeline| timeline.mark_lost(time, &mut self.finished));
            }
            Scheduling::TransferWindowOpened => {
                threads.for_each(|timeline| timeline.forget_earlier_calls(time));
                return self.transfers.open_window(time, recorder.writer());
            }
            Scheduling::TransferWindowClosed => return self.transfers.close_window(time),
            Scheduling::Transferred(_) if self.lost_since.is_some() => {
                self.transfers.note_lost_switches()
            }
            Scheduling::Transferred(_) => {}
            _ => {
                self.lost_since.take_if(|since| time > *since + LOSS_WINDOW);
                if self.lost_since.is_some() {
                    return;
                }
            }
        }
        if timeline(&mut self.threads, ids).is_some_and(|it| it.is_stale(time)) {
            return;
        }
        if let Scheduling::Woken(cause) = change {
            return self.wake(ids, cause, time, recorder);
        }
        let (Some(timeline), out) = (timeline(&mut self.threads, ids), &mut self.finished) else {
            return;
        };
        // The kernel may report a thread before it is told to, such as the child of a paused one.
        if matches!(change, Scheduling::SwitchIn(_) | Scheduling::SwitchOut(_)) {
            timeline.switch_reported(time, out);
        }
        match change {
            Scheduling::SwitchIn(cpu) => {
                if !timeline.is_known() {
                    let own = bare_wait(WaitCategory::Preempted, StackId::TRUNCATED, recorder);
                    timeline.found(TaskState::Waiting(Waits { own, for_cpu: None }), time, out);
                }
                timeline.switch_in(cpu, time, out);
                self.system_load.note_cpu(cpu);
            }
            Scheduling::SwitchOut(off_cpu) => {
                self.transfers.count_switch();
                timeline.has_run(off_cpu.cpu, off_cpu.ran, time, out);
                let (cpu, site) = (off_cpu.cpu, off_cpu.site);
                let waits = self.wait_cache.waits(ids, *off_cpu, recorder);
                timeline.switch_out(cpu, waits, time, out);
                if site.is_some() || self.sums.contains_key(&ids) {
                    self.sums.entry(ids).or_default().define_site(site, waits);
                }
            }
            Scheduling::Summed(reading) => {
                let sums = self.sums.entry(ids).or_default();
                let switches = sums.add(reading, timeline, (recorder, out));
                self.transfers.count_summed_switches(switches);
            }
            Scheduling::FoundOnCpu(cpu) => timeline.found(TaskState::Running(cpu), time, out),
            Scheduling::FoundOffCpu(off_cpu) if !timeline.is_known() => {
                timeline.found(
                    TaskState::Waiting(self.wait_cache.waits(ids, *off_cpu, recorder)),
                    time,
                    out,
                );
            }
            Scheduling::Transferred(transfer) if timeline.is_collected() => {
                let latency = time
                    .saturating_sub(recorder.relative(transfer.entered).max(timeline.calls_since));
                let resource = self.wait_cache.resource(&transfer.resource, recorder);
                let call = TransferCall { time, latency, bytes: transfer.bytes };
                let key = (timeline.thread, resource, transfer.operation);
                self.transfers.add(key, call, recorder.writer());
            }
            _ => {}
        }
    }

    fn wake(&mut self, ids: (u32, u32), cause: WakeSource, time: Nanos, recorder: &mut Recorder) {
        let waker = match cause {
            WakeSource::Timer => Waker::Timer,
            WakeSource::Interrupt => Waker::Interrupt,
            WakeSource::Outside(name) => Waker::Outside(name),
            WakeSource::Thread { pid, tid, stack } => {
                let living = timeline(&mut self.threads, (pid, tid))
                    .map(|timeline| (timeline.thread, timeline.is_collected()));
                match living.or_else(|| Some((self.exited.get(&(pid, tid))?.0, true))) {
                    Some((thread, is_on)) => Waker::Thread {
                        thread,
                        stack: self.wait_cache.stack((pid, tid), stack.filter(|_| is_on), recorder),
                    },
                    None => Waker::Outside(recorder.name(pid).unwrap_or_default().to_owned()),
                }
            }
        };
        let Some(timeline) = timeline(&mut self.threads, ids) else { return };
        if !timeline.is_known() {
            let [own, for_cpu] = [WaitCategory::Unknown, WaitCategory::Preempted]
                .map(|category| bare_wait(category, StackId::TRUNCATED, recorder));
            timeline.found(
                TaskState::Waiting(Waits { own, for_cpu: Some(for_cpu) }),
                time,
                &mut self.finished,
            );
        }
        let waker = recorder.writer().waker(waker);
        timeline.woken(waker, time, &mut self.finished);
        self.sums.get_mut(&ids).into_iter().for_each(|it| it.woken(waker));
    }

    fn write_finished(&mut self, recorder: &mut Recorder) {
        self.finished.drain(..).for_each(|interval| recorder.writer().interval(interval));
    }
}

fn timeline(
    threads: &mut FxHashMap<u32, FxHashMap<u32, ThreadTimeline>>,
    (pid, tid): (u32, u32),
) -> Option<&mut ThreadTimeline> {
    threads.get_mut(&pid)?.get_mut(&tid)
}
