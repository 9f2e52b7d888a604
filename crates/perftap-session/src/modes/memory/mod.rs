//! Memory mode: writes heap events, in time order with the collectors' events, pauses and resumes.

mod rss;
mod untracked;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use perftap_format::PreviousSegment;
use perftap_proc::files::is_go_program;
use perftap_runtimes::{Detected, Heap};
use perftap_service::client::Tracer;
use perftap_stacks::{Event, EventKind, HeapEvent, HeapTable};
use rss::RssCheck;
use rustc_hash::FxHashSet;
use untracked::UntrackedCalls;

use crate::observer::{AttachKind, Context, Driver, InjectionPoint, Observer};

/// With this many heap events in one batch, the session does not sleep before the next.
const BUSY_THRESHOLD: usize = 2000;

pub(super) struct Heaps {
    tracer: Arc<Tracer>,
    is_busy: bool,
    table: HeapTable,
    waiting: VecDeque<std::vec::IntoIter<HeapEvent>>,
    rss: RssCheck,
    untracked: UntrackedCalls,
    /// The processes whose runtime reports their heap.
    managed: FxHashSet<u32>,
    /// Whether the session's own options allow signals to a runtime.
    may_signal: bool,
}

impl Driver for Heaps {
    fn inject(&mut self, pid: u32, entry: InjectionPoint) -> Result<()> {
        match entry {
            InjectionPoint::Running(_) if self.managed.contains(&pid) => Ok(()),
            InjectionPoint::Launching(program) if will_report_heap(program, self.may_signal) => {
                Ok(())
            }
            _ => super::inject_agent(&self.tracer, pid, entry),
        }
    }

    fn tracer(&self) -> Option<&Arc<Tracer>> {
        Some(&self.tracer)
    }

    fn fetch(&mut self, context: &mut Context) {
        let found = self.tracer.take();
        for batch in found.steps.iter().filter(|it| it.dropped > 0) {
            self.table.count_dropped(batch.dropped);
            self.untracked.has_dropped = true;
        }
        self.is_busy = found.heap.iter().map(Vec::len).sum::<usize>() > BUSY_THRESHOLD;
        self.waiting.extend(found.heap.into_iter().map(Vec::into_iter));
        found.notices.into_iter().for_each(|text| context.notice(text));
        let mut skipped = BTreeMap::<_, Vec<_>>::new();
        for it in found.skipped {
            skipped.entry(it.module).or_default().push(format!("{} ({})", it.function, it.reason));
        }
        for (module, functions) in skipped {
            let functions = functions.join(", ");
            context
                .notice(format!("Calls of these functions of {module} are unseen: {functions}."));
        }
    }

    fn is_busy(&self) -> bool {
        self.is_busy
    }

    fn runtime_found(&mut self, pid: u32, runtime: Detected, context: &mut Context) {
        match reports_own_heap(runtime, context.may_signal) {
            true => self.leave_to_runtime(pid, context.now, context),
            false => untracked::managed_heap(runtime).into_iter().for_each(|it| context.notice(it)),
        }
    }
}

impl Observer for Heaps {
    fn target_added(&mut self, pid: u32, kind: AttachKind, _: &mut Context) -> Result<()> {
        let is_go =
            matches!(kind, AttachKind::Running) && is_go_program(&perftap_proc::paths::exe(pid));
        self.managed.extend(is_go.then_some(pid));
        Ok(())
    }

    /// Writes the heap events that precede this event.
    fn event(&mut self, event: &mut Event, context: &mut Context) {
        let Event { time, pid, tid, .. } = *event;
        let starts_runtime = matches!(event.kind, EventKind::Exec(_))
            && will_report_heap(&perftap_proc::paths::exe(pid), context.may_signal);
        if !starts_runtime {
            self.tracer.observe(event);
        }
        self.catch_up(time, context);
        match event.kind {
            EventKind::Exit if context.recorder.tids(pid) != [tid] => self.table.end_thread(),
            EventKind::Exit => self.end_heap(pid, time, context),
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                self.table.fork(parent_pid, pid)
            }
            EventKind::Exec(_) => {
                self.end_heap(pid, time, context);
                self.rss.start_empty(pid);
                self.untracked.start_empty(pid);
            }
            _ => {}
        }
        if starts_runtime {
            self.leave_to_runtime(pid, time, context);
        }
    }

    fn catch_up(&mut self, time: u64, context: &mut Context) {
        while let Some(events) = self.waiting.front_mut() {
            let due = events.as_slice().partition_point(|event| event.time <= time);
            let of_one_thread = |a: &HeapEvent, b: &HeapEvent| (a.pid, a.tid) == (b.pid, b.tid);
            for run in events.as_mut_slice()[..due].chunk_by_mut(of_one_thread) {
                let HeapEvent { pid, tid, .. } = run[0];
                if self.managed.contains(&pid) {
                    continue;
                }
                let is_on = context.enable_state.is_on(pid, tid);
                if !is_on {
                    self.untracked.pause(pid);
                }
                context.samples += self.table.apply(run, is_on, &mut context.recorder);
            }
            events.take(due).for_each(drop);
            if events.len() > 0 {
                break;
            }
            self.waiting.pop_front();
        }
    }

    fn tick(&mut self, context: &mut Context) {
        self.rss.sample_rss(|pid| !self.managed.contains(&pid), context);
    }

    fn flush(&mut self, context: &mut Context) {
        self.table.write(context.recorder.writer());
    }

    fn begin_segment(&mut self, previous: &mut PreviousSegment, context: &mut Context) {
        self.table.begin_segment(previous, context.recorder.writer());
    }

    fn target_removed(&mut self, pid: u32, context: &mut Context) {
        self.end_heap(pid, context.now, context);
    }
}

impl Heaps {
    pub(super) fn new(tracer: Tracer, may_signal: bool) -> Self {
        let (is_busy, table, waiting, rss, untracked, managed) = Default::default();
        Self {
            tracer: Arc::new(tracer),
            is_busy,
            table,
            waiting,
            rss,
            untracked,
            managed,
            may_signal,
        }
    }

    /// Keeps the agent out of a process, or removes it if it was injected at the exec. It could not
    /// unwind managed frames, and would count the GC's own mappings on top of the objects in them.
    fn leave_to_runtime(&mut self, pid: u32, time: u64, context: &mut Context) {
        if !self.managed.contains(&pid) {
            if let Err(error) = self.tracer.detach(pid) {
                context.notice(format!("{error:#}."));
            }
            self.end_heap(pid, time, context);
            self.managed.insert(pid);
        }
    }

    /// Ends the tracking of a process's heap.
    fn end_heap(&mut self, pid: u32, time: u64, context: &mut Context) {
        self.catch_up(time, context);
        self.managed.remove(&pid);
        let seen = self.table.peak(pid);
        self.untracked.end_process(pid, self.table.unmatched(pid), context);
        self.table.end_process(pid, context.recorder.relative(time), context.recorder.writer());
        self.table.write(context.recorder.writer());
        self.rss.end_process(pid, seen, context);
    }
}

fn reports_own_heap(detected: Detected, may_signal: bool) -> bool {
    let heap = detected.runtime.heap();
    heap == Heap::Reported || may_signal && matches!(heap, Heap::OnRequest(_))
}

fn will_report_heap(program: &Path, may_signal: bool) -> bool {
    is_go_program(program)
        || Detected::in_program(program).is_some_and(|it| reports_own_heap(it, may_signal))
}
