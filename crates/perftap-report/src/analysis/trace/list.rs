//! Each call of a selection, with its times.

use std::ops::Range;

use perftap_format::calls::{CallTime, CallVisitor};
use perftap_format::{Nanos, ThreadId};

use crate::Selection;
use crate::model::FunctionKey;
use crate::query::{MAX_QUICK_REPLAY, walk};

/// One call, clipped to the selected time range.
#[derive(Clone, Copy, Debug)]
pub struct TracedCall {
    /// The calling thread.
    pub thread: ThreadId,
    /// What was called.
    pub function: FunctionKey,
    /// The number of enclosing calls in the selection.
    pub depth: u32,
    /// The wall-clock time at which its visible part starts.
    pub start: Nanos,
    /// The time at which its visible part ends.
    pub end: Nanos,
    /// Whether it began at `start`.
    pub begins: bool,
    /// Whether it ended at `end`.
    pub ends: bool,
    /// Its time, with that of its callees.
    pub inclusive: CallTime,
    /// Its own time.
    pub exclusive: CallTime,
    /// Its stack in the selection.
    pub(crate) node: u32,
}

impl Selection<'_> {
    /// The selected threads that have calls.
    pub fn traced_threads(&self) -> impl Iterator<Item = ThreadId> {
        self.profile.trace.threads_in(&self.scope)
    }

    /// Visits each of a thread's calls twice: on entry with `false`, when its end and its times are
    /// still unknown, and on exit with `true`.
    pub fn for_each_call(&self, thread: ThreadId, visit: impl FnMut(&TracedCall, bool)) {
        walk(self.profile, thread, &self.scope, &mut self.collector(thread, visit));
    }

    /// The same for the calls that reach into a period, which is quicker. It visits some others too,
    /// whose times may be wrong.
    pub fn for_each_call_around(
        &self,
        thread: ThreadId,
        period: Range<Nanos>,
        visit: impl FnMut(&TracedCall, bool),
    ) {
        if !self.scope.has_all_time() || !self.has_recorded_stacks() {
            return self.for_each_call(thread, visit);
        }
        let collector = &mut self.collector(thread, visit);
        self.profile.trace.walk_around((thread, self.profile.end_of(thread)), period, collector);
    }

    pub(crate) fn is_quick_to_replay(&self) -> bool {
        let (trace, scope) = (&self.profile.trace, &self.scope);
        let blocks = trace.threads_in(scope).flat_map(|it| &trace.index.threads[it.index()].blocks);
        let selected = blocks.filter(|it| scope.overlaps(it.period.start, it.period.end));
        selected.map(|it| it.size).sum::<usize>() <= MAX_QUICK_REPLAY
    }

    fn collector<F>(&self, thread: ThreadId, visit: F) -> CallCollector<'_, '_, F> {
        CallCollector { selection: self, thread, visit, is_shown: Vec::new(), open: Vec::new() }
    }
}

struct CallCollector<'a, 'p, F> {
    selection: &'a Selection<'p>,
    thread: ThreadId,
    visit: F,
    /// For each open call, whether the filters keep its frame. The kept ones are in `open`.
    is_shown: Vec<bool>,
    open: Vec<TracedCall>,
}

impl<F: FnMut(&TracedCall, bool)> CallVisitor for CallCollector<'_, '_, F> {
    #[inline]
    fn enter(&mut self, time: Nanos, leaf_stack: u32, begins: bool) {
        let (selection, profile) = (self.selection, self.selection.profile);
        let site =
            profile.stacks.links[profile.stacks.leaf_stacks[leaf_stack as usize] as usize].label;
        let is_own = |&node: &u32| {
            selection.stacks.label(node) == site
                && self.open.last().is_none_or(|it| it.node != node)
        };
        let node = selection.node_of(leaf_stack).filter(is_own);
        self.is_shown.push(node.is_some());
        if let Some(node) = node {
            let call = TracedCall {
                thread: self.thread,
                function: profile.code.site(site).function,
                depth: self.open.len() as u32,
                start: time,
                end: time,
                begins,
                ends: false,
                inclusive: CallTime::default(),
                exclusive: CallTime::default(),
                node,
            };
            (self.visit)(&call, false);
            self.open.push(call);
        }
    }

    #[inline]
    fn spend(&mut self, _: Range<Nanos>, leaf_stack: u32, time: CallTime) {
        if let (Some(call), Some(_)) = (self.open.last_mut(), self.selection.node_of(leaf_stack)) {
            call.exclusive += time;
        }
    }

    #[inline]
    fn leave(&mut self, time: Nanos, ends: bool) {
        if self.is_shown.pop() == Some(true)
            && let Some(mut call) = self.open.pop()
        {
            (call.end, call.ends) = (time, ends);
            call.inclusive += call.exclusive;
            if let Some(caller) = self.open.last_mut() {
                caller.inclusive += call.inclusive;
            }
            (self.visit)(&call, true);
        }
    }
}
