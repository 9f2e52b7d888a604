//! Concurrency mode: turns the scheduler's events into each thread's intervals, waits and wakers.

mod causes;
mod lane;
mod machine;
mod transfers;

use std::fs::File;

use causes::{Causes, bare_wait};
use lane::{Doing, Lane, Waits};
use machine::Machine;
use perftap_format::{Interval, Nanos, StackId, ThreadId, WaitCategory, Waker};
use perftap_stacks::{Cause, Event, EventKind, Recorder, Scheduling};
use rustc_hash::FxHashMap;
use transfers::Sums;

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
    /// Since when switches are being lost. It lasts until one is reported again.
    blind_since: Option<Nanos>,
    causes: Causes,
    /// Those of the period since `flushed`.
    transfers: Sums,
    flushed: Nanos,
    machine: Machine,
    /// Intervals on their way to the writer.
    finished: Vec<Interval>,
}

impl Driver for Timeline {
    /// Follows the threads that the recorder knows of a process, from when each of them joined.
    fn described(&mut self, pid: u32, Context { recorder, switches, .. }: &mut Context) {
        self.causes.forget(pid);
        for tid in recorder.tids(pid) {
            self.open((pid, tid), Doing::Unknown, switches, recorder);
        }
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
                if let Some(lane) = lane(&mut self.lanes, ids) {
                    lane.found(Doing::Running(sample.cpu), time, &mut self.finished);
                }
            }
            EventKind::Fork { .. } => {
                let own = bare_wait(WaitCategory::Preempted, StackId::WHOLE, recorder);
                begins = Some(Doing::Waiting(Waits { own, for_core: None }));
            }
            EventKind::Exec(_) => begins = Some(Doing::Unknown),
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
        if let Some(doing) = begins {
            self.open(ids, doing, switches, recorder);
        }
    }

    fn kernel_switched(&mut self) -> Vec<u32> {
        self.lanes.values_mut().flat_map(FxHashMap::values_mut).for_each(Lane::kernel_switched);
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
        let was_on = self.lanes.values().flat_map(FxHashMap::values).any(Lane::is_on)
            || self.exited.values().any(|&(_, exited)| exited > self.flushed);
        self.machine.account(&pids, was_on, end, recorder.writer());
        self.transfers.write(end, recorder.writer());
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
        }
        self.causes.forget(pid);
        self.write_finished(recorder);
    }
}

impl Timeline {
    fn open(
        &mut self,
        (pid, tid): (u32, u32),
        doing: Doing,
        switches: &Switches,
        recorder: &mut Recorder<File>,
    ) {
        if let Some((start, thread)) =
            recorder.thread_start(pid, tid).zip(recorder.thread(pid, tid, 0))
        {
            let doing = if self.blind_since.is_some() { Doing::Lost } else { doing };
            let new = || Lane::new(thread, start, doing, switches.is_on(pid, tid));
            self.lanes.entry(pid).or_default().entry(tid).or_insert_with(new);
        }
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
        if let Scheduling::Woken(cause) = news {
            return self.wake(ids, cause, time, recorder);
        }
        let (Some(lane), out) = (lane(&mut self.lanes, ids), &mut self.finished) else { return };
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
            Scheduling::Transferred(transfer) if lane.is_on() => {
                let latency =
                    time.saturating_sub(recorder.relative(transfer.entered).max(lane.on_since));
                let resource = self.causes.resource(&transfer.resource, recorder);
                let start = self.flushed.max(lane.on_since);
                self.transfers.add((lane.thread, resource), start, &transfer, latency);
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
                let living =
                    lane(&mut self.lanes, (pid, tid)).map(|lane| (lane.thread, lane.is_on()));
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
