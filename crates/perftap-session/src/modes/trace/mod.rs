//! Trace mode: writes call events, in time order with the collectors' events, pauses and resumes.

mod counters;
mod thread;

use std::sync::Arc;

use anyhow::Result;
use counters::OverflowWriter;
use perftap_format::{PreviousSegment, Skipped};
use perftap_runtimes::{Detected, are_native_libraries};
use perftap_service::client::Tracer;
use perftap_stacks::{CallStack, CallWriter, Event, EventKind, Scheduling, TracedFrames};
use rustc_hash::{FxHashMap, FxHashSet};
use thread::Thread;

use crate::RecordOptions;
use crate::observer::{Context, Driver, InjectionPoint, Observer};

/// With this many call events in one batch, the session does not sleep before the next.
const BUSY_THRESHOLD: usize = 50_000;

pub(super) struct Tracing {
    tracer: Arc<Tracer>,
    /// The patterns of `--include`.
    included: Vec<String>,
    is_busy: bool,
    /// The processes with a runtime that can be traced, each with the way to do that, and those whose
    /// runtime has loaded the profiler library.
    traceable: FxHashMap<u32, &'static str>,
    profiled: FxHashSet<u32>,
    frames: TracedFrames,
    /// Kept to be repeated in each segment.
    skipped: FxHashSet<Skipped>,
    counters: OverflowWriter,
    /// By pid and tid.
    threads: FxHashMap<(u32, u32), Thread>,
}

impl Driver for Tracing {
    fn check_runtime(
        &self,
        runtime: &dyn Fn() -> Option<Detected>,
        is_starting: bool,
    ) -> Result<()> {
        runtime().map_or(Ok(()), |it| it.check_tracing(&self.included, is_starting))
    }

    fn inject(&mut self, pid: u32, entry: InjectionPoint) -> Result<()> {
        super::inject_agent(&self.tracer, pid, entry)
    }

    fn tracer(&self) -> Option<&Arc<Tracer>> {
        Some(&self.tracer)
    }

    fn fetch(&mut self, context: &mut Context) {
        let found = self.tracer.take();
        self.is_busy = found.steps.iter().map(|it| it.steps.len()).sum::<usize>() > BUSY_THRESHOLD;
        for batch in found.steps {
            let thread = self.threads.entry((batch.pid, batch.tid)).or_default();
            if batch.agent_base != 0 {
                thread.agent_base = batch.agent_base;
            }
            thread.waiting.push_back(batch);
        }
        self.profiled.extend(found.profiled);
        self.skipped.extend(found.skipped.iter().cloned());
        found.skipped.into_iter().for_each(|it| context.recorder.writer().add(it));
        found.notices.into_iter().for_each(|text| context.notice(text));
    }

    fn record(&mut self, event: Event, Context { recorder, .. }: &mut Context) {
        match event.kind {
            EventKind::Overflow { counter, interval, pc } => {
                // The trampolines are apart from the probes, and hold the program's own instructions.
                let probes = self.threads.get(&(event.pid, event.tid)).map(|it| it.agent_base);
                if probes.is_some() && probes != recorder.mapping_start(event.pid, pc) {
                    let thread = recorder.thread(event.pid, event.tid, event.time);
                    self.counters.add(
                        counter,
                        interval,
                        thread.map(|it| (it, recorder.relative(event.time))),
                    );
                }
            }
            _ => recorder.apply(event),
        }
    }

    fn is_busy(&self) -> bool {
        self.is_busy
    }

    fn runtime_found(&mut self, pid: u32, runtime: Detected, context: &mut Context) {
        let has_managed_pattern = !are_native_libraries(&self.included);
        if let Some(recipe) = runtime.runtime.trace_recipe().filter(|_| has_managed_pattern) {
            self.traceable.insert(pid, recipe);
            return;
        }
        context.notice(format!(
            "Trace mode sees only the native functions of {}, and not the code that {runtime} \
             runs; `--mode sample` shows that.",
            context.named(pid)
        ));
    }
}

impl Observer for Tracing {
    /// Writes the call events that precede this event.
    fn event(&mut self, event: &mut Event, context: &mut Context) {
        self.tracer.observe(event);
        let (ids, time) = ((event.pid, event.tid), event.time);
        match event.kind {
            EventKind::Scheduling(
                ref change @ (Scheduling::SwitchIn(_) | Scheduling::SwitchOut(_)),
            ) => {
                let is_on_cpu = matches!(change, Scheduling::SwitchIn(_));
                let at = context.recorder.relative(time);
                self.write_call_events(ids, time, context, |calls, _| {
                    calls.schedule(at, is_on_cpu)
                });
            }
            EventKind::Exit => self.end_calls(ids, time, context),
            EventKind::Exec(_) => self.end_calls_of(event.pid, time, context),
            _ => {}
        }
    }

