//! A whole recording, with its processes and threads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use perftap_format::{
    Counter, Coverage, CpuTime, EventType, EventUnit, Gap, LoggedEvent, Mark, Nanos, Origin,
    ProcessId, Readings, Setup, Span, Switch, ThreadId, Waker, WakerId, WallClocks,
};

use super::{
    CallStack, Code, Contents, Heap, ROOT, RecordFile, Samples, Schedule, Site, SizeLimits, Stacks,
    Trace,
};

/// Everything that a recording holds. It never changes, so any number of queries can share it.
pub struct Profile {
    /// Where and when it was recorded.
    pub origin: Origin,
    /// What the system clock read at each of its times.
    pub wall_clocks: WallClocks,
    /// What was sampled; `None` if the recording ended before that was determined.
    pub setup: Option<Setup>,
    /// The kinds of data in it. Readers ask this, and use the name of the mode only for display.
    pub holds: Contents,
    /// Its length.
    pub duration: Nanos,
    /// Why it is partial, if it is.
    pub partial: Option<String>,
    /// The recorder's notices about limitations.
    pub notices: Vec<String>,
    /// Modules, functions and source files.
    pub code: Code,
    /// The processes, by [`ProcessId`].
    pub processes: Vec<Process>,
    /// The threads, by [`ThreadId`].
    pub threads: Vec<Thread>,
    /// The marks, in time order.
    pub marks: Vec<Mark>,
    /// The spans, in order of their start.
    pub spans: Vec<Span>,
    /// The times at which collection was paused and resumed, in order.
    pub pauses_and_resumes: Vec<Switch>,
    /// The counters that were read.
    pub counters: Vec<Counter>,
    /// Their values, in time order.
    pub readings: Vec<Readings>,
    /// The tracepoints that were logged.
    pub event_types: Vec<EventType>,
    /// Their hits, in time order.
    pub events: Vec<LoggedEvent>,
    /// How each thread spent its time, in concurrency mode.
    pub schedule: Schedule,
    /// The calls, in trace mode.
    pub trace: Trace,
    /// How the calls or allocations were recorded. If the CPU was sampled too, `setup` is the
    /// sampler's.
    pub(crate) agent_setup: Option<Setup>,
    pub(crate) coverage: Option<Coverage>,
    pub(crate) event_unit: Option<EventUnit>,
    pub(crate) heap: Heap,
    pub(crate) exceptions: super::Exceptions,
    pub(crate) stacks: Stacks,
    pub(crate) size_limits: SizeLimits,
    pub(crate) samples: Samples,
    /// If it is a regular file.
    pub(crate) file: Option<Arc<RecordFile>>,
    pub(crate) gaps: Vec<Gap>,
    pub(crate) cpu_times: Vec<CpuTime>,
    /// In the sums of many hosts, a process stands for all that have its name and labels, and samples
    /// have no times. This then has the processes of each host.
    pub(crate) summed_hosts: Option<BTreeMap<String, BTreeSet<ProcessId>>>,
}

/// One program in one process.
pub struct Process {
    /// Its pid; 0 if unknown.
    pub pid: u32,
    /// Its parent's pid; 0 if unknown.
    pub parent_pid: u32,
    /// Its last name.
    pub name: String,
    /// When it joined the recording.
    pub start: Nanos,
    /// When it left the recording; `None` if it stayed to the end.
    pub end: Option<Nanos>,
    /// Its host, its container and the like.
    pub labels: Arc<LabelSet>,
}

/// The values of labels, by their keys.
pub type LabelSet = BTreeMap<Arc<str>, Arc<str>>;

/// A thread.
pub struct Thread {
    /// Its process.
    pub process: ProcessId,
    /// Its tid; 0 for cost of the process whose thread is unknown.
    pub tid: u32,
    /// Its last name.
    pub name: String,
    /// When it joined the recording.
    pub start: Nanos,
    /// When it left the recording; `None` if it stayed as long as its process.
    pub end: Option<Nanos>,
}

impl Process {
    /// The value of one of its labels.
    pub fn value_of(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(|it| &**it)
    }

    /// Its name, or a placeholder if an imported file had none.
    pub fn label(&self) -> &str {
        if self.name.is_empty() { "[unknown program]" } else { &self.name }
    }
}

impl Profile {
    /// Fails if a query has missed samples or calls, since the recording could not be read again.
    pub fn check_file(&self) -> std::io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |it| it.check())
    }

    /// Whether its samples are aggregated counts without timestamps, as in imported folded stacks.
    pub fn is_aggregated(&self) -> bool {
        self.duration == 0
    }

    /// Whether its programs were launched, and recorded until they exited.
    pub(crate) fn is_whole_run(&self) -> bool {
        // Files from perftap 0.1.0 do not record this. In them, a launched program has no parent,
        // and a process that was still running exits at the recording's last timestamp.
        let inferred = || {
            self.setup.as_ref().is_some_and(|setup| setup.collector != "perf.data")
                && self.processes.iter().any(|it| it.pid > 1 && it.parent_pid == 0)
                && self.processes.iter().all(|it| it.end.is_some_and(|end| end < self.duration))
        };
        self.partial.is_none() && self.coverage.map_or_else(inferred, |it| it.is_whole_run)
    }

    /// When a thread left the recording, or else the end of the recording.
    pub(crate) fn end_of(&self, thread: ThreadId) -> Nanos {
        self.threads[thread.index()].end.or(self.process_of(thread).end).unwrap_or(self.duration)
    }

    /// The process that a thread belongs to.
    pub fn process_of(&self, thread: ThreadId) -> &Process {
        &self.processes[self.threads[thread.index()].process.index()]
    }

    /// The sites of a stack, the innermost first.
    pub fn sites(&self, stack: CallStack) -> impl Iterator<Item = &Site> {
        self.sites_of(stack.leaf_stack)
    }

    /// Whether one of a stack's inner frames has any of these parts in its name.
    pub(crate) fn has_frame(&self, leaf_stack: u32, name_parts: &[&str]) -> bool {
        const MAX_DEPTH: usize = 512;
        let mut sites = self.sites_of(leaf_stack).take(MAX_DEPTH);
        sites.any(|site| {
            name_parts.iter().any(|it| self.code.function(site.function).name.contains(it))
        })
    }

    pub(crate) fn sites_of(&self, leaf_stack: u32) -> impl Iterator<Item = &Site> + Clone {
        let link = |node: u32| (node != ROOT).then(|| self.stacks.links[node as usize]);
        std::iter::successors(link(self.stacks.leaf_stacks[leaf_stack as usize]), move |it| {
            link(it.parent)
        })
        .map(|link| self.code.site(link.label))
    }

    /// A thread's name and tid.
    pub fn thread_label(&self, thread: ThreadId) -> String {
        let thread = &self.threads[thread.index()];
        format!("{} ({})", thread.name, thread.tid)
    }

    /// A human-readable description of a waker.
    pub fn waker_label(&self, id: WakerId) -> String {
        match &self.schedule.waker(id).cause {
            Waker::Thread { thread, .. } => self.thread_label(*thread),
            Waker::Timer => "[timer]".into(),
            Waker::Interrupt => "[interrupt]".into(),
            Waker::Outside(name) => format!("{name} [outside]"),
        }
    }
}
