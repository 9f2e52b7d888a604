//! Each call of a selection, with its times.

use std::ops::Range;

use perftap_format::{Nanos, ThreadId};

use super::{Time, Visitor, walk};
use crate::Selection;
use crate::model::FunctionKey;

/// One call, as far as the chosen time has it.
#[derive(Clone, Copy, Debug)]
pub struct TracedCall {
    /// Who made it.
    pub thread: ThreadId,
    /// What was called.
    pub function: FunctionKey,
    /// How many of the selection's calls it lies within.
    pub depth: u32,
    /// When it came into sight, by the clock.
    pub start: Nanos,
    /// When it went out of sight.
    pub end: Nanos,
    /// Whether it began at `start`.
    pub begins: bool,
    /// Whether it ended at `end`.
    pub ends: bool,
    /// Its time, with that of its callees.
    pub inclusive: Time,
    /// Its own time.
    pub exclusive: Time,
    /// Its stack in the selection.
    pub(crate) node: u32,
}

impl Selection<'_> {
    /// The chosen threads that have calls.
    pub fn traced_threads(&self) -> impl Iterator<Item = ThreadId> {
        self.profile.trace.threads_in(&self.scope)
    }

    /// Visits each of a thread's calls twice: as it is entered, when its end and its times are still
    /// unknown, and with `true` as it is left.
    pub fn for_each_call(&self, thread: ThreadId, visit: impl FnMut(&TracedCall, bool)) {
        let mut lister =
            Lister { selection: self, thread, visit, is_shown: Vec::new(), open: Vec::new() };
        walk(self.profile, thread, &self.scope, &mut lister);
    }
}

struct Lister<'a, 'p, F> {
    selection: &'a Selection<'p>,
    thread: ThreadId,
    visit: F,
    /// For each open call, whether the filters leave it a frame of its own. Those are in `open`.
    is_shown: Vec<bool>,
    open: Vec<TracedCall>,
}

impl<F: FnMut(&TracedCall, bool)> Visitor for Lister<'_, '_, F> {
    #[inline]
    fn enter(&mut self, time: Nanos, tip: u32, begins: bool) {
        let (selection, profile) = (self.selection, self.selection.profile);
        let site = profile.stacks.links[profile.stacks.tips[tip as usize] as usize].label;
        let is_own = |&node: &u32| {
            selection.stacks.label(node) == site
                && self.open.last().is_none_or(|it| it.node != node)
        };
        let node = selection.node_of(tip).filter(is_own);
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
                inclusive: Time::default(),
                exclusive: Time::default(),
                node,
            };
            (self.visit)(&call, false);
            self.open.push(call);
        }
    }

    #[inline]
    fn spend(&mut self, _: Range<Nanos>, tip: u32, time: Time) {
        if let (Some(call), Some(_)) = (self.open.last_mut(), self.selection.node_of(tip)) {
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
