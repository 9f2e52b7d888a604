//! Memory mode: writes the heap's steps, in step with the events and switches around them.

mod resident;
mod unseen;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use perftap_collect::runtimes::{Kind, Runtime};
use perftap_service::client::Tracer;
use perftap_stacks::{Event, EventKind, HeapBook, HeapStep};
use resident::Resident;
use rustc_hash::FxHashSet;
use unseen::UnseenCalls;

use crate::observer::{Context, Driver, Entry, Observer};

/// With this many steps in one harvest, the session does not rest before the next.
const BUSY: usize = 2000;

pub(super) struct Heaps {
    tracer: Arc<Tracer>,
    is_busy: bool,
    book: HeapBook,
    waiting: VecDeque<std::vec::IntoIter<HeapStep>>,
    resident: Resident,
    unseen: UnseenCalls,
    /// The processes whose heap is told by their runtime.
    managed: FxHashSet<u32>,
}

impl Driver for Heaps {
    fn enter(&mut self, pid: u32, entry: Entry) -> Result<()> {
        match entry {
            Entry::Running(runtime, _) if tells_its_heap(runtime) => Ok(()),
            Entry::Launching(program) if tells_its_heap(Runtime::of_program(program)) => Ok(()),
            _ => super::bring_agent(&self.tracer, pid, entry),
        }
    }

    fn tracer(&self) -> Option<&Arc<Tracer>> {
        Some(&self.tracer)
    }

    fn fetch(&mut self, context: &mut Context) {
        let found = self.tracer.take();
        for steps in found.steps.iter().filter(|it| it.dropped > 0) {
            self.book.count_dropped(steps.dropped);
            self.unseen.has_dropped = true;
        }
        self.is_busy = found.heap.iter().map(Vec::len).sum::<usize>() > BUSY;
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
}

impl Observer for Heaps {
    fn runtime_found(&mut self, pid: u32, runtime: Runtime, context: &mut Context) {
        if tells_its_heap(Some(runtime)) {
            self.leave_to_runtime(pid, context.now, context);
        }
        unseen::managed_heap(runtime).into_iter().for_each(|it| context.notice(it));
    }

    /// Writes the steps that the event must come after.
    fn event(&mut self, event: &mut Event, context: &mut Context) {
        let Event { time, pid, tid, .. } = *event;
        let starts_runtime = matches!(event.kind, EventKind::Exec(_))
            && tells_its_heap(Runtime::of_program(format!("/proc/{pid}/exe").as_ref()));
        if !starts_runtime {
            self.tracer.observe(event);
        }
        self.catch_up(time, context);
        match event.kind {
            EventKind::Exit if context.recorder.tids(pid) != [tid] => self.book.end_thread(),
            EventKind::Exit => self.end_heap(pid, time, context),
            EventKind::Exec(_) => {
                self.end_heap(pid, time, context);
                self.resident.start_empty(pid);
                self.unseen.start_empty(pid);
            }
            _ => {}
        }
        if starts_runtime {
            self.leave_to_runtime(pid, time, context);
        }
    }

    fn catch_up(&mut self, time: u64, context: &mut Context) {
        while let Some(steps) = self.waiting.front_mut() {
            let due = steps.as_slice().partition_point(|step| step.time <= time);
            for step in steps.take(due).filter(|step| !self.managed.contains(&step.pid)) {
                let is_on = context.switches.is_on(step.pid, step.tid);
                if !is_on {
                    self.unseen.pause(step.pid);
                }
                context.samples += u64::from(self.book.apply(step, is_on, &mut context.recorder));
            }
            if steps.len() > 0 {
                break;
            }
            self.waiting.pop_front();
        }
    }

    fn tick(&mut self, context: &mut Context) {
        self.resident.weigh(|pid| !self.managed.contains(&pid), context);
    }

    fn flush(&mut self, context: &mut Context) {
        self.book.write(context.recorder.writer());
    }

    fn left(&mut self, pid: u32, context: &mut Context) {
        self.end_heap(pid, context.now, context);
    }
}

impl Heaps {
    pub(super) fn new(tracer: Tracer) -> Self {
        let (is_busy, book, waiting, resident, unseen, managed) = Default::default();
        Self { tracer: Arc::new(tracer), is_busy, book, waiting, resident, unseen, managed }
    }

    /// Keeps the agent out of a process, or takes it out if it came in with the exec. It could not
    /// walk managed frames, and would count the collector's own mappings on top of the objects in them.
    fn leave_to_runtime(&mut self, pid: u32, time: u64, context: &mut Context) {
        if !self.managed.contains(&pid) {
            if let Err(error) = self.tracer.detach(pid) {
                context.notice(format!("{error:#}."));
            }
            self.end_heap(pid, time, context);
            self.managed.insert(pid);
        }
    }

    /// Closes the books on a process.
    fn end_heap(&mut self, pid: u32, time: u64, context: &mut Context) {
        self.catch_up(time, context);
        self.managed.remove(&pid);
        let seen = self.book.peak(pid);
        self.unseen.conclude(pid, self.book.unmatched(pid), context);
        self.book.end_process(pid, context.recorder.relative(time), context.recorder.writer());
        self.book.write(context.recorder.writer());
        self.resident.conclude(pid, seen, context);
    }
}

fn tells_its_heap(runtime: Option<Runtime>) -> bool {
    runtime.is_some_and(|it| it.kind == Kind::DotNet)
}
