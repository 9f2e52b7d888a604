//! Gathers each thread's reads and writes into records, and estimates those that are not reported.

use perftap_format::{
    EstimatedTransfers, Nanos, Operation, ResourceId, SegmentBuilder, ThreadId, TransferCall,
    TransferCalls, Transfers,
};
use rustc_hash::FxHashMap;

/// A record is written once it has this many bytes, so that it fits a chunk however many calls
/// come.
const MAX_RECORD_SIZE: usize = 64 << 10;

type Key = (ThreadId, ResourceId, Operation);

#[derive(Default)]
pub(super) struct PendingTransfers {
    /// The calls that have not been written yet.
    calls: FxHashMap<Key, TransferCalls>,
    window: Option<SampleWindow>,
    /// While calls are not reported: up to when they have been estimated, and the switches since.
    gap: Option<(Nanos, u64)>,
}

/// The calls since the collector has announced that they are a sample.
#[derive(Default)]
struct SampleWindow {
    start: Nanos,
    /// 0 while it is open.
    length: Nanos,
    switches: u64,
    /// Whether some of its calls came while switches were being lost.
    lacks_switches: bool,
    sums: FxHashMap<Key, CallSums>,
}

#[derive(Default)]
struct CallSums {
    calls: u64,
    bytes: u64,
    latency: Nanos,
    longest: Nanos,
}

impl SampleWindow {
    /// How many of it make a part of the gap. That goes by switches, since the hooks slow the threads
    /// in the window, and other work may keep them from running. It goes by time if the window has too
    /// few switches to tell, and far fewer than the gap for its length.
    fn factor(&self, length: Nanos, switches: u64) -> f64 {
        const MAX_SPEEDUP: f64 = 3.0;
        const MIN_SWITCHES: u64 = 50;
        let by_time = length as f64 / self.length.max(1) as f64;
        let by_switches = switches as f64 / self.switches.max(1) as f64;
        let has_too_few = self.lacks_switches || self.switches < MIN_SWITCHES;
        if has_too_few && by_switches > MAX_SPEEDUP * by_time { by_time } else { by_switches }
    }
}

impl PendingTransfers {
    pub(super) fn add(&mut self, key: Key, call: TransferCall, writer: &mut SegmentBuilder) {
        // The hooks change a moment before or after a window does.
        if self.gap.is_some() {
            return;
        }
        if let Some(window) = &mut self.window {
            let sums = window.sums.entry(key).or_default();
            (sums.calls, sums.bytes) = (sums.calls + 1, sums.bytes + call.bytes);
            (sums.latency, sums.longest) =
                (sums.latency + call.latency, sums.longest.max(call.latency));
        }
        let new = || TransferCalls::new(key.0, key.1, key.2, call.time);
        let calls = self.calls.entry(key).or_insert_with(new);
        calls.push(call);
        if calls.size() >= MAX_RECORD_SIZE {
            self.calls.remove(&key).into_iter().for_each(|calls| writer.add(calls));
        }
    }

    pub(super) fn count_switch(&mut self) {
        match (&mut self.gap, &mut self.window) {
            (Some((_, switches)), _) | (None, Some(SampleWindow { switches, .. })) => {
                *switches += 1
            }
            (None, None) => {}
        }
    }

    /// The few that are reported after a window has opened took place before it, and are not counted.
    pub(super) fn count_summed_switches(&mut self, count: u64) {
        self.gap.iter_mut().for_each(|it| it.1 += count);
    }

    pub(super) fn note_lost_switches(&mut self) {
        let open = self.window.iter_mut().filter(|_| self.gap.is_none());
        open.for_each(|it| it.lacks_switches = true);
    }

    pub(super) fn open_window(&mut self, time: Nanos, writer: &mut SegmentBuilder) {
        self.estimate(time, writer);
        (self.window, self.gap) = (Some(SampleWindow { start: time, ..Default::default() }), None);
    }

    pub(super) fn close_window(&mut self, time: Nanos) {
        self.window.iter_mut().for_each(|it| it.length = time.saturating_sub(it.start));
        self.gap = Some((time, 0));
    }

    pub(super) fn write(&mut self, time: Nanos, writer: &mut SegmentBuilder) {
        // If no gap has followed by then, the threads switch less again.
        const MAX_WINDOW: Nanos = 10_000_000_000;
        self.calls.drain().for_each(|(_, calls)| writer.add(calls));
        self.estimate(time, writer);
        self.window.take_if(|it| self.gap.is_none() && time > it.start + MAX_WINDOW);
    }

    /// Continues in a new segment, given the ids there.
    pub(super) fn begin_segment(
        &mut self,
        mut renew: impl FnMut(ThreadId, ResourceId) -> Option<(ThreadId, ResourceId)>,
    ) {
        let Some(SampleWindow { sums, .. }) = &mut self.window else { return };
        let renewed =
            std::mem::take(sums).into_iter().filter_map(|((thread, resource, operation), it)| {
                renew(thread, resource)
                    .map(|(thread, resource)| ((thread, resource, operation), it))
            });
        sums.extend(renewed);
    }

    fn estimate(&mut self, end: Nanos, writer: &mut SegmentBuilder) {
        let Some((start, switches)) = self.gap.filter(|it| it.0 < end) else { return };
        self.gap = Some((end, 0));
        let sums = self.window.iter().flat_map(|window| {
            let factor = window.factor(end - start, switches);
            window.sums.iter().map(move |(&(thread, resource, operation), it)| {
                let [calls, bytes, latency] =
                    [it.calls, it.bytes, it.latency].map(|it| (it as f64 * factor).round() as u64);
                let longest = it.longest;
                Transfers {
                    start,
                    end,
                    thread,
                    resource,
                    operation,
                    calls,
                    bytes,
                    latency,
                    longest,
                }
            })
        });
        let sums = sums.filter(|it| it.calls > 0).collect();
        writer.add(EstimatedTransfers { start, end, sums });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_scaled_by_switches_unless_it_has_missed_them() {
        let window = |switches| SampleWindow { length: 20, switches, ..Default::default() };
        assert_eq!(window(100).factor(200, 1200), 12.0);
        assert_eq!(window(100).factor(200, 0), 0.0);
        assert_eq!(window(1).factor(200, 1200), 10.0);
        assert_eq!(window(100).factor(200, 6000), 60.0);
        assert_eq!(SampleWindow { lacks_switches: true, ..window(100) }.factor(200, 6000), 10.0);
    }
}
