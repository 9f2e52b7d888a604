//! What goroutines and async tasks wait for. They block no thread, so the replay does not have it.

use perftap_format::Waker;

use super::{BottleneckKind, Finding, PREFIX, Verdict, unknown};
use crate::analysis::concurrency::goroutines::{GoroutineLock, MIN_WAITERS, Parked, SlowConsumer};
use crate::analysis::concurrency::what_if::is_in_event_loop;
use crate::model::{FunctionKey, ParkReason};

/// A program that leaves less of its cores idle than this is bound by them, whatever else waits.
const MAX_IDLE_SHARE: f64 = 0.1;
/// An event loop whose timers end more waits in a second than this has more to do than a heartbeat.
const MAX_IDLE_TIMER_RATE: f64 = 25.0;

/// Substrings of the names of the functions that run .NET's async methods and Java's virtual threads.
const TASK_RUNNERS: [&str; 2] = ["AsyncStateMachineBox", "VirtualThread.run"];
const SPANS: &str = "`--view slow-calls` explains spans that the program marks";

impl Verdict<'_, '_> {
    pub(super) fn is_go(&self) -> bool {
        let mut functions = self.selection.code().functions.iter();
        functions.any(|it| it.name == "runtime.mstart" || it.name == "runtime.goexit")
    }

    /// Whether the top row is run by goroutines that a function starts and then waits for. The compiler
    /// names such a goroutine's closure after that function.
    pub(super) fn is_awaited_by_creator(&self) -> bool {
        let name = |function| self.selection.code().function(function).name.as_str();
        let closures = self.top.into_iter().flat_map(|it| [Some(it.function), it.caller]).flatten();
        let creators =
            Vec::from_iter(closures.filter_map(|it| Some(name(it).rsplit_once(".func")?.0)));
        self.selection.parked_goroutines().iter().any(|it| {
            matches!(it.reason, ParkReason::Receive | ParkReason::Join)
                && it.goroutines >= MIN_WAITERS
                && creators.contains(&name(it.function))
        })
    }

    /// A finding that goes before the replay's.
    pub(super) fn of_goroutines(&self, function: &mut Option<FunctionKey>) -> Option<Finding> {
        let (profile, usage) = (self.selection.profile, self.what_if.usage);
        if profile.schedule.goroutines.waits.is_empty() && self.is_go() {
            let is_saturated = usage.idle.is_some_and(|it| it < usage.target * MAX_IDLE_SHARE);
            let why = "the waits of goroutines are not in this recording. Record again, as root";
            return (!is_saturated).then(|| unknown(why.into()));
        }
        let Some(GoroutineLock { waiter, holder, object, waiters, .. }) =
            self.selection.goroutine_lock(usage)
        else {
            return self.of_slow_consumer();
        };
        let start = format!(
            "{PREFIX}a lock: on average {waiters:.1} goroutines wait for {object}, mostly in {}.",
            self.name(waiter)
        );
        let Some(holder) = holder else {
            *function = None;
            return Some((BottleneckKind::Lock, format!("{start} Its holder is not seen.")));
        };
        let sentence = format!("{start} It is held by {}.", self.name(holder));
        self.top
            .filter(|it| it.function == holder)
            .map(|_| self.with_gain((BottleneckKind::Lock, sentence)))
    }

    fn of_slow_consumer(&self) -> Option<Finding> {
        let SlowConsumer { sender, function, reason, share } = self.selection.slow_consumer()?;
        self.top.filter(|it| it.function == function)?;
        let (kind, what) = match reason {
            ParkReason::Sleep => (BottleneckKind::Sleep, "a sleep"),
            _ => (BottleneckKind::Io, "I/O"),
        };
        let sentence = format!(
            "{PREFIX}{what}: the goroutines that work are parked in {} for {:.0}% of their time, \
             while {} waits to send on a channel.",
            self.name(function),
            share * 100.0,
            self.name(sender)
        );
        Some(self.with_gain((kind, sentence)))
    }

    /// Why threads that have little to do may still not be idle, as a clause.
    pub(super) fn unseen_waits(&self) -> Option<String> {
        let parked = self.selection.parked_goroutines();
        let is_held_up =
            |it: &&Parked| it.reason <= ParkReason::Send && it.goroutines >= MIN_WAITERS;
        if let Some(waiter) = parked.iter().find(is_held_up) {
            return Some(format!(
                "Goroutines wait {} in {}. `--metric goroutines` shows where the others wait",
                if waiter.reason == ParkReason::Send {
                    "to send on a channel"
                } else {
                    "for a mutex"
                },
                self.name(waiter.function)
            ));
        }
        let mut names = self.selection.code().functions.iter().map(|it| &it.name);
        if names.any(|name| TASK_RUNNERS.iter().any(|it| name.contains(it))) {
            return Some(format!(
                "The program runs tasks or virtual threads, whose waits are not seen. {SPANS}"
            ));
        }
        let (profile, mut known) = (self.selection.profile, rustc_hash::FxHashMap::default());
        let mut timers = 0.0;
        self.selection.for_each_wait(|wait| {
            let is_timer =
                wait.waker.is_some_and(|it| profile.schedule.waker(it).cause == Waker::Timer);
            let stack = profile.schedule.wait(wait.id).stack.leaf_stack;
            if is_timer && *known.entry(stack).or_insert_with(|| is_in_event_loop(profile, stack)) {
                timers += wait.stats.count as f64;
            }
        });
        let time = self.what_if.usage.collected as f64 * self.selection.read_share();
        (timers * 1e9 > MAX_IDLE_TIMER_RATE * time).then(|| {
            format!("An event loop's timers fire often, and the waits of its tasks are not seen. {SPANS}")
        })
    }
}
