//! Reads the counters at their interval.

use anyhow::Result;
use perftap_collect::api::Scope;
use perftap_collect::counters::Counters;
use perftap_format::{Counter, CounterId, Readings};
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use super::Session;
use crate::Settings;

pub(super) struct CounterReadings {
    counters: Option<Counters>,
    ids: FxHashMap<Counter, CounterId>,
    interval: u64,
    due: u64,
}

impl CounterReadings {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let wanted = Some(&settings.counters).filter(|names| !names.is_empty());
        Ok(Self {
            counters: wanted.map(|names| Counters::new(names)).transpose()?,
            ids: FxHashMap::default(),
            interval: settings.counter_interval.as_nanos().try_into().unwrap_or(u64::MAX),
            due: 0,
        })
    }

    pub(super) fn due(&self) -> Option<u64> {
        self.counters.as_ref().map(|_| self.due)
    }
}

impl Session {
    pub(super) fn read_counters(&mut self) {
        let (now, readings) = (clock::now(), &mut self.readings);
        let Some(counters) = readings.counters.as_mut().filter(|_| now >= readings.due) else {
            return;
        };
        // After a stall the missed readings are skipped, not made up.
        let next = readings.due.saturating_add(readings.interval);
        readings.due = if next > now { next } else { now.saturating_add(readings.interval) };
        // They are read during a pause too, so that the first rate after it covers one interval.
        let values = counters.read(&self.members.keys().copied().collect::<Vec<_>>());
        if values.is_empty() || !self.switches.level(Scope::Global).is_on() {
            return;
        }
        let time = self.recorder.relative(now);
        let writer = self.recorder.writer();
        let identify = |(counter, value): (Counter, f64)| {
            (
                *readings.ids.entry(counter).or_insert_with_key(|it| writer.counter(it.clone())),
                value,
            )
        };
        let values = values.into_iter().map(identify).collect();
        writer.add(Readings { time, values });
    }
}
