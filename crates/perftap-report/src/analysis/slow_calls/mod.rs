//! The slowest calls of a function or spans of a name, and where their excess over a typical one went.

mod breakdown;
mod excess;
mod wakers;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use perftap_format::calls::{CallDistribution, Histogram};
use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

pub(crate) use self::breakdown::State;
pub(crate) use self::excess::Excess;
pub(crate) use self::wakers::WakerActivity;
use crate::model::{FunctionKey, OwnPaths};
use crate::{Metric, Selection};

/// The most typical calls that are averaged.
const MAX_TYPICAL: usize = 1000;
/// A long tail needs this many calls, a slowest one of this many times the median, and this much excess.
const MIN_CALLS: u64 = 20;
const MIN_RATIO: u64 = 20;
const MIN_EXCESS: Nanos = 5_000_000;

/// What is compared.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Calls(&'a [FunctionKey]),
    Spans(&'a str),
}

/// One call or span.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Call {
    pub(crate) elapsed: Nanos,
    pub(crate) thread: ThreadId,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
}

pub(crate) struct SlowCall {
    pub(crate) call: Call,
    pub(crate) excess: Option<Excess>,
    pub(crate) waker: Option<WakerActivity>,
}

pub(crate) struct SlowCalls {
    /// The slowest first.
    pub(crate) calls: Vec<SlowCall>,
    pub(crate) count: u64,
    pub(crate) median: Nanos,
}

/// A function whose slowest call is far slower than its typical one.
pub(crate) struct LongTail {
    pub(crate) function: FunctionKey,
    pub(crate) calls: u64,
    pub(crate) median: Nanos,
    pub(crate) longest: Nanos,
}

impl Call {
    pub(crate) fn period(&self) -> Range<Nanos> {
        self.start..self.end
    }
}

impl Selection<'_> {
    pub(crate) fn slow_calls(&self, subject: Subject, limit: usize) -> SlowCalls {
        // Every so many calls are kept, and half of those dropped whenever they are too many.
        let (mut slowest, mut spread, mut step, mut count) = (BinaryHeap::new(), Vec::new(), 1, 0);
        self.for_each_whole(subject, |call| {
            if count % step == 0 {
                spread.push(call.clone());
            }
            if spread.len() == 4 * MAX_TYPICAL {
                spread = spread.iter().step_by(2).cloned().collect();
                step *= 2;
            }
            count += 1;
            if slowest.len() < limit || slowest.peek().is_some_and(|it: &Reverse<Call>| it.0 < call)
            {
                slowest.push(Reverse(call));
                (slowest.len() > limit).then(|| slowest.pop());
            }
        });
        spread.sort_unstable();
        let median = spread.get(spread.len().saturating_sub(1) / 2).map_or(0, |it| it.elapsed);
        let typical = &spread[spread.len() / 4..(spread.len() * 3 / 4).max(spread.len().min(1))];
        let slowest = slowest.into_sorted_vec().into_iter().map(|it| it.0);
        let slowest = Vec::from_iter(slowest.filter(|it| it.elapsed > median));
        let (parts, usual) = breakdown::of(self, &slowest, typical);
        let paths = &mut OwnPaths::new(self.profile);
        let usual = excess::Typical::new(self.profile, usual, paths);
        let excesses = Vec::from_iter(parts.iter().map(|it| usual.excess(it, subject, paths)));
        let waker = wakers::of(self, &slowest, &excesses, paths);
        let calls = slowest.into_iter().zip(excesses).zip(waker);
        let calls = calls.map(|((call, excess), waker)| SlowCall { call, excess, waker });
        SlowCalls { calls: calls.collect(), count, median }
    }

    /// A recursive function's inner calls are a part of the outermost.
    fn for_each_whole(&self, subject: Subject, mut visit: impl FnMut(Call)) {
        let functions = match subject {
            Subject::Calls(functions) => functions,
            Subject::Spans(name) => {
                let is_chosen =
                    |thread, start| self.scope.has_thread(thread) && self.scope.has_time(start);
                for it in self
                    .profile
                    .spans
                    .iter()
                    .filter(|it| it.text == name && is_chosen(it.thread, it.start))
                {
                    visit(Call {
                        elapsed: it.end - it.start,
                        thread: it.thread,
                        start: it.start,
                        end: it.end,
                    });
                }
                return;
            }
        };
        for thread in self.traced_threads() {
            let mut open = 0u32;
            self.for_each_call(thread, |it, is_exit| {
                if functions.contains(&it.function) {
                    open = if is_exit { open - 1 } else { open + 1 };
                    if is_exit && open == 0 && it.begins && it.ends {
                        visit(Call {
                            elapsed: it.inclusive.elapsed,
                            thread,
                            start: it.start,
                            end: it.end,
                        });
                    }
                }
            });
        }
    }

    /// If several functions have a long tail, this is the one with the most CPU time. That prefers a
    /// request's handler to its callees, and to the function that waits for the next request.
    pub(crate) fn long_tail(&self) -> Option<LongTail> {
        let is_long = |it: &LongTail| {
            !self.code().is_system(it.function)
                && it.calls >= MIN_CALLS
                && it.longest / MIN_RATIO >= it.median
                && it.longest - it.median >= MIN_EXCESS
        };
        let tails = if self.is_unfiltered() { self.indexed_tails() } else { self.replayed_tails() };
        tails
            .into_iter()
            .filter(|it| is_long(&it.1))
            .max_by_key(|it| (it.0, it.1.function))
            .map(|it| it.1)
    }

    /// Each function's application time and tail. Recursive ones are left out, since their outer
    /// calls include the inner ones.
    fn replayed_tails(&self) -> Vec<(Nanos, LongTail)> {
        let stats = self.call_stats(|_| 0, |_, node| Some(self.site(node).function));
        let tails =
            stats.into_iter().filter(|it| !it.1.is_recursive).filter_map(|(function, it)| {
                let (median, longest) = (it.percentile(Metric::Elapsed, 50)?, it.elapsed.max()?);
                Some((
                    it.application.total,
                    LongTail { function, calls: it.calls, median, longest },
                ))
            });
        tails.collect()
    }

    /// The same for a whole recording, without a replay.
    fn indexed_tails(&self) -> Vec<(Nanos, LongTail)> {
        let function_of = |node| self.site(node).function;
        let mut functions = FxHashMap::<_, (CallDistribution, Histogram)>::default();
        for it in &self.profile.trace.index.distributions {
            let Some(node) = self.node_of(it.stack) else { continue };
            let (sum, times) = functions.entry(function_of(node)).or_default();
            (sum.calls, sum.longest) = (sum.calls + it.calls, sum.longest.max(it.longest));
            sum.application = sum.application.saturating_add(it.application);
            times.add_buckets(&it.elapsed);
        }
        // A recursive function's nodes add up to more than its total.
        let mut of_nodes = FxHashMap::<_, u64>::default();
        for node in self.stacks.nodes() {
            let sum = of_nodes.entry(function_of(node)).or_default();
            *sum = sum.saturating_add(self.stacks.cost(node).total);
        }
        let totals = self.stacks.aggregate(|node| Some(function_of(node))).into_iter();
        let tails =
            totals.filter(|it| it.1.total == of_nodes[&it.0]).filter_map(|(function, _)| {
                let (it, times) = functions.get(&function)?;
                let (median, longest) = (times.percentile(50)?.min(it.longest), it.longest);
                Some((it.application, LongTail { function, calls: it.calls, median, longest }))
            });
        tails.collect()
    }
}
