//! Calls the runtime and mode observers in order, and tracks which runtimes each target has.

use perftap_runtimes::{Kind, Runtime};
use perftap_stacks::{Event, EventKind};
use rustc_hash::FxHashMap;

use crate::observer::{Context, Driver, Observer};

pub(super) struct Observers {
    /// They are notified of an end in reverse order, so that the first sees what the others have
    /// added.
    runtimes: Vec<Box<dyn Observer>>,
    /// It is notified last, when the names for its stacks are available.
    pub(super) mode: Box<dyn Driver>,
    /// The runtimes that each target has mapped since its last exec.
    found: FxHashMap<u32, Vec<Kind>>,
}

impl Observers {
    pub(super) fn new(runtimes: Vec<Box<dyn Observer>>, mode: Box<dyn Driver>) -> Self {
        Self { runtimes, mode, found: FxHashMap::default() }
    }

    pub(super) fn all(&mut self) -> impl DoubleEndedIterator<Item = &mut (dyn Observer + 'static)> {
        let mode: &mut (dyn Observer + 'static) = &mut *self.mode;
        self.runtimes.iter_mut().map(|it| &mut **it).chain([mode])
    }

    /// Passes a collector's event to every observer.
    pub(super) fn event(&mut self, event: &mut Event, context: &mut Context) {
        self.notify_runtimes(event, context);
        self.mode.event(event, context);
    }

    /// Passes an event to the runtimes only. Events from a `/proc` snapshot are not part of the
    /// mode's timeline.
    pub(super) fn notify_runtimes(&mut self, event: &mut Event, context: &mut Context) {
        let (pid, time) = (event.pid, event.time);
        match event.kind {
            EventKind::Mapped(ref mapping) if context.recorder.name(pid).is_some() => {
                let file = mapping.file.as_ref();
                if let Some(runtime) = file.and_then(|it| Runtime::of_file(&it.location.path)) {
                    self.note_runtime(pid, runtime, context);
                }
            }
            // The pid may have been reused.
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                self.end_program(pid, time, context)
            }
            EventKind::Exec(_) => self.end_program(pid, time, context),
            _ => {}
        }
        self.runtimes.iter_mut().for_each(|it| it.event(event, context));
    }

    /// Notifies the observers of a target's runtime, unless it is already known.
    pub(super) fn note_runtime(&mut self, pid: u32, runtime: Runtime, context: &mut Context) {
        let found = self.found.entry(pid).or_default();
        if !found.contains(&runtime.kind) {
            found.push(runtime.kind);
            self.all().for_each(|it| it.runtime_found(pid, runtime, context));
        }
    }

    /// Notifies the observers of the runtimes that were not detected from a mapping.
    pub(super) fn notify_found_runtimes(&mut self, context: &mut Context) {
        let found_runtimes: Vec<_> = self.all().flat_map(|it| it.take_found(context)).collect();
        found_runtimes
            .into_iter()
            .for_each(|(pid, runtime)| self.note_runtime(pid, runtime, context));
    }

    pub(super) fn end_program(&mut self, pid: u32, time: u64, context: &mut Context) {
        self.found.remove(&pid);
        self.runtimes.iter_mut().rev().for_each(|it| it.program_ended(pid, time, context));
        self.mode.program_ended(pid, time, context);
    }
}
