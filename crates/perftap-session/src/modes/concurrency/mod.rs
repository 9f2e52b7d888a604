//! Concurrency mode: turns the scheduler's events into each thread's intervals, waits and wakers.

mod causes;
mod lane;
mod machine;
mod transfers;

use std::fs::File;

use causes::{Causes, bare_wait};
use lane::{Doing, Lane, Reporting, Waits};
use machine::Machine;
use perftap_format::{
    Interval, Nanos, Onset, StackId, State, ThreadId, TransferCall, WaitCategory, Waker,
};
use perftap_stacks::{Cause, Event, EventKind, Recorder, Scheduling};
use rustc_hash::FxHashMap;
use transfers::PendingTransfers;

use crate::observer::{Context, Driver, Observer};
use crate::switches::Switches;

/// For how long a thread that has exited may still wake others, such as the one that joins it.
const AFTERLIFE: Nanos = 5_000_000_000;

/// For how long other cores may still report switches after one has been lost.
const STRAGGLERS: Nanos = 1_000_000;

/// What the threads of all targets are doing.
#[derive(Default)]
pub(super) struct Timeline {
    /// By pid, then by tid.
    lanes: FxHashMap<u32, FxHashMap<u32, Lane>>,
    exited: FxHashMap<(u32, u32), (ThreadId, Nanos)>,
    /// Processes that may have threads without a lane, which the kernel is about to be told of.
    described: Vec<u32>,
    /// The process whose program ended last, and what its next program inherits.
    before_exec: Option<(u32, Reporting)>,
    /// Since when switches are being lost. It lasts until one is reported again.
    blind_since: Option<Nanos>,
    causes: Causes,
    transfers: PendingTransfers,
    /// When the last settlement was.
    flushed: Nanos,
    machine: Machine,
    /// Intervals on their way to the writer.
    finished: Vec<Interval>,
}

impl Driver for Timeline {
    /// Its threads get their lanes in `kernel_switched`: until then nobody sees what they do.
    fn described(&mut self, pid: u32, _: &mut Context) {
        self.causes.forget(pid);
        self.described.push(pid);
    }

    fn record(&mut self, event: Event, Context { recorder, switches, .. }: &mut Context) {
        let (ids, time) = ((event.pid, event.tid), recorder.relative(event.time));
        let mut begins = None;
        match event.kind {
            EventKind::Scheduling(news) => {
                self.follow(ids, news, time, recorder);
                return self.write_finished(recorder);
            }
            EventKind::Sample(ref sample) if self.blind_since.is_none() => {
                if let Some(lane) = lane(&mut self.lanes, ids).filter(|it| !it.is_stale(time)) {
                    lane.found(Doing::Running(sample.cpu), time, &mut self.finished);
                }
            }
            EventKind::Fork { parent_pid, parent_tid } => {
                let own = bare_wait(WaitCategory::Preempted, StackId::WHOLE, recorder);
                let parent = lane(&mut self.lanes, (parent_pid, parent_tid));
                let doing = Doing::Waiting(Waits { own, for_core: None });
                begins = Some((doing, parent.map(|it| it.reporting)));
            }
            EventKind::Exec(_) => {
                let before = self.before_exec.take().filter(|it| it.0 == ids.0);
                begins = Some((Doing::Unknown, before.map(|it| it.1)));
            }
            EventKind::Exit => {
                if let Some(mut lane) =
                    self.lanes.get_mut(&ids.0).and_then(|lanes| lanes.remove(&ids.1))
                {
                    lane.write(time, None, &mut self.finished);
                    self.exited.insert(ids, (lane.thread, time));
                }
            }
            EventKind::Mapped(_) => self.causes.forget(ids.0),
            _ => {}
        }
        self.write_finished(recorder);
        recorder.apply(event);
        if let Some((doing, inherited)) = begins {
            self.open(ids, doing, inherited.unwrap_or(Reporting::EnabledAt(0)), switches, recorder);
        }
    }

