//! What happened when: marks, spans, pauses, garbage collections, logged events and counter
//! readings.

use perftap_format::{
    Collection, CounterId, FieldValue, Generation, LoggedEvent, Nanos, ProcessId, Task, ThreadId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Profile, Selection};

/// A mark, a span, a pause, or a garbage collection.
pub(crate) struct TimelineMarker<'p> {
    pub(crate) kind: &'static str,
    pub(crate) start: Nanos,
    /// `None` for a mark.
    pub(crate) end: Option<Nanos>,
    pub(crate) id: Option<i64>,
    /// The task that it belongs to; `None` for the whole session.
    pub(crate) task: Option<Task>,
    pub(crate) text: &'p str,
}

impl TimelineMarker<'_> {
    pub(crate) fn thread(&self) -> Option<ThreadId> {
        match self.task? {
            Task::Thread(thread) => Some(thread),
            Task::Process(_) => None,
        }
    }

    pub(crate) fn process(&self, profile: &Profile) -> Option<ProcessId> {
        match self.task? {
            Task::Thread(thread) => Some(profile.threads[thread.index()].process),
            Task::Process(process) => Some(process),
        }
    }

    /// Its text, or else its kind and ID.
    pub(crate) fn label(&self) -> String {
        match (self.text, self.id) {
            ("", Some(id)) => format!("{} {id}", self.kind),
            ("", None) => self.kind.into(),
            (text, _) => text.into(),
        }
    }
}

impl<'p> Selection<'p> {
    /// The marks, spans and pauses that touch the selected time range and tasks, in order of their
    /// start.
    pub(crate) fn timeline_markers(&self) -> Vec<TimelineMarker<'p>> {
        let (profile, scope) = (self.profile, &self.scope);
        let marks = profile.marks.iter().map(|mark| TimelineMarker {
            kind: "mark",
            start: mark.time,
            end: None,
            id: mark.id,
            task: mark.thread.map(Task::Thread),
            text: &mark.text,
        });
        let spans = profile.spans.iter().map(|span| TimelineMarker {
            kind: "span",
            start: span.start,
            end: Some(span.end),
            id: None,
            task: Some(Task::Thread(span.thread)),
            text: &span.text,
        });
        let mut markers: Vec<_> = pauses(profile).into_iter().chain(marks).chain(spans).collect();
        markers.extend(self.collections().flat_map(|(process, it)| collection(process, it)));
        markers.retain(|marker| {
            let in_time = match marker.end {
                Some(end) => scope.overlaps(marker.start, end),
                // The mark that ends the range belongs to it.
                None => (scope.from..=scope.to).contains(&marker.start),
            };
            in_time
                && marker.thread().is_none_or(|thread| scope.has_thread(thread))
                && marker.process(profile).is_none_or(|process| scope.has_process(process))
        });
        markers.sort_by_key(|marker| marker.start);
        markers
    }

    /// The logged events of the selected time range and threads.
    pub(crate) fn logged_events(&self) -> impl Iterator<Item = &'p LoggedEvent> {
        let scope = &self.scope;
        self.profile
            .events
            .iter()
            .filter(|it| scope.has_time(it.time) && scope.has_thread(it.thread))
    }

    /// The collections that touch the selected time range and processes.
    pub(crate) fn collections(&self) -> impl Iterator<Item = (ProcessId, &'p Collection)> {
        let all =
            self.profile.heap.collections.iter().filter(|it| self.scope.has_process(it.process));
        let each = all.flat_map(|all| all.list.iter().map(|it| (all.process, it)));
        each.filter(|(_, it)| self.scope.overlaps(it.start, it.end))
    }

    /// Every value of the selected time range, of the system and of the selected processes, in time
    /// order.
    pub fn readings(&self) -> Vec<(Nanos, CounterId, f64)> {
        let (profile, scope) = (self.profile, &self.scope);
        let processes = (0..).map(ProcessId).zip(&profile.processes);
        let all = processes.clone().all(|(id, _)| scope.has_process(id));
        let chosen: FxHashSet<_> =
            processes.filter(|(id, _)| scope.has_process(*id)).map(|it| it.1.pid).collect();
        let is_wanted = |id: CounterId| {
            let pid = profile.counters[id.index()].pid;
            pid.is_none_or(|pid| all || chosen.contains(&pid))
        };
        let readings = profile.readings.iter().filter(|readings| scope.has_time(readings.time));
        readings
            .flat_map(|readings| {
                readings.values.iter().map(|&(id, value)| (readings.time, id, value))
            })
            .filter(|reading| is_wanted(reading.1))
            .collect()
    }
}

/// A blocking collection is a single pause. A background collection is followed by markers for its
/// pauses.
fn collection(process: ProcessId, it: &Collection) -> impl Iterator<Item = TimelineMarker<'_>> {
    let (id, task) = (Some(it.number.into()), Some(Task::Process(process)));
    let marker = move |kind, (start, end), text| TimelineMarker {
        kind,
        start,
        end: Some(end),
        id,
        task,
        text,
    };
    let text = match it.generation {
        _ if it.is_background => "GC in background",
        Generation::Zero => "GC pause, gen 0",
        Generation::One => "GC pause, gen 1",
        Generation::Two | Generation::Large => "GC pause, gen 2",
    };
    let pauses = it.pauses.iter().filter(|_| it.is_background);
    let pauses =
        pauses.map(move |&pause| marker("collection-pause", pause, "GC pause, background"));
    std::iter::once(marker("collection", (it.start, it.end), text)).chain(pauses)
}

/// The periods in which collection was paused for the session, a process or a thread. A pause that
/// was never resumed lasts until its task ends.
fn pauses(profile: &Profile) -> Vec<TimelineMarker<'static>> {
    let mut pauses: Vec<TimelineMarker> = Vec::new();
    let mut open = FxHashMap::<_, usize>::default();
    for switch in &profile.pauses_and_resumes {
        if !switch.on {
            open.entry(switch.task).or_insert_with(|| {
                let exit = switch.task.and_then(|task| match task {
                    Task::Process(id) => profile.processes[id.index()].end,
                    Task::Thread(id) => {
                        profile.threads[id.index()].end.or(profile.process_of(id).end)
                    }
                });
                let (start, task) = (switch.time, switch.task);
                let end = Some(exit.unwrap_or(profile.duration).max(start));
                pauses.push(TimelineMarker { kind: "pause", start, end, id: None, task, text: "" });
                pauses.len() - 1
            });
        } else if let Some(index) = open.remove(&switch.task) {
            pauses[index].end = Some(switch.time);
        }
    }
    pauses
}

/// An event's fields as `name=value`, with text in quotes where it could be mistaken.
pub(crate) fn fields(profile: &Profile, event: &LoggedEvent) -> String {
    let field = |(name, value): (&String, &FieldValue)| match value {
        FieldValue::Signed(number) => format!("{name}={number}"),
        FieldValue::Unsigned(number) => format!("{name}={number}"),
        FieldValue::Hex(number) => format!("{name}={number:#x}"),
        FieldValue::Text(text) if text.contains([' ', '"', '=']) => format!("{name}={text:?}"),
        FieldValue::Text(text) => format!("{name}={text}"),
    };
    let names = &profile.event_types[event.kind.index()].fields;
    names.iter().zip(&event.values).map(field).collect::<Vec<_>>().join(" ")
}
