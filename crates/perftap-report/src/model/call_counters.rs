//! The performance counters that a trace has for each call.

use std::ops::Range;

use perftap_format::{CounterOverflows, Nanos, ThreadId};

/// One event's overflows.
pub(crate) struct CallCounter {
    pub(crate) name: String,
    /// How many events each stands for.
    pub(crate) interval: u64,
    /// Their times in each thread, ascending once all are added.
    times: Vec<Vec<Nanos>>,
}

impl CallCounter {
    pub(crate) fn add(
        all: &mut Vec<Self>,
        CounterOverflows { name, interval, list }: CounterOverflows,
    ) {
        let index = all.iter().position(|it| it.name == name).unwrap_or_else(|| {
            all.push(Self { name, interval, times: Vec::new() });
            all.len() - 1
        });
        let counter = &mut all[index];
        counter.interval = counter.interval.max(interval);
        for (thread, time) in list {
            counter.times.resize_with(counter.times.len().max(thread.index() + 1), Vec::new);
            counter.times[thread.index()].push(time);
        }
    }

    pub(crate) fn sort(&mut self) {
        self.times.iter_mut().for_each(|it| it.sort_unstable());
    }

    /// The number of a thread's events in a period.
    pub(crate) fn count(&self, thread: ThreadId, period: Range<Nanos>) -> u64 {
        let times = self.times.get(thread.index()).map_or(&[][..], |it| it);
        let before = |end| times.partition_point(|&it| it < end) as u64;
        before(period.end).saturating_sub(before(period.start)).saturating_mul(self.interval)
    }
}