    fn kernel_switched(
        &mut self,
        time: u64,
        Context { recorder, switches, .. }: &mut Context,
    ) -> Vec<u32> {
        let (time, was_collecting) = (recorder.relative(time), self.is_collecting());
        for pid in std::mem::take(&mut self.described) {
            for tid in recorder.tids(pid) {
                let reporting = Reporting::EnabledAt(time);
                self.open((pid, tid), Doing::Unknown, reporting, switches, recorder);
            }
        }
        for lane in self.lanes.values_mut().flat_map(FxHashMap::values_mut) {
            lane.kernel_switched(time, &mut self.finished);
        }
        self.write_finished(recorder);
        if !was_collecting && self.is_collecting() {
            // The targets' own use of the cores until now would be taken for that of others.
            let pids = Vec::from_iter(self.lanes.keys().copied());
            self.machine.account(&pids, false, time, recorder.writer());
        }
        let wanting = self.lanes.iter_mut().filter_map(|(&pid, lanes)| {
            (lanes.values_mut().map(Lane::wants_survey).filter(|&it| it).count() > 0).then_some(pid)
        });
        wanting.collect()
    }
}

impl Observer for Timeline {
    fn switched(&mut self, time: u64, Context { recorder, switches, .. }: &mut Context) {
        for (&pid, lanes) in &mut self.lanes {
            for (&tid, lane) in lanes {
                lane.switch(switches.is_on(pid, tid), recorder.relative(time), &mut self.finished);
            }
        }
        self.write_finished(recorder);
    }

    /// Writes how busy the machine has been since the last call, and the reads and writes.
    fn settled(&mut self, Context { recorder, now, .. }: &mut Context) {
        let (end, pids) = (recorder.relative(*now), Vec::from_iter(self.lanes.keys().copied()));
        let was_on =
            self.is_collecting() || self.exited.values().any(|&(_, exited)| exited > self.flushed);
        self.machine.account(&pids, was_on, end, recorder.writer());
        self.transfers.write(recorder.writer());
        self.exited.retain(|_, (_, exited)| *exited + AFTERLIFE > end);
        self.flushed = end;
    }

    /// Writes what each thread is doing, as far as it has come.
    fn flush(&mut self, Context { recorder, now, .. }: &mut Context) {
        for lane in self.lanes.values_mut().flat_map(FxHashMap::values_mut) {
            lane.flush(recorder.relative(*now), &mut self.finished);
        }
        self.write_finished(recorder);
    }

    fn program_ended(&mut self, pid: u32, time: u64, Context { recorder, .. }: &mut Context) {
        for (_, mut lane) in self.lanes.remove(&pid).into_iter().flatten() {
            lane.write(recorder.relative(time), None, &mut self.finished);
            self.before_exec = Some((pid, lane.reporting));
        }
        self.causes.forget(pid);
        self.write_finished(recorder);
    }
}

impl Timeline {
    fn is_collecting(&self) -> bool {
        self.lanes.values().flat_map(FxHashMap::values).any(Lane::is_collected)
    }

    /// Gives a thread a lane, unless it has one. If the kernel began to report it only after it was
    /// found or born, it joins the recording then.
    fn open(
        &mut self,
        (pid, tid): (u32, u32),
        doing: Doing,
        reporting: Reporting,
        switches: &Switches,
        recorder: &mut Recorder<File>,
    ) {
        let is_new = lane(&mut self.lanes, (pid, tid)).is_none();
        let Some(found) = recorder.thread_start(pid, tid).filter(|_| is_new) else { return };
        let (start, doing) = match reporting {
            Reporting::EnabledAt(since) if since > found => (since, Doing::Unknown),
            _ => (found, doing),
        };
        recorder.delay_thread_start(pid, tid, start);
        let Some(thread) = recorder.thread(pid, tid, 0) else { return };
        // The recording may have the thread already, with its earlier start.
        if let Some(joined) = recorder.thread_start(pid, tid).filter(|&it| it < start) {
            let (state, onset) = (State::Paused, Onset::Earlier);
            self.finished.push(Interval { start: joined, end: start, thread, state, onset });
        }
        let doing = if self.blind_since.is_some() { Doing::Lost } else { doing };
        let is_on = switches.is_on(pid, tid);
        let reporting = if is_on { reporting } else { Reporting::DisabledAt(start) };
        let lane = Lane::new(thread, start, doing, is_on, reporting);
        self.lanes.entry(pid).or_default().insert(tid, lane);
    }

