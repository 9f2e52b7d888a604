//! The metrics of traced calls.

use std::ops::Range;

use perftap_format::calls::{CallBlock, CallTime, CallVisitor};
use perftap_format::{Nanos, ThreadId};

use super::Charge;
use crate::model::Profile;
use crate::query::{MAX_QUICK_REPLAY, Metric, Scope};

/// A thread's time is summed in windows of at least `MIN_WINDOW`, and in at most `MAX_WINDOWS` of
/// them.
const MIN_WINDOW: Nanos = 1_000_000;
const MAX_WINDOWS: u64 = 1000;

/// Visits a metric's cost. There may be billions of calls, so they are summed by stack over short
/// windows.
pub(super) fn charges(metric: Metric, profile: &Profile, scope: &Scope, visit: impl FnMut(Charge)) {
    let length = scope.to.min(profile.duration) - scope.from;
    let mut aggregator = WindowAggregator {
        visit,
        metric,
        thread: ThreadId(0),
        window: (length / MAX_WINDOWS).max(MIN_WINDOW),
        since: 0,
        indices: vec![0; profile.stacks.leaf_stacks.len()],
        sums: Vec::new(),
        total: CallTime::default(),
    };
    let (trace, window) = (&profile.trace, aggregator.window);
    let blocks = |thread: ThreadId| &trace.index.threads[thread.index()].blocks;
    let is_within = |it: &CallBlock| scope.from <= it.period.start && it.period.end < scope.to;
    let is_long = |it: &CallBlock| it.period.end - it.period.start > window;
    // A block's sums do not say when in it the cost fell, so long ones are replayed if that is quick.
    let long = trace.threads_in(scope).flat_map(blocks).filter(|it| is_within(it) && is_long(it));
    let replays_long = long.map(|it| it.size).sum::<usize>() <= MAX_QUICK_REPLAY;
    for thread in trace.threads_in(scope) {
        (aggregator.thread, aggregator.since) = (thread, 0);
        let records = trace.records_from(thread, scope.from);
        let replay = |records, aggregator: &mut WindowAggregator<_>| {
            trace.walk((thread, profile.end_of(thread)), records, scope.from..scope.to, aggregator);
            aggregator.flush();
        };
        // The calls that are open after the last block last until the thread ends.
        let complete = blocks(thread).split_last().map_or(&[][..], |it| it.1);
        let mut next = records.start;
        for block in complete.iter().filter(|it| is_within(it) && !(replays_long && is_long(it))) {
            replay(next..block.records.start, &mut aggregator);
            aggregator.add_block(block);
            next = block.records.end;
        }
        replay(next..records.end, &mut aggregator);
    }
    scope.traced_time.get_or_init(|| aggregator.total);
}

struct WindowAggregator<F> {
    visit: F,
    metric: Metric,
    thread: ThreadId,
    window: Nanos,
    since: Nanos,
    /// For each leaf stack, one more than its index in `sums`; 0 if it has none.
    indices: Vec<u32>,
    sums: Vec<Charge>,
    total: CallTime,
}

impl<F: FnMut(Charge)> WindowAggregator<F> {
    #[inline]
    fn add(
        &mut self,
        Range { start, end }: Range<Nanos>,
        leaf_stack: u32,
        weight: u64,
        count: u64,
    ) {
        if end - self.since > self.window {
            self.flush();
            self.since = start;
        }
        let index = &mut self.indices[leaf_stack as usize];
        if *index == 0 {
            let thread = self.thread;
            self.sums.push(Charge {
                time: start,
                length: 0,
                thread,
                node: leaf_stack,
                weight: 0,
                count: 0,
                sampled: true,
            });
            *index = self.sums.len() as u32;
        }
        let sum = &mut self.sums[*index as usize - 1];
        (sum.length, sum.weight, sum.count) =
            (end - sum.time, sum.weight + weight, sum.count + count);
    }

    fn add_block(&mut self, CallBlock { period, total, stacks, .. }: &CallBlock) {
        self.total += *total;
        let (time, length, thread) = (period.start, period.end - period.start, self.thread);
        for &(node, sums) in stacks {
            let weight = match self.metric {
                Metric::Elapsed => sums.elapsed,
                Metric::Application => sums.application,
                _ => sums.calls,
            };
            let count = sums.calls;
            (self.visit)(Charge { time, length, thread, node, weight, count, sampled: true });
        }
    }

    fn flush(&mut self) {
        for sum in self.sums.drain(..) {
            self.indices[sum.node as usize] = 0;
            (self.visit)(sum);
        }
    }
}

impl<F: FnMut(Charge)> CallVisitor for WindowAggregator<F> {
    #[inline]
    fn enter(&mut self, time: Nanos, leaf_stack: u32, begins: bool) {
        if begins {
            self.add(time..time, leaf_stack, (self.metric == Metric::Calls).into(), 1);
        }
    }

    #[inline]
    fn spend(&mut self, period: Range<Nanos>, leaf_stack: u32, time: CallTime) {
        self.total += time;
        match self.metric {
            Metric::Elapsed => self.add(period, leaf_stack, time.elapsed, 0),
            Metric::Application => self.add(period, leaf_stack, time.application, 0),
            _ => {}
        }
    }

    fn leave(&mut self, _: Nanos, _: bool) {}
}
