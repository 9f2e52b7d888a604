//! Trace mode: writes the tracer's steps, in step with the events and switches around them.

use std::collections::VecDeque;

use anyhow::Result;
use perftap_agent::trace::Selection;
use perftap_collect::runtimes::Runtime;
use perftap_service::client::Tracer;
use perftap_service::protocol::AgentWork;
use perftap_stacks::{CallStack, CallWriter, Event, EventKind, Scheduling, Steps, TracedFrames};
use rustc_hash::FxHashMap;

use super::Session;
use super::dotnet::is_dotnet;
use super::heap::Heaps;

/// With this many steps in one harvest, the session does not rest before the next.
const BUSY: usize = 50_000;

pub(super) struct Tracing {
    pub(super) tracer: Tracer,
    /// What the process that is joining has been marked with.
    pub(super) own_selection: Option<Selection>,
    pub(super) is_busy: bool,
    /// In memory mode, where there are no calls.
    pub(super) heaps: Option<Heaps>,
    frames: TracedFrames,
    /// By pid and tid.
    threads: FxHashMap<(u32, u32), Thread>,
}

#[derive(Default)]
struct Thread {
    waiting: VecDeque<Steps>,
    /// How many steps of the first batch have been written.
    written: usize,
    /// Once it has made a call.
    calls: Option<CallStack>,
}

impl Tracing {
    /// If the session `is_served`, the service runs the agent in other accounts' processes.
    pub(super) fn new(work: AgentWork, is_served: bool) -> Result<Self> {
        let heaps = matches!(work, AgentWork::Heap(_)).then(Heaps::default);
        let (own_selection, is_busy, frames, threads) = Default::default();
        Ok(Self {
            tracer: Tracer::new(work, is_served)?,
            heaps,
            own_selection,
            is_busy,
            frames,
            threads,
        })
    }
}

impl Session {
    /// Fetches the steps. Call it after the collectors' harvest, so that it has all those up to then.
    pub(super) fn collect_steps(&mut self) {
        let Some(tracing) = &mut self.sources.tracing else { return };
        let mut found = tracing.tracer.take();
        tracing.is_busy = found.steps.iter().map(|it| it.steps.len()).sum::<usize>() > BUSY;
        tracing.is_busy |= tracing.heaps.as_mut().is_some_and(|it| it.take_from(&mut found));
        for steps in found.steps {
            tracing.threads.entry((steps.pid, steps.tid)).or_default().waiting.push_back(steps);
        }
        found.skipped.into_iter().for_each(|it| self.recorder.writer().add(it));
        found.notices.into_iter().for_each(|text| self.notice(text));
    }

    /// Writes the steps that an event must come after.
    pub(super) fn trace_event(&mut self, event: &Event) {
        let Some(tracing) = &self.sources.tracing else { return };
        let program = || Runtime::of_program(format!("/proc/{}/exe", event.pid).as_ref());
        let starts_dotnet = tracing.heaps.is_some()
            && matches!(event.kind, EventKind::Exec(_))
            && is_dotnet(program());
        if !starts_dotnet {
            tracing.tracer.observe(event);
        }
        self.heap_event(event);
        if starts_dotnet {
            self.leave_heap_to_runtime(event.pid, event.time);
        }
        let (thread, time) = ((event.pid, event.tid), event.time);
        match event.kind {
            EventKind::Scheduling(ref news @ (Scheduling::Arrived(_) | Scheduling::Left(_))) => {
                let is_on_core = matches!(news, Scheduling::Arrived(_));
                let relative = self.recorder.relative(time);
                self.write_steps(thread, time, |calls, _| calls.schedule(relative, is_on_core));
            }
            EventKind::Exit => self.end_calls(thread, time),
            EventKind::Exec(_) => self.end_calls_of(event.pid, time),
            _ => {}
        }
    }