    fn follow(
        &mut self,
        ids: (u32, u32),
        news: Scheduling,
        time: Nanos,
        recorder: &mut Recorder<File>,
    ) {
        if let Scheduling::Blind = news {
            self.blind_since = Some(time);
            let lanes = self.lanes.values_mut().flat_map(FxHashMap::values_mut);
            return lanes.for_each(|lane| lane.blind(time, &mut self.finished));
        }
        if !matches!(news, Scheduling::Transferred(_)) {
            self.blind_since.take_if(|since| time > *since + STRAGGLERS);
            if self.blind_since.is_some() {
                return;
            }
        }
        if lane(&mut self.lanes, ids).is_some_and(|it| it.is_stale(time)) {
            return;
        }
        if let Scheduling::Woken(cause) = news {
            return self.wake(ids, cause, time, recorder);
        }
        let (Some(lane), out) = (lane(&mut self.lanes, ids), &mut self.finished) else { return };
        // The kernel may report a thread before it is told to, such as the child of a paused one.
        if matches!(news, Scheduling::Arrived(_) | Scheduling::Left(_)) {
            lane.switch_reported(time, out);
        }
        match news {
            Scheduling::Arrived(cpu) => {
                if !lane.is_known() {
                    let own = bare_wait(WaitCategory::Preempted, StackId::TRUNCATED, recorder);
                    lane.found(Doing::Waiting(Waits { own, for_core: None }), time, out);
                }
                lane.arrived(cpu, time, out);
                self.machine.saw(cpu);
            }
            Scheduling::Left(halt) => {
                if halt.ran > 0 && lane.is_waiting() {
                    lane.arrived(halt.cpu, time.saturating_sub(halt.ran), out);
                }
                lane.left(halt.cpu, self.causes.waits(ids.0, *halt, recorder), time, out);
            }
            Scheduling::FoundRunning(cpu) => lane.found(Doing::Running(cpu), time, out),
            Scheduling::FoundHalted(halt) if !lane.is_known() => {
                lane.found(Doing::Waiting(self.causes.waits(ids.0, *halt, recorder)), time, out);
            }
            Scheduling::Transferred(transfer) if lane.is_collected() => {
                let latency =
                    time.saturating_sub(recorder.relative(transfer.entered).max(lane.on_since));
                let resource = self.causes.resource(&transfer.resource, recorder);
                let call = TransferCall { time, latency, bytes: transfer.bytes };
                let key = (lane.thread, resource, transfer.operation);
                self.transfers.add(key, call, recorder.writer());
            }
            _ => {}
        }
    }

    fn wake(&mut self, ids: (u32, u32), cause: Cause, time: Nanos, recorder: &mut Recorder<File>) {
        let waker = match cause {
            Cause::Timer => Waker::Timer,
            Cause::Interrupt => Waker::Interrupt,
            Cause::Outside(name) => Waker::Outside(name),
            Cause::Thread { pid, tid, stack } => {
                let living = lane(&mut self.lanes, (pid, tid))
                    .map(|lane| (lane.thread, lane.is_collected()));
                match living.or_else(|| Some((self.exited.get(&(pid, tid))?.0, true))) {
                    Some((thread, is_on)) => Waker::Thread {
                        thread,
                        stack: self.causes.stack(pid, stack.filter(|_| is_on), recorder),
                    },
                    None => Waker::Outside(recorder.name(pid).unwrap_or_default().to_owned()),
                }
            }
        };
        let Some(lane) = lane(&mut self.lanes, ids) else { return };
        if !lane.is_known() {
            let [own, for_core] = [WaitCategory::Unknown, WaitCategory::Preempted]
                .map(|category| bare_wait(category, StackId::TRUNCATED, recorder));
            lane.found(
                Doing::Waiting(Waits { own, for_core: Some(for_core) }),
                time,
                &mut self.finished,
            );
        }
        lane.woken(recorder.writer().waker(waker), time, &mut self.finished);
    }

    fn write_finished(&mut self, recorder: &mut Recorder<File>) {
        self.finished.drain(..).for_each(|interval| recorder.writer().interval(interval));
    }
}

fn lane(
    lanes: &mut FxHashMap<u32, FxHashMap<u32, Lane>>,
    (pid, tid): (u32, u32),
) -> Option<&mut Lane> {
    lanes.get_mut(&pid)?.get_mut(&tid)
}
