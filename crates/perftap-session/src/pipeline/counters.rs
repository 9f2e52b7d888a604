//! Reads the counters at their interval.

use anyhow::Result;
use perftap_capture::api::Scope;
use perftap_capture::counters::Counters;
use perftap_format::{Counter, CounterId, Readings};
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use crate::Settings;
use crate::observer::Context;

pub(crate) struct CounterReadings {
    counters: Option<Counters>,
    ids: FxHashMap<Counter, CounterId>,
    interval: u64,
    due: u64,
}

impl CounterReadings {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let wanted = Some(&settings.counters).filter(|names| !names.is_empty());
        Ok(Self {
            counters: wanted.map(|names| Counters::new(names)).transpose()?,
            ids: FxHashMap::default(),
            interval: settings.counter_interval.as_nanos().try_into().unwrap_or(u64::MAX),
            due: 0,
        })
    }

    pub(crate) fn due(&self) -> Option<u64> {
        self.counters.as_ref().map(|_| self.due)
    }

    /// Forgets the ids of a segment that has ended.
    pub(crate) fn forget_ids(&mut self) {
        self.ids = FxHashMap::default();
    }

    /// Writes a reading, if one is due.
    pub(crate) fn read(&mut self, context: &mut Context) {
        let now = clock::now();
        let Some(counters) = self.counters.as_mut().filter(|_| now >= self.due) else {
            return;
        };
        // After a stall the missed readings are skipped, not made up.
        let next = self.due.saturating_add(self.interval);
        self.due = if next > now { next } else { now.saturating_add(self.interval) };
        // They are read during a pause too, so that the first rate after it covers one interval.
        let values = counters.read(&context.targets.keys().copied().collect::<Vec<_>>());
        if values.is_empty() || !context.enable_state.level(Scope::Global).is_on() {
            return;
        }
        let time = context.recorder.relative(now);
        let writer = context.recorder.writer();
        let identify = |(counter, value): (Counter, f64)| {
            (*self.ids.entry(counter).or_insert_with_key(|it| writer.counter(it.clone())), value)
        };
        let values = values.into_iter().map(identify).collect();
        writer.add(Readings { time, values });
    }
}