    /// Writes every thread's steps up to a time, and from then on heeds the switches as they are now.
    pub(super) fn write_calls(&mut self, time: u64) {
        self.write_heap(time);
        let relative = self.recorder.relative(time);
        for (pid, tid) in self.traced_threads() {
            let is_on = self.switches.is_on(pid, tid);
            self.write_steps((pid, tid), time, |calls, out| calls.switch(relative, is_on, out));
        }
    }

    /// Hands the calls that have gathered to the writer.
    pub(super) fn flush_calls(&mut self) {
        self.flush_heap();
        let Some(tracing) = &mut self.sources.tracing else { return };
        let calls = tracing.threads.values_mut().filter_map(|thread| thread.calls.as_mut());
        calls.for_each(|calls| calls.write(self.recorder.writer()));
        tracing.threads.retain(|_, thread| thread.calls.is_some() || !thread.waiting.is_empty());
    }

    /// Writes the last calls of a process that leaves the session.
    pub(super) fn forget_calls_of(&mut self, pid: u32) {
        self.end_calls_of(pid, self.now);
        self.sources.tracing.iter_mut().for_each(|it| it.threads.retain(|key, _| key.0 != pid));
    }

    fn end_calls_of(&mut self, pid: u32, time: u64) {
        for thread in self.traced_threads().into_iter().filter(|thread| thread.0 == pid) {
            self.end_calls(thread, time);
        }
    }

    /// Tells of the patterns that were given in vain.
    pub(super) fn conclude_tracing(&mut self) {
        let unmatched = self.sources.tracing.iter().flat_map(|it| it.tracer.unmatched());
        for pattern in unmatched.filter(|_| self.began.is_some()).collect::<Vec<_>>() {
            self.notice(format!("No function and no module matched --include {pattern}."));
        }
    }

    fn traced_threads(&self) -> Vec<(u32, u32)> {
        self.sources.tracing.iter().flat_map(|it| it.threads.keys().copied()).collect()
    }

    /// Later steps are those of the next program, or of a new thread with the same id.
    fn end_calls(&mut self, key: (u32, u32), time: u64) {
        self.write_steps(key, time, |calls, out| calls.write(out.recorder.writer()));
        if let Some(thread) = self.sources.tracing.as_mut().and_then(|it| it.threads.get_mut(&key))
        {
            thread.calls = None;
        }
    }

    /// Writes a thread's steps up to a time. If it has made calls, `then` follows.
    fn write_steps(
        &mut self,
        (pid, tid): (u32, u32),
        until: u64,
        then: impl FnOnce(&mut CallStack, &mut CallWriter<std::fs::File>),
    ) {
        let Some(Tracing { tracer, frames, threads, .. }) = &mut self.sources.tracing else {
            return;
        };
        let Some(Thread { waiting, written, calls }) = threads.get_mut(&(pid, tid)) else { return };
        let describe = &|number| tracer.function(number);
        let out = &mut CallWriter { recorder: &mut self.recorder, frames, describe };
        while let Some(batch) = waiting.front() {
            let steps = &batch.steps[*written..];
            let due = &steps[..steps.partition_point(|step| step.time <= until)];
            if calls.is_none() && (!due.is_empty() || steps.is_empty()) {
                let time = due.first().map_or(until, |step| step.time);
                let (thread, start) =
                    (out.recorder.thread(pid, tid, time), out.recorder.relative(time));
                *calls = thread.map(|id| CallStack::new(id, start, self.switches.is_on(pid, tid)));
            }
            let is_finished = due.len() == steps.len();
            if let Some(calls) = calls {
                self.samples += calls.apply(due, batch.probe_cost, out);
                calls.count_dropped(if is_finished { batch.dropped } else { 0 });
            }
            *written = if is_finished { 0 } else { *written + due.len() };
            if !is_finished {
                break;
            }
            waiting.pop_front();
        }
        if let Some(calls) = calls {
            then(calls, out);
        }
    }
}
