//! Reconciles the samples with the events' counter values.

use perftap_format::GapCause;
use perftap_stacks::{Event, EventKind};
use rustc_hash::FxHashMap;

use super::inherited::{EventSet, EventSetId, SetEvent};
use crate::LossFlags;

/// An event's counter values, summed over CPUs and inherited copies.
#[derive(Clone, Copy, Default)]
pub(super) struct CounterReading {
    count: u64,
    /// `time_enabled`: how long the threads ran while the event was enabled.
    enabled: u64,
    /// `time_running`: for how much of that time it had a hardware counter.
    running: u64,
}

impl CounterReading {
    pub(super) fn of(event: &SetEvent) -> Self {
        let [count, enabled, running, ..] = event.event.read().unwrap_or_default();
        Self { count, enabled, running }
    }

    pub(super) fn of_set(event_set: &EventSet) -> Self {
        event_set.events.iter().map(|it| Self::of(it)).fold(Self::default(), |sum, read| Self {
            count: sum.count + read.count,
            // Each CPU's event counts as enabled wherever the thread runs.
            enabled: sum.enabled.max(read.enabled),
            running: sum.running + read.running,
        })
    }

    /// An estimate of the events that were missed while the counter was multiplexed out.
    fn multiplexed(self) -> u64 {
        let waiting = self.enabled.saturating_sub(self.running);
        // The CPUs' events are read one after another, so their times never match exactly.
        if self.running == 0 || waiting < self.enabled / 50 {
            return 0;
        }
        (u128::from(self.count) * u128::from(waiting) / u128::from(self.running)) as u64
    }
}

/// How much of an event set's count has been reported, as samples or as missed.
#[derive(Default)]
struct Totals {
    reported: u64,
    multiplexed: u64,
    /// The process that the set's last sample came from.
    pid: Option<u32>,
}

/// Finds the counted events that no sample represents.
#[derive(Default)]
pub(super) struct SampleAccounting {
    by_event_set: FxHashMap<EventSetId, Totals>,
    pub(super) loss_flags: LossFlags,
}

impl SampleAccounting {
    pub(super) fn sampled(&mut self, event_set: EventSetId, pid: Option<u32>, weight: u64) {
        let totals = self.by_event_set.entry(event_set).or_default();
        totals.reported += weight;
        totals.pid = pid.or(totals.pid);
    }

    /// Reports what was missed in a period, given a reading taken before the period's last samples
    /// were drained. `slack` is what the set's threads may have counted towards their next samples.
    pub(super) fn reconcile(
        &mut self,
        (id, event_set): (EventSetId, &EventSet),
        reading: CounterReading,
        slack: u64,
        (since, time): (u64, u64),
    ) -> impl Iterator<Item = Event> + use<> {
        let totals = self.by_event_set.entry(id).or_default();
        let unsampled = reading.count.saturating_sub(totals.reported);
        let (cause, unsampled) = match self.loss_flags {
            LossFlags { overrun: true, .. } => (GapCause::Lost, unsampled),
            LossFlags { throttled: true, .. } => (GapCause::Throttled, unsampled),
            _ => (GapCause::Unsampled, unsampled.saturating_sub(slack)),
        };
        let multiplexed = reading.multiplexed().saturating_sub(totals.multiplexed);
        totals.reported += unsampled;
        totals.multiplexed += multiplexed;
        let pid = totals.pid.unwrap_or(event_set.pid);
        let missed = [(cause, unsampled), (GapCause::Multiplexed, multiplexed)].into_iter();
        missed.filter(|&(_, weight)| weight > 0).map(move |(cause, weight)| Event {
            time,
            pid,
            tid: 0,
            kind: EventKind::Missed { since, weight, cause },
        })
    }

    pub(super) fn retain(&mut self, is_open: impl Fn(&EventSetId) -> bool) {
        self.by_event_set.retain(|id, _| is_open(id));
    }
}

/// Measures how long a cycle takes on one type of core, since the clock rate follows the load.
pub(super) struct CycleTime {
    pub(super) nanoseconds_per_cycle: f64,
    /// Each event's last reading, and the cycles and time accumulated since the last estimate.
    last: FxHashMap<u64, CounterReading>,
    cycles: u64,
    time: u64,
}

impl CycleTime {
    pub(super) fn new(nominal_hz: u64) -> Self {
        let nanoseconds_per_cycle = 1e9 / nominal_hz.max(1) as f64;
        Self { nanoseconds_per_cycle, last: FxHashMap::default(), cycles: 0, time: 0 }
    }

    /// `counted_share` is the part of the running time in which the event counts.
    pub(super) fn measure(&mut self, readings: FxHashMap<u64, CounterReading>, counted_share: f64) {
        const MIN_TIME: u64 = 2_000_000;
        for (id, now) in &readings {
            let before = self.last.get(id).copied().unwrap_or_default();
            self.cycles += now.count.saturating_sub(before.count);
            self.time += now.running.saturating_sub(before.running);
        }
        self.last = readings;
        if self.time >= MIN_TIME && self.cycles > 0 && counted_share > 0.0 {
            self.nanoseconds_per_cycle = self.time as f64 * counted_share / self.cycles as f64;
            (self.cycles, self.time) = (0, 0);
        }
    }
}