    fn catch_up(&mut self, time: u64, context: &mut Context) {
        self.counters.write(context.recorder.writer());
        let at = context.recorder.relative(time);
        for (pid, tid) in Vec::from_iter(self.threads.keys().copied()) {
            let is_on = context.enable_state.is_on(pid, tid);
            self.write_call_events((pid, tid), time, context, |calls, out| {
                calls.set_enabled(at, is_on, out)
            });
        }
    }

    fn flush(&mut self, context: &mut Context) {
        let calls = self.threads.values_mut().filter_map(|thread| thread.calls.as_mut());
        calls.for_each(|calls| calls.write(context.recorder.writer()));
        self.threads.retain(|_, thread| thread.calls.is_some() || !thread.waiting.is_empty());
    }

    fn begin_segment(
        &mut self,
        _: &mut PreviousSegment,
        Context { recorder, now, .. }: &mut Context,
    ) {
        self.skipped.iter().for_each(|it| recorder.writer().restate(it.clone()));
        self.frames = TracedFrames::default();
        self.counters.begin_segment();
        let (frames, describe) = (&mut self.frames, &|number| self.tracer.function(number));
        let out = &mut CallWriter { recorder, frames, describe };
        for (&(pid, tid), thread) in &mut self.threads {
            thread.calls = thread.calls.take().and_then(|mut calls| {
                let (id, time) =
                    (out.recorder.thread(pid, tid, *now)?, out.recorder.relative(*now));
                calls.begin_segment(id, time, out);
                Some(calls)
            });
        }
    }

    fn program_ended(&mut self, pid: u32, _time: u64, context: &mut Context) {
        let was_profiled = self.profiled.remove(&pid);
        if let Some(recipe) = self.traceable.remove(&pid).filter(|_| !was_profiled) {
            context.notice(format!(
                "The methods of {} are not traced, since its runtime has not loaded perftap's \
                 profiler; {recipe}, and without DOTNET_EnableDiagnostics=0.",
                context.named(pid)
            ));
        }
    }

    fn target_removed(&mut self, pid: u32, context: &mut Context) {
        self.end_calls_of(pid, context.now, context);
        self.threads.retain(|ids, _| ids.0 != pid);
    }

    fn closing(&mut self, context: &mut Context) {
        if context.began.is_some() {
            for pattern in self.tracer.unmatched() {
                context.notice(format!("No function and no module matched --include {pattern}."));
            }
        }
    }
}

impl Tracing {
    pub(super) fn new(tracer: Tracer, options: &RecordOptions) -> Self {
        let (is_busy, traceable, profiled, frames, skipped, threads) = Default::default();
        Self {
            tracer: Arc::new(tracer),
            included: options.functions.include.clone(),
            counters: OverflowWriter::new(options.counted.iter().map(|it| it.1.clone())),
            is_busy,
            traceable,
            profiled,
            frames,
            skipped,
            threads,
        }
    }

    fn end_calls_of(&mut self, pid: u32, time: u64, context: &mut Context) {
        for ids in Vec::from_iter(self.threads.keys().copied().filter(|ids| ids.0 == pid)) {
            self.end_calls(ids, time, context);
        }
    }

    /// Later events are those of the next program, or of a new thread with the same id.
    fn end_calls(&mut self, ids: (u32, u32), time: u64, context: &mut Context) {
        self.write_call_events(ids, time, context, |calls, out| calls.write(out.recorder.writer()));
        self.threads.entry(ids).and_modify(|thread| thread.calls = None);
    }

    /// Writes a thread's events up to a time. If it has made calls, `then` follows.
    fn write_call_events(
        &mut self,
        ids: (u32, u32),
        until: u64,
        context: &mut Context,
        then: impl FnOnce(&mut CallStack, &mut CallWriter),
    ) {
        let Some(thread) = self.threads.get_mut(&ids) else { return };
        let (frames, describe) = (&mut self.frames, &|number| self.tracer.function(number));
        let out = &mut CallWriter { recorder: &mut context.recorder, frames, describe };
        context.samples += thread.write(until, &context.enable_state, out);
        if let Some(calls) = &mut thread.calls {
            then(calls, out);
        }
    }
}
