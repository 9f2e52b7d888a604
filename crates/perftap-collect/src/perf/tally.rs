//! Checks the samples against the events' own counts.

use perftap_format::GapCause;
use perftap_stacks::{Event, EventKind};
use rustc_hash::FxHashMap;

use super::inherited::{Family, FamilyId};
use crate::Trouble;

/// An event's figures, summed over CPUs and inherited copies.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    count: u64,
    /// How long the threads ran while the event was on.
    enabled: u64,
    /// How much of that time it had a counter.
    running: u64,
}

impl Reading {
    /// Of the family's events that belong to a wish, or of all.
    pub(super) fn of(family: &Family, wish: Option<usize>) -> Self {
        let events = family.events.iter().filter(|(own, _)| wish.is_none_or(|wish| wish == *own));
        events.filter_map(|(_, event)| event.read().ok()).fold(Self::default(), |sum, read| Self {
            count: sum.count + read[0],
            // Each CPU's event counts as enabled wherever the thread runs.
            enabled: sum.enabled.max(read[1]),
            running: sum.running + read[2],
        })
    }

    /// What the event would have counted while others had the counter.
    fn multiplexed(self) -> u64 {
        let waiting = self.enabled.saturating_sub(self.running);
        // The CPUs' events are read one after another, so their times never match exactly.
        if self.running == 0 || waiting < self.enabled / 50 {
            return 0;
        }
        (u128::from(self.count) * u128::from(waiting) / u128::from(self.running)) as u64
    }
}

/// How much of a family's count has been reported, as samples or as missed.
#[derive(Default)]
struct Account {
    reported: u64,
    multiplexed: u64,
    /// A process that the family's samples last came from.
    pid: Option<u32>,
}

/// Finds the events that no sample stands for.
#[derive(Default)]
pub(super) struct Tally {
    accounts: FxHashMap<FamilyId, Account>,
    pub(super) trouble: Trouble,
}

impl Tally {
    pub(super) fn sampled(&mut self, family: FamilyId, pid: Option<u32>, weight: u64) {
        let account = self.accounts.entry(family).or_default();
        account.reported += weight;
        account.pid = pid.or(account.pid);
    }

    /// Reports what was missed in a period, given a reading from before its last samples were taken in.
    /// `slack` is what the family's threads may have counted towards their next samples.
    pub(super) fn settle(
        &mut self,
        (id, family): (FamilyId, &Family),
        reading: Reading,
        slack: u64,
        (since, time): (u64, u64),
    ) -> impl Iterator<Item = Event> + use<> {
        let account = self.accounts.entry(id).or_default();
        let unsampled = reading.count.saturating_sub(account.reported);
        let (cause, unsampled) = match self.trouble {
            Trouble { overrun: true, .. } => (GapCause::Lost, unsampled),
            Trouble { throttled: true, .. } => (GapCause::Throttled, unsampled),
            _ => (GapCause::Unsampled, unsampled.saturating_sub(slack)),
        };
        let multiplexed = reading.multiplexed().saturating_sub(account.multiplexed);
        account.reported += unsampled;
        account.multiplexed += multiplexed;
        let pid = account.pid.unwrap_or(family.pid);
        let missed = [(cause, unsampled), (GapCause::Multiplexed, multiplexed)].into_iter();
        missed.filter(|&(_, weight)| weight > 0).map(move |(cause, weight)| Event {
            time,
            pid,
            tid: 0,
            kind: EventKind::Missed { since, weight, cause },
        })
    }

    pub(super) fn retain(&mut self, is_open: impl Fn(&FamilyId) -> bool) {
        self.accounts.retain(|id, _| is_open(id));
    }
}

/// Measures how long a cycle takes on one type of core, since the clock rate follows the load.
pub(super) struct CycleClock {
    pub(super) nanoseconds_per_cycle: f64,
    /// Each family's last reading, and the cycles and time gathered since the last estimate.
    last: FxHashMap<FamilyId, Reading>,
    cycles: u64,
    time: u64,
}

impl CycleClock {
    pub(super) fn new(nominal_hz: u64) -> Self {
        let nanoseconds_per_cycle = 1e9 / nominal_hz.max(1) as f64;
        Self { nanoseconds_per_cycle, last: FxHashMap::default(), cycles: 0, time: 0 }
    }

    /// `counted_share` is the part of the running time in which the event counts.
    pub(super) fn measure(&mut self, readings: FxHashMap<FamilyId, Reading>, counted_share: f64) {
        const ENOUGH_TIME: u64 = 2_000_000;
        for (id, now) in &readings {
            let before = self.last.get(id).copied().unwrap_or_default();
            self.cycles += now.count.saturating_sub(before.count);
            self.time += now.running.saturating_sub(before.running);
        }
        self.last = readings;
        if self.time >= ENOUGH_TIME && self.cycles > 0 && counted_share > 0.0 {
            self.nanoseconds_per_cycle = self.time as f64 * counted_share / self.cycles as f64;
            (self.cycles, self.time) = (0, 0);
        }
    }
}
