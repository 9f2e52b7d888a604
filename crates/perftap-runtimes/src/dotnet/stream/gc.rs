//! Builds a `Collection` from the GC's events, with the pauses that it caused.
//!
//! A blocking collection lies within one pause. A background one has a few short pauses and reports
//! its survivors in the last of them. Blocking collections of the young generations may run during
//! it.

use perftap_format::{Collection, Generation};
use rustc_hash::FxHashMap;

use super::events::GcEvent;
use super::objects::Objects;
use crate::dotnet::RuntimeEvent;

#[derive(Default)]
pub(super) struct GcTracker {
    pub(super) objects: Objects,
    /// When each thread began to suspend the others.
    suspending: FxHashMap<u32, u64>,
    paused: Option<u64>,
    restarted: u64,
    blocking: Option<Collection>,
    background: Option<Collection>,
    has_background_survivors: bool,
    /// The ended collection whose heap statistics or end of pause are still to come.
    ended: Option<Collection>,
}

impl GcTracker {
    pub(super) fn apply(
        &mut self,
        gc_event: GcEvent,
        time: u64,
        tid: u32,
        output: &mut Vec<RuntimeEvent>,
    ) {
        match gc_event {
            GcEvent::Suspending { is_for_gc: true } => drop(self.suspending.insert(tid, time)),
            GcEvent::Suspending { is_for_gc: false } => {}
            // A thread may have had to wait for the end of another's pause.
            GcEvent::Suspended => {
                self.paused = self.suspending.remove(&tid).map(|since| since.max(self.restarted))
            }
            GcEvent::Start { number, depth, reason, is_background } => {
                let start = self.paused.unwrap_or(time);
                let collection = Collection {
                    number,
                    generation: Generation::ALL[depth.min(2) as usize],
                    is_background,
                    reason: reason_for(reason).into(),
                    start,
                    end: start,
                    pauses: Vec::new(),
                    heap_bytes: 0,
                    survived_bytes: 0,
                };
                *if is_background { &mut self.background } else { &mut self.blocking } =
                    Some(collection);
            }
            GcEvent::Survivors(runs) => {
                self.has_background_survivors |= self.blocking.is_none();
                let oldest = self.blocking.as_ref().map_or(Generation::Two, |it| it.generation);
                self.objects.mark_survivors(&runs, oldest);
            }
            GcEvent::Region { generation, start, length } => {
                self.objects.add_region(generation, start, length)
            }
            GcEvent::End { number } => {
                let blocking = self.blocking.take_if(|it| it.number == number);
                blocking.iter().for_each(|it| self.objects.sweep(it.generation, time, output));
                let ended = blocking.or_else(|| self.background.take_if(|it| it.number == number));
                self.emit_ended(output);
                self.ended = ended.map(|it| Collection { end: time.max(it.end), ..it });
            }
            GcEvent::Sizes { heap, survived } => {
                if let Some(it) = &mut self.ended {
                    (it.heap_bytes, it.survived_bytes) = (heap, survived);
                }
                if self.ended.as_ref().is_some_and(|it| it.is_background) {
                    self.emit_ended(output);
                }
            }
            GcEvent::Restarting => self.restart(time, output),
        }
    }

    /// Resets the state after events were lost.
    pub(super) fn reset_tracking(&mut self, time: u64, output: &mut Vec<RuntimeEvent>) {
        self.objects.forget(time, output);
        *self = Self { objects: std::mem::take(&mut self.objects), ..Self::default() };
    }

    fn restart(&mut self, time: u64, output: &mut Vec<RuntimeEvent>) {
        if std::mem::take(&mut self.has_background_survivors) {
            self.objects.sweep(Generation::Two, time, output);
        }
        self.restarted = time;
        let cause = self.ended.as_mut().or(self.background.as_mut());
        if let Some((since, it)) = self.paused.take().zip(cause)
            && (it.start..=time).contains(&since)
        {
            it.pauses.push((since, time));
            it.end = it.end.max(time);
        }
        self.emit_ended(output);
    }

    fn emit_ended(&mut self, output: &mut Vec<RuntimeEvent>) {
        output.extend(self.ended.take().map(RuntimeEvent::Collected));
    }
}

fn reason_for(code: u32) -> &'static str {
    match code {
        0 => "allocation",
        4 => "large allocation",
        1 | 7 | 10 => "induced",
        2 | 9 | 11 | 13 => "low memory",
        5 | 6 => "out of space",
        _ => "other",
    }
}
